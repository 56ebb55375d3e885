package bulk

import (
	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	pb "github.com/hotpin/hotpin/messages"
)

// checkRoom returns an error if this machine's memory cannot hold a value of some size.
func checkRoom(size int) error {
	var machine unix.Sysinfo_t
	if unix.Sysinfo(&machine) == nil && uint64(size) > machine.Totalram*uint64(machine.Unit) {
		return pb.Errorf(pb.ErrTooLarge, "a value of %s does not fit in the memory of the machine that must read it; send less", humanize.IBytes(uint64(size)))
	}
	return nil
}
