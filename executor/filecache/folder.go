package filecache

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/hotpin/hotpin/internal/host/lease"
)

const (
	lockSuffix = ".lock"
	// abandonedAfter is how long a folder that no cache uses must be unchanged before another cache removes it.
	abandonedAfter = 7 * 24 * time.Hour
)

// lockFolder takes the first of the numbered folders in root that no other cache is using.
// An executor thus finds the files of the one before it, although its default name is new at each start.
func lockFolder(root string) (dir string, _ *flock.Flock, _ error) {
	if err := os.MkdirAll(root, 0o700); err != nil {
		return "", nil, err
	}
	prefix := ""
	if !lease.WorksIn(root) { // Other machines may use this file system, and may not see this one's locks.
		host, _ := os.Hostname()
		prefix = host + "-"
	}
	for n := 1; ; n++ {
		dir = filepath.Join(root, fmt.Sprint(prefix, n))
		lock := flock.New(dir + lockSuffix)
		if locked, err := lock.TryLock(); locked || err != nil {
			return dir, lock, err
		}
	}
}

// removeAbandoned removes the folders that are left in root from a time when more executors ran there.
func removeAbandoned(root string) {
	entries, _ := os.ReadDir(root)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.IsDir() && time.Since(info.ModTime()) > abandonedAfter {
			dir := filepath.Join(root, entry.Name())
			lock := flock.New(dir + lockSuffix)
			if unused, _ := lock.TryLock(); unused {
				_ = os.RemoveAll(dir)
			}
			_ = lock.Close()
		}
	}
}
