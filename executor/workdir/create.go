package workdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// create returns a new folder for a version. If an earlier one is on disk, with files
// that the version wrote, the bundle is copied back in so that the version finds them again.
func (s *Set) create(v Version, b *Bundle) (*folder, error) {
	first := filepath.Join(s.dir, v.Function, fmt.Sprintf("v%d-%08x", v.Number, uint32(v.DeployID)))
	for generation := lastGeneration(first); ; generation++ {
		dir := first
		if generation > 1 {
			dir += "." + strconv.Itoa(generation)
		}
		if s.hasFolder(v.Function, dir) {
			continue
		}
		if f, err := s.createAt(dir, v, b); !errors.Is(err, errOccupied) {
			return f, err
		}
	}
}

func (s *Set) createAt(dir string, v Version, b *Bundle) (*folder, error) {
	f := &folder{node: s.node, version: v, bundle: b, reported: s.reportedOf(dir)}
	_, err := os.Lstat(dir)
	isNew := errors.Is(err, fs.ErrNotExist)
	if isNew {
		f.tree = s.reuse(v.Function, b, dir)
	}
	if f.tree == nil {
		f.tree = newTree(dir, b.manifest, b.cache)
		err := f.tree.fill(b, &s.sharing)
		if !isNew && (err == nil || errors.Is(err, errOccupied)) {
			f.inspect(nil) // An executor that was killed may not have reported what is there.
		}
		if err != nil {
			f.tree.clean()
			s.sharing.release(f.tree)
			return nil, err
		}
	}
	f.watch, f.releaseBundle = s.watcher.add(f.tree), b.Hold()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.folders = append(s.folders, f)
	return f, nil
}

// lastGeneration returns the highest number that ends the name of one of a version's folders, or 1.
func lastGeneration(first string) int {
	last := 1
	entries, _ := os.ReadDir(filepath.Dir(first))
	for _, entry := range entries {
		if suffix, ok := strings.CutPrefix(entry.Name(), filepath.Base(first)+"."); ok {
			generation, _ := strconv.Atoi(suffix)
			last = max(last, generation)
		}
	}
	return last
}

// reuse moves an idle folder of the same bundle to dir, if there is one in which nothing was written. A deploy
// of many functions from one bundle thus copies the bundle only for those that run at once.
func (s *Set) reuse(function string, b *Bundle, dir string) *tree {
	s.mu.Lock()
	i := slices.IndexFunc(s.folders, func(f *folder) bool {
		return f.bundle.listing.Sha256 == b.listing.Sha256 && len(f.users) == 0 && (f.version.Function == function || !s.busy[f.version.Function])
	})
	if i < 0 {
		s.mu.Unlock()
		return nil
	}
	f := s.folders[i]
	if other := f.version.Function; other != function {
		s.busy[other] = true
		defer s.unlock(other)
	}
	s.mu.Unlock()
	if !f.tree.isExactCopy() || f.tree.moveTo(dir) != nil {
		s.remove(f) // Otherwise the next call would try this folder again.
		return nil
	}
	s.forget(f)
	return f.tree
}

func (s *Set) reportedOf(dir string) reported {
	r, known := s.reported.Get(dir)
	if !known {
		r = reported{created: map[string]bool{}, changed: map[string]bool{}}
		s.reported.Add(dir, r)
	}
	return r
}
