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
	// sweepInterval is how often an executor touches its lock file, and looks for the folders of nodes that have gone.
	sweepInterval = time.Minute
	// abandonedAfter is how long a node's lock file must be untouched before another node cleans its
	// folders. The lock alone would not do on a network file system whose locks are local to each machine.
	abandonedAfter = 5 * sweepInterval
)

// sweep removes the copies of bundles that earlier executors have left, until ctx ends. It begins with this node's folders.
func (s *Set) sweep(ctx context.Context) {
	for _, dir := range s.leftovers {
		if ctx.Err() == nil {
			s.cleanLeftover(dir)
		}
	}
	for root := filepath.Dir(s.dir); ; {
		_ = os.Chtimes(s.nodeLock.Path(), time.Time{}, time.Now())
		nodes, _ := os.ReadDir(root)
		for _, node := range nodes {
			dir := filepath.Join(root, node.Name())
			if lock, err := os.Stat(filepath.Join(dir, lockFile)); err == nil && time.Since(lock.ModTime()) > abandonedAfter {
				s.cleanNode(ctx, dir)
			}
		}
		select {
		case <-time.After(sweepInterval):
		case <-ctx.Done():
			return
		}
	}
}

// cleanLeftover cleans a folder that this node's last executor left, unless its version is using it again.
func (s *Set) cleanLeftover(dir string) {
	function := filepath.Base(filepath.Dir(dir))
	s.lock(function)
	defer s.unlock(function)
	if !s.hasFolder(function, dir) {
		s.clean(readTree(dir, s.sharing.cache))
	}
}

// cleanNode removes the bundles' files from a node's folders, unless that node's executor is running. It stops early if ctx ends.
func (s *Set) cleanNode(ctx context.Context, dir string) {
	lock := lockIfUnused(dir)
	if lock == nil {
		return
	}
	defer lock.Close()
	for _, folder := range filledFolders(dir) {
		if ctx.Err() != nil {
			return
		}
		s.clean(readTree(folder, s.sharing.cache))
	}
	_ = os.Remove(lock.Path())
	_ = syscall.Rmdir(dir)
}

// filledFolders returns the working folders in a node's folder that may hold a bundle's files.
func filledFolders(dir string) (folders []string) {
	manifests, _ := fs.Glob(os.DirFS(dir), "*/v*"+manifestSuffix)
	for _, name := range manifests {
		folders = append(folders, filepath.Join(dir, strings.TrimSuffix(name, manifestSuffix)))
	}
	return folders
}

func (s *Set) clean(t *tree) {
	if kept := t.clean(); kept {
		s.log.WithFields(logrus.Fields{"function": filepath.Base(filepath.Dir(t.dir)), "folder": t.dir}).Info("files that a function wrote are kept")
	}
}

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
