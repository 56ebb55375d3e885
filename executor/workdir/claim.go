package workdir

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"github.com/sirupsen/logrus"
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

// cleanAbandoned removes the bundles' files from a node's folder, unless that node's executor is running.
func cleanAbandoned(dir string, log logrus.FieldLogger) {
	lock := flock.New(filepath.Join(dir, lockFile), flock.SetFlag(os.O_RDWR)) // With no lock file, it has been cleaned already.
	defer lock.Close()
	if locked, _ := lock.TryLock(); !locked || !isCurrent(lock) {
		return
	}
	manifests, _ := fs.Glob(os.DirFS(dir), "*/v*"+manifestSuffix)
	for _, name := range manifests {
		if t := readTree(filepath.Join(dir, strings.TrimSuffix(name, manifestSuffix))); t.clean() {
			logKept(log, t)
		}
	}
	_ = os.Remove(lock.Path())
	_ = syscall.Rmdir(dir)
}

func logKept(log logrus.FieldLogger, t *tree) {
	log.WithFields(logrus.Fields{"function": filepath.Base(filepath.Dir(t.dir)), "folder": t.dir}).Info("files that a function wrote are kept")
}
