// Package disk tells how much room a file system has.
package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

// Space is a file system's size, and how much of that a process with no privilege may still write, in bytes.
type Space struct{ Total, Free int64 }

// At measures the file system that has a path. It reports false if the file system does not say how large it is, or cannot be asked.
func At(path string) (_ Space, known bool) {
	return measure(func(stat *unix.Statfs_t) error { return unix.Statfs(path, stat) })
}

// Of is like [At], for an open file.
func Of(file *os.File) (_ Space, known bool) {
	return measure(func(stat *unix.Statfs_t) error { return unix.Fstatfs(int(file.Fd()), stat) })
}

func measure(statfs func(*unix.Statfs_t) error) (_ Space, known bool) {
	var stat unix.Statfs_t
	if statfs(&stat) != nil || stat.Blocks == 0 {
		return Space{}, false
	}
	// Blocks are counted in Frsize. Bsize is only the best size for a transfer, which is larger on some file systems.
	return Space{Total: int64(stat.Blocks) * stat.Frsize, Free: int64(stat.Bavail) * stat.Frsize}, true
}
