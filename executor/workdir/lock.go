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
	// lockFile is in each node's folder. A running executor holds a shared lock on it.
	// Whoever cleans up after that executor holds an exclusive one.
	lockFile  = ".lock"
	lockRetry = 20 * time.Millisecond
)

// lockNode makes a node's folder, and takes the shared lock that keeps other executors from cleaning it.
func lockNode(ctx context.Context, dir string) (*flock.Flock, error) {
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

// lockIfUnused returns an exclusive lock on a node's folder. It returns nil if an
// executor is using the folder, or the folder has been cleaned.
func lockIfUnused(dir string) *flock.Flock {
	lock := flock.New(filepath.Join(dir, lockFile), flock.SetFlag(os.O_RDWR))
	if _, err := lock.TryLock(); err != nil || !isCurrent(lock) {
		_ = lock.Close()
		return nil
	}
	return lock
}
