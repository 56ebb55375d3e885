package workdir

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hotpin/hotpin/executor/filecache"
	"github.com/hotpin/hotpin/internal/code/bundle"
	"github.com/hotpin/hotpin/internal/host/lease"
)

// sharing lets working folders have a large file without a copy of it. Where the file system has no reflinks, each
// folder has a hard link to the cache's file. A lease then holds up any process that opens the file for writing.
type sharing struct {
	cache *filecache.Cache
	// broken is called, with mu locked, for a file that some process has tried to open for writing.
	broken  func(*sharedFile)
	running sync.WaitGroup

	mu      sync.Mutex             // Guards the fields below, and each sharedFile.
	files   map[uint64]*sharedFile // By inode.
	signals chan os.Signal         // Nil until the first file is leased.
}

// sharedFile is a file of the cache that working folders link to.
type sharedFile struct {
	sha256 string
	info   fs.FileInfo
	mode   fs.FileMode
	lease  *lease.Lease
	// links has a tree for each link that was made. A tree stays here after it has got its own copy, since its processes may still be reading this file.
	links []*tree
	// copied is true once a copy has been begun for a writer. From then on any link may be replaced while a writer is opening it.
	copied bool
	// vainPauses counts, by pid, the times that a writer was paused and no link was found to replace.
	vainPauses map[int]int
}

// CacheRoot returns the folder for the file caches of the nodes whose working folders are beneath root. That is the preferred
// one, unless root is a local file system on another mount, since a hard link cannot lead from one mount to another.
func CacheRoot(root, preferred string) string {
	name := ".probe-" + rand.Text()
	probe, link := filepath.Join(preferred, name), filepath.Join(root, name)
	defer os.Remove(probe)
	defer os.Remove(link)
	_ = errors.Join(os.MkdirAll(root, 0o700), os.MkdirAll(preferred, 0o700), os.WriteFile(probe, nil, 0o600)) // Opening the folders reports any fault.
	if errors.Is(os.Link(probe, link), syscall.EXDEV) && lease.WorksIn(root) {
		return filepath.Join(root, ".files")
	}
	return preferred
}

// place makes one of a bundle's files at a new path, for a tree, in the cheapest way that is safe.
func (s *sharing) place(t *tree, b *Bundle, file content, to string) error {
	from, err := s.cache.Path(file.SHA256)
	if err != nil {
		return err
	}
	if file.Size >= bundle.LargeFileSize && (writeCopy(from, to, file.mode(), b.modified, reflink) == nil || s.link(t, file, from, to)) {
		return nil
	}
	return b.copyFile(file, to)
}

func reflink(target, source *os.File) error {
	return unix.IoctlFileClone(int(target.Fd()), int(source.Fd()))
}

// link makes a hard link to a file of the cache. It reports false if it cannot, or cannot guard the file, as on a network file system.
func (s *sharing) link(t *tree, file content, from, to string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	shared := s.guard(file, from)
	if shared == nil {
		return false
	}
	defer s.forgetIfUnused(shared)
	if info, err := shared.lease.Stat(); err != nil || info.Mode() != file.mode() || !s.cache.IsIntact(file.SHA256, info) || os.Link(from, to) != nil {
		return false
	}
	shared.links = append(shared.links, t)
	return true
}

// guard returns the record of a file that is leased, or nil if it cannot be.
func (s *sharing) guard(file content, path string) *sharedFile {
	info, err := os.Stat(path)
	if err != nil {
		return nil
	} else if shared := s.files[stampOf(info).inode]; shared != nil {
		return shared
	}
	if s.signals == nil {
		s.watch()
	}
	_ = os.Chmod(path, file.mode()) // If it fails, the caller sees the wrong mode.
	held, err := lease.Take(path)
	if err != nil {
		return nil
	}
	shared := &sharedFile{sha256: file.SHA256, info: info, mode: file.mode(), lease: held, vainPauses: map[int]int{}}
	s.files[stampOf(info).inode] = shared
	return shared
}

// watch starts the goroutine that calls broken.
func (s *sharing) watch() {
	signals := make(chan os.Signal, 1)
	s.signals, s.files = signals, map[uint64]*sharedFile{}
	lease.Notify(signals)
	s.running.Go(func() {
		for range signals {
			s.mu.Lock()
			for _, shared := range s.files {
				if shared.lease.Broken() {
					s.broken(shared)
				}
			}
			s.mu.Unlock()
		}
	})
}

// release notes that a tree no longer has the bundle's files.
func (s *sharing) release(t *tree) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, shared := range s.files {
		shared.links = slices.DeleteFunc(shared.links, func(other *tree) bool { return other == t })
		s.forgetIfUnused(shared)
	}
}

func (s *sharing) forgetIfUnused(shared *sharedFile) {
	if len(shared.links) == 0 {
		s.forget(shared)
		shared.lease.Close()
	}
}

func (s *sharing) forget(shared *sharedFile) {
	if inode := stampOf(shared.info).inode; s.files[inode] == shared {
		delete(s.files, inode)
	}
}

// withdraw takes a file out of the cache, so that no later folder links to it. The caller must close its lease.
func (s *sharing) withdraw(shared *sharedFile) {
	s.cache.Discard(shared.sha256)
	s.forget(shared)
}

// close ends every lease.
func (s *sharing) close() {
	if s.signals == nil {
		return
	}
	signal.Stop(s.signals)
	close(s.signals)
	s.running.Wait()
	for _, shared := range s.files {
		shared.lease.Close()
	}
	s.signals, s.files = nil, nil
}

// hasOneLink reports whether the file has only one name, apart from the cache's, and only one tree has ever had it.
func (f *sharedFile) hasOneLink() bool {
	info, err := f.lease.Stat()
	return err == nil && len(f.links) == 1 && linkCount(info) <= 2
}

func linkCount(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Nlink) }

// unshare replaces each of a tree's links to a file with a copy, and returns how many there were. The function may have renamed them.
func (t *tree) unshare(shared fs.FileInfo) (count int, err error) {
	err = filepath.WalkDir(t.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return nil //nolint:nilerr // A folder that cannot be read does not hide the others.
		}
		info, err := entry.Info()
		if err != nil || !os.SameFile(info, shared) {
			return nil //nolint:nilerr // The file has just been removed.
		}
		draft := t.dir + draftSuffix
		defer os.Remove(draft)
		if err := writeCopy(path, draft, info.Mode(), info.ModTime(), copyBytes); err != nil {
			return fmt.Errorf("copy %s: %w", path, err)
		}
		count++
		return replaceLink(path, shared, draft)
	})
	return count, err
}

// replaceLink puts a copy in the place of a link, unless another process has removed or replaced the link
// while the copy was made, or has been let in to write to it.
func replaceLink(path string, shared fs.FileInfo, draft string) error {
	isLink := func(path string) bool {
		info, err := os.Lstat(path)
		return err == nil && os.SameFile(info, shared) && !isSurrendered(info)
	}
	exchange := func() error { return unix.Renameat2(unix.AT_FDCWD, draft, unix.AT_FDCWD, path, unix.RENAME_EXCHANGE) }
	switch {
	case !isLink(path):
		return nil
	case exchange() != nil: // The file system cannot exchange files.
		return os.Rename(draft, path)
	case !isLink(draft): // A rename would have deleted what the other process wrote just now.
		return exchange()
	}
	return nil
}
