package transport

import (
	"fmt"

	zmq "github.com/pebbe/zmq4"
)

// LibraryVersion returns the version of the libzmq in use.
func LibraryVersion() string {
	major, minor, patch := zmq.Version()
	return fmt.Sprintf("%d.%d.%d", major, minor, patch)
}
