// Package lease keeps other processes from changing a file, with no privilege, and whatever their own privileges are.
//
// While a process holds a read lease on a file (F_SETLEASE), an open of that file for writing waits, and the
// kernel tells the holder. The open goes ahead when the lease is closed, or after 45 s by default. If the
// writer is paused before then, it starts its open again once it is resumed, and so looks up its path again.
package lease

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// maxTakeWait is how long Take waits for a file's writers to close it. A process that
// was forked while this process was writing the file holds it open until its own exec.
const maxTakeWait = 200 * time.Millisecond

// ErrLapsed says that a writer may have opened the file while no lease guarded it.
var ErrLapsed = errors.New("the lease has lapsed")

// Lease is a read lease on one file.
type Lease struct{ file *os.File }

// Notify sends to c whenever one of the process's leases may have been broken, until [signal.Stop] is called.
func Notify(c chan<- os.Signal) { signal.Notify(c, syscall.SIGIO) }

// Take leases a file that this user owns. It fails if the file is open for writing, or its file system has no leases.
func Take(path string) (*Lease, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	l := &Lease{file}
	for began := time.Now(); ; time.Sleep(time.Millisecond) {
		if err = l.set(unix.F_RDLCK); err == nil {
			return l, nil
		} else if !errors.Is(err, unix.EAGAIN) || time.Since(began) > maxTakeWait {
			return nil, errors.Join(err, file.Close())
		}
	}
}

// WorksIn reports whether a folder's files can be leased. Those of a network file system usually cannot.
func WorksIn(dir string) bool {
	probe, err := os.OpenFile(filepath.Join(dir, ".probe-"+rand.Text()), os.O_RDONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return true // Nothing is known against it, and a full disk must not change the answer.
	}
	defer os.Remove(probe.Name())
	l := &Lease{probe}
	defer l.Close()
	return l.set(unix.F_RDLCK) == nil
}

func (l *Lease) set(kind int) error {
	if _, err := unix.FcntlInt(l.file.Fd(), unix.F_SETLEASE, kind); err != nil {
		return fmt.Errorf("lease %s: %w", l.file.Name(), err)
	}
	return nil
}

// Stat describes the file.
func (l *Lease) Stat() (fs.FileInfo, error) { return l.file.Stat() }

// Chmod changes the file's mode.
func (l *Lease) Chmod(mode fs.FileMode) error { return l.file.Chmod(mode) }

// Broken reports whether a process has tried to open the file for writing since the lease was taken or renewed.
func (l *Lease) Broken() bool {
	kind, err := unix.FcntlInt(l.file.Fd(), unix.F_GETLEASE, 0)
	return err != nil || kind != unix.F_RDLCK
}

// Writers returns the processes that are waiting for the lease.
func (l *Lease) Writers() []int {
	info, err := l.Stat()
	if err != nil {
		return nil
	}
	locks, _ := os.ReadFile("/proc/locks")
	return waitersIn(string(locks), os.Getpid(), info.Sys().(*syscall.Stat_t).Ino)
}

// waitersIn reads /proc/locks, in which the waiters follow their lease:
//
//	45: LEASE  BREAKING  UNLCK 19471 fe:00:10422538 0 EOF
//	45: -> LEASE  BREAKER   WRITE 19532 <none>:0 0 EOF
func waitersIn(locks string, holder int, inode uint64) (pids []int) {
	follows := false
	for line := range strings.Lines(locks) {
		switch fields := strings.Fields(line); {
		case len(fields) < 6:
		case fields[1] != "->":
			follows = fields[1] == "LEASE" && fields[4] == strconv.Itoa(holder) && strings.HasSuffix(fields[5], fmt.Sprint(":", inode))
		case follows:
			if pid, _ := strconv.Atoi(fields[5]); pid > 0 { // A process in another pid namespace has no pid here.
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// Renew makes a broken lease whole. If a writer is still waiting, Renew fails, and the writer goes on waiting.
// The file is unguarded for a moment, so every process that might open it for writing should be paused.
// The error is [ErrLapsed] if one has got in then, or earlier because the lease ran out.
func (l *Lease) Renew() error {
	before, err := l.Stat()
	if err != nil || !l.isHeld() {
		return ErrLapsed
	}
	if err := l.set(unix.F_RDLCK); err != nil {
		return err
	}
	_ = l.set(unix.F_UNLCK) // Only this stops the kernel's countdown.
	if l.set(unix.F_RDLCK) != nil {
		return ErrLapsed
	}
	if after, err := l.Stat(); err != nil || !after.ModTime().Equal(before.ModTime()) {
		return ErrLapsed
	}
	return nil
}

// isHeld tells a lease that is being broken from one that has ended, which F_GETLEASE does not.
func (l *Lease) isHeld() bool {
	info, _ := os.ReadFile(fmt.Sprint("/proc/self/fdinfo/", l.file.Fd()))
	return strings.Contains(string(info), " LEASE ")
}

// Close ends the lease, which lets the waiting writers open the file.
func (l *Lease) Close() {
	_ = l.set(unix.F_UNLCK) // A process that is being forked may have the descriptor too.
	_ = l.file.Close()
}
