package upload

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/hotpin/hotpin/internal/base/limit"
	"github.com/hotpin/hotpin/internal/code/bundle"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// minCachedSize is the size from which a bundle's hashes are remembered. A smaller one is hashed in about a millisecond.
	minCachedSize = 1 << 20
	// maxCacheBytes and maxIndexes bound the cache's folder. The indexes that were used longest ago go first.
	maxCacheBytes = 64 << 20
	maxIndexes    = 256

	// A file system gives the same time to all the writes within one tick of its clock.
	// That is at most fineTick, or coarseTick if it keeps only whole seconds.
	fineTick   = 20 * time.Millisecond
	coarseTick = 2 * time.Second
)

// stamp is the metadata that changes when a file is written or replaced. Its times are in nanoseconds.
type stamp struct {
	device, inode      uint64
	size, mtime, ctime int64
}

func stampOf(path string) (stamp, error) {
	var s unix.Stat_t
	if err := unix.Stat(path, &s); err != nil {
		return stamp{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return stamp{s.Dev, s.Ino, s.Size, s.Mtim.Nano(), s.Ctim.Nano()}, nil
}

func (s stamp) String() string {
	return fmt.Sprintf("%d:%d:%d:%d:%d", s.device, s.inode, s.size, s.mtime, s.ctime)
}

// cache remembers the hashes of one folder's files, in a file that is called its index. The index has a line for
// each file, with its stamp, a space and its hash, and ends in the SHA-256 of those lines. It is replaced whole, so
// of two deploys at once the later one wins. An index that is damaged, or cannot be written, costs only time.
// A nil cache remembers nothing. Python's hotpin/_deploy/hashes.py shares the folder.
type cache struct {
	index  string
	hashes map[string]string // By stamp.
	// readingFrom is a time before any file was read.
	readingFrom time.Time
}

func openCache(dir string, listing *bundle.Listing) *cache {
	if dir == "" || listing.Size() < minCachedSize {
		return nil
	}
	c := &cache{index: filepath.Join(dir, bundle.Digest([]byte(listing.Root))), hashes: map[string]string{}}
	text, _ := os.ReadFile(c.index)
	if end := bytes.LastIndexByte(text, '\n') + 1; bundle.Digest(text[:end]) == string(text[end:]) {
		for line := range strings.Lines(string(text[:end])) {
			stamp, hash, _ := strings.Cut(strings.TrimSpace(line), " ")
			c.hashes[stamp] = hash
		}
		_ = os.Chtimes(c.index, time.Time{}, time.Now())
	}
	return c
}

// find returns the blob of the file that has a stamp, or nil.
func (c *cache) find(s stamp) *pb.Blob {
	if c == nil || c.hashes[s.String()] == "" {
		return nil
	}
	return &pb.Blob{Sha256: c.hashes[s.String()], Size: uint64(s.size)}
}

// awaitTick must come after the files' stamps are taken, and before the files are read. Any write that the reading
// misses is then in a later tick than the stamp, and so changes it. A wait holds even if a file server's clock is wrong.
func (c *cache) awaitTick() {
	if c != nil {
		time.Sleep(fineTick)
		c.readingFrom = time.Now()
	}
}

// flushMappings must come before a file is read. A write through a memory mapping changes the stamp only if its page
// is clean, so a file is synced unless a read lease shows that nobody has it open for writing.
func flushMappings(file *os.File) {
	if _, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK); err == nil {
		_, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK)
	} else {
		_ = file.Sync()
	}
}

// isOnTmpfs reports whether a file is in memory, where a write through a memory mapping may leave its stamp as it was.
func isOnTmpfs(path string) bool {
	var system unix.Statfs_t
	return unix.Statfs(path, &system) == nil && system.Type == unix.TMPFS_MAGIC
}

// isRacy reports whether a file could be written again and keep its stamp, since its tick is too long to wait for.
func (c *cache) isRacy(s stamp) bool {
	return s.ctime%int64(time.Second) == 0 && c.readingFrom.Sub(time.Unix(0, s.ctime)) < coarseTick+fineTick
}

// save remembers the hashes of some files. It keeps some earlier ones too, since a folder may have several bundles.
func (c *cache) save(files []*file) {
	if c == nil {
		return
	}
	var lines bytes.Buffer
	saved := map[string]bool{} // By device and inode, so that a file's new hash replaces its old one.
	add := func(stamp, hash string) {
		device, rest, _ := strings.Cut(stamp, ":")
		inode, _, _ := strings.Cut(rest, ":")
		if id := device + ":" + inode; !saved[id] && len(saved) < min(2*len(files)+1000, limit.BundleFiles) {
			saved[id] = true
			fmt.Fprintln(&lines, stamp, hash)
		}
	}
	for _, f := range files {
		if f.Origin != "" && f.blob != nil && !c.isRacy(f.stamp) && !isOnTmpfs(f.Origin) {
			add(f.stamp.String(), f.blob.Sha256)
		}
	}
	for stamp, hash := range c.hashes {
		add(stamp, hash)
	}
	lines.WriteString(bundle.Digest(lines.Bytes()))
	if dir := filepath.Dir(c.index); os.MkdirAll(dir, 0o700) == nil && renameio.WriteFile(c.index, lines.Bytes(), 0o600, renameio.WithTempDir(dir)) == nil {
		trim(dir)
	}
}

func (c *cache) remove() {
	if c != nil {
		_ = os.Remove(c.index)
	}
}

// trim keeps the cache's folder within its bounds.
func trim(dir string) {
	entries, _ := os.ReadDir(dir)
	var indexes []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			indexes = append(indexes, info)
		}
	}
	slices.SortFunc(indexes, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var size int64
	for i, info := range indexes {
		if size += info.Size(); i >= maxIndexes || size > maxCacheBytes {
			_ = os.Remove(filepath.Join(dir, info.Name()))
		}
	}
}
