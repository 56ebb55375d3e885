package isolate

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
	"k8s.io/utils/cpuset"
)

// Claims is how the members on one machine know which CPUs are dedicated. It is
// an empty file, in which an executor locks the byte of each. A lock ends with its holder, so none is ever stale.
type Claims struct {
	file *os.File
	own  cpuset.CPUSet
}

// OpenClaims opens the file, and creates it if need be.
func OpenClaims(path string) (*Claims, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	return &Claims{file: file}, err
}

// Close gives up its claims.
func (c *Claims) Close() { _ = c.file.Close() }

// Others returns those of some CPUs that others have claimed. It is safe from any goroutine.
func (c *Claims) Others(among cpuset.CPUSet) cpuset.CPUSet {
	var claimed []int
	if c.isLocked(0, 0) { // To the end.
		for _, cpu := range among.UnsortedList() {
			if c.isLocked(cpu, 1) {
				claimed = append(claimed, cpu)
			}
		}
	}
	return cpuset.New(claimed...)
}

func (c *Claims) isLocked(start, length int) bool {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(start), Len: int64(length)}
	return unix.FcntlFlock(c.file.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

// Claim makes some CPUs its claims, or changes nothing if another has one of them.
func (c *Claims) Claim(cpus cpuset.CPUSet) error {
	added := cpus.Difference(c.own)
	if err := c.lock(added, unix.F_WRLCK); err != nil {
		return errors.Join(err, c.lock(added, unix.F_UNLCK))
	}
	dropped := c.own.Difference(cpus)
	c.own = cpus
	return c.lock(dropped, unix.F_UNLCK)
}

func (c *Claims) lock(cpus cpuset.CPUSet, kind int16) error {
	for _, cpu := range cpus.List() {
		if err := unix.FcntlFlock(c.file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Start: int64(cpu), Len: 1}); err != nil {
			return fmt.Errorf("claim CPU %d, which another executor may have just taken: %w", cpu, err)
		}
	}
	return nil
}
