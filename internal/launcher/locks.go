package launcher

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/hotpin/hotpin/internal/cluster/home"
)

// MemberFlag tells a member that `hotpin up` started it, and that it must call [RegisterMember].
const MemberFlag = "launched"

// lock claims a file of a state folder for this process. It is a POSIX record lock, which
// the kernel drops at exit and whose holder it will name, so no stale pid is ever signalled.
// The file must stay open.
func lock(dir home.Dir, path string) (*os.File, error) {
	if err := dir.Make(); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("lock the state folder: %w", err)
	}
	err = unix.FcntlFlock(file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		err = fmt.Errorf("a cluster is already running in %s; stop it with `hotpin down`, or set HOTPIN_HOME and --port for a second one", dir)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// lockHolder returns the pid of the process that has locked a file, or zero.
func lockHolder(dir home.Dir, path string) (int, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer file.Close()
	held := unix.Flock_t{Type: unix.F_WRLCK}
	if err := unix.FcntlFlock(file.Fd(), unix.F_GETLK, &held); err != nil || held.Type == unix.F_UNLCK {
		return 0, err
	}
	if held.Pid <= 0 {
		return 0, fmt.Errorf("the cluster in %s runs in another container or on another machine; stop it there", dir)
	}
	return int(held.Pid), nil
}

// Supervisor returns the pid of the `hotpin up` that runs in a state folder, or zero.
func Supervisor(dir home.Dir) (int, error) { return lockHolder(dir, dir.Lock()) }

// RegisterMember lets a member be found even if its `hotpin up` is killed, for as long as the result is open.
func RegisterMember(dir home.Dir, name string) (*os.File, error) {
	return lock(dir, dir.MemberLock(name))
}

// NoteStoreOpen tells `hotpin up` that its storage member has opened the store. The result must stay open.
func NoteStoreOpen(dir home.Dir) (*os.File, error) { return lock(dir, dir.StoreOpenLock()) }
