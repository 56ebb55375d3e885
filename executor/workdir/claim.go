package workdir

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

const (
	// lockFile is in each node's folder. A running executor holds a shared lock
	// on it, and whoever cleans up after that executor holds an exclusive one.
	lockFile  = ".lock"
	lockRetry = 20 * time.Millisecond
)

// claim makes a node's folder, and keeps other executors from cleaning it until the lock is closed.
func claim(ctx context.Context, dir string) (*flock.Flock, error) {
	for {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
		lock := flock.New(filepath.Join(dir, lockFile))
		if _, err := lock.TryRLockContext(ctx, lockRetry); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if isCurrent(lock) {
			return lock, nil
		}
		_ = lock.Close()
	}
}

// isCurrent reports whether a lock is held on the file that is at its path now. Cleaning a node's folder removes that file.
func isCurrent(lock *flock.Flock) bool {
	held, heldErr := lock.Stat()
	named, namedErr := os.Stat(lock.Path())
	return (lock.Locked() || lock.RLocked()) && heldErr == nil && namedErr == nil && os.SameFile(held, named)
}

// lockUnclaimed returns an exclusive lock on a node's folder, or nil if an executor has claimed it or it has been cleaned.
func lockUnclaimed(dir string) *flock.Flock {
	lock := flock.New(filepath.Join(dir, lockFile), flock.SetFlag(os.O_RDWR))
	if _, err := lock.TryLock(); err != nil || !isCurrent(lock) {
		_ = lock.Close()
		return nil
	}
	return lock
}
