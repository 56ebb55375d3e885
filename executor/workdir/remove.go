package workdir

import "slices"

const (
	// Folders that no replica uses keep their bundle's files for a quick wake from zero, within these bounds.
	maxIdleFolders = 32
	maxIdleBytes   = 2 << 30
)

// RemoveIdle frees the disk of the bundles' files in every folder that no replica uses.
func (s *Set) RemoveIdle() { s.trim(0, 0) }

// trim removes the idle folders that have been idle for longest, until the others are within the bounds.
func (s *Set) trim(count int, size int64) {
	for _, f := range slices.Backward(s.matching(func(f *folder) bool { return len(f.users) == 0 })) {
		if count, size = count-1, size-f.bundle.size; count < 0 || size < 0 {
			s.withFolder(f, func() { s.removeIfIdle(f) })
		}
	}
}

// removeIfIdle removes a folder unless a replica uses it. The caller has made its function busy, so no replica can start to.
func (s *Set) removeIfIdle(f *folder) {
	s.mu.Lock()
	idle := len(f.users) == 0
	s.mu.Unlock()
	if idle {
		s.remove(f)
	}
}

// remove takes the bundle's files out of an idle folder.
func (s *Set) remove(f *folder) {
	defer s.forget(f) // The cache vouches for the large files only while the bundle is held.
	f.inspect(nil)
	s.clean(f.tree)
	s.sharing.release(f.tree)
}

func (s *Set) forget(f *folder) {
	s.watcher.remove(f.watch)
	f.releaseBundle()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.folders = slices.DeleteFunc(s.folders, func(other *folder) bool { return other == f })
}
