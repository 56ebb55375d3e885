package launcher

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/hotpin/hotpin/messages/transport"
)

const (
	inheritedScheme = "fd://"
	firstInherited  = 3 // After standard input, output and error.
)

// Listen binds a loopback address, with or without its scheme, or takes up a
// socket that a parent bound, given as fd://N. An error names setting as the remedy.
func Listen(address, setting string) (*net.TCPListener, error) {
	l, err := listen(address)
	if failure, ok := errors.AsType[*os.SyscallError](err); ok {
		err = failure.Err // The rest of it only repeats the address.
	}
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w; choose another with %s", address, err, setting)
	}
	return l, nil
}

func listen(address string) (*net.TCPListener, error) {
	number, inherited := strings.CutPrefix(address, inheritedScheme)
	if !inherited {
		parsed, err := transport.ParseLoopback(strings.TrimPrefix(strings.TrimPrefix(address, "tcp://"), "http://"))
		if err != nil {
			return nil, err
		}
		return net.ListenTCP("tcp", net.TCPAddrFromAddrPort(parsed))
	}
	fd, err := strconv.ParseUint(number, 10, 31)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), address)
	defer file.Close()
	l, err := net.FileListener(file)
	if err != nil {
		return nil, err
	}
	if _, err := transport.ParseLoopback(l.Addr().String()); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l.(*net.TCPListener), nil
}
