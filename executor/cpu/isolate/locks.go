package isolate

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
	"k8s.io/utils/cpuset"
)

// CPULocks tells the members on one machine which CPUs are dedicated. It is an empty file, in which an executor
// locks byte n to dedicate CPU n. A lock ends with the process that holds it, so none is ever stale.
type CPULocks struct {
	file *os.File
	held cpuset.CPUSet
}

// OpenCPULocks opens the file, and creates it if need be.
func OpenCPULocks(path string) (*CPULocks, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	return &CPULocks{file: file}, err
}

// Close releases this process's locks.
func (l *CPULocks) Close() { _ = l.file.Close() }

// HeldByOthers returns those of the given CPUs that other executors have locked. It is safe from any goroutine.
func (l *CPULocks) HeldByOthers(among cpuset.CPUSet) cpuset.CPUSet {
	var locked []int
	if l.isLocked(0, 0) { // A length of zero covers the whole file.
		for _, cpu := range among.UnsortedList() {
			if l.isLocked(cpu, 1) {
				locked = append(locked, cpu)
			}
		}
	}
	return cpuset.New(locked...)
}

func (l *CPULocks) isLocked(start, length int) bool {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(start), Len: int64(length)}
	return unix.FcntlFlock(l.file.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

// Hold locks exactly the given CPUs, and unlocks any others. If another executor has one of them, it changes nothing.
func (l *CPULocks) Hold(cpus cpuset.CPUSet) error {
	added := cpus.Difference(l.held)
	if err := l.lock(added, unix.F_WRLCK); err != nil {
		return errors.Join(err, l.lock(added, unix.F_UNLCK))
	}
	dropped := l.held.Difference(cpus)
	l.held = cpus
	return l.lock(dropped, unix.F_UNLCK)
}

func (l *CPULocks) lock(cpus cpuset.CPUSet, kind int16) error {
	for _, cpu := range cpus.List() {
		if err := unix.FcntlFlock(l.file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Start: int64(cpu), Len: 1}); err != nil {
			return fmt.Errorf("claim CPU %d, which another executor may have just taken: %w", cpu, err)
		}
	}
	return nil
}
