// Package workdir gives each version of a function a working folder of its own on
// a node: a copy of its bundle, at ROOT/NODE/FUNCTION/vVERSION-DEPLOY.
//
// The package removes only the bundle's unchanged files and bytecode from such a
// folder. Whatever the function created or changed stays at the path where it was
// written, and is reported. Once a function has changed one of the bundle's own
// files, its later replicas get a fresh folder, whose name ends in ".2", ".3" and so on.
package workdir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/sirupsen/logrus"
)

const (
	// Folders that no replica uses keep their bundle's files for a quick wake from zero, within these bounds.
	idleFolders = 32
	idleBytes   = 2 << 30

	// inspectEvery is the least time between two looks for written files.
	inspectEvery = time.Second
	// inspectShare keeps those looks to one part in this many of a CPU.
	inspectShare = 50
	// remembered is the number of folders for which a Set knows what it has reported.
	remembered = 4096
)

// Version is one deploy of a function.
type Version struct {
	Function string
	Number   uint32
	DeployID uint64
	// Report is given the rest of a sentence that begins with the function's name and says what it wrote. It must not block.
	Report func(string)
}

// Set is one node's working folders. It is safe for any number of goroutines.
type Set struct {
	node     string
	dir      string
	claim    *flock.Flock
	log      logrus.FieldLogger
	watcher  watcher
	reported *lru.Cache[string, reported] // By the folder's path.

	mu      sync.Mutex
	folders []*folder // Those that hold a bundle's files. The last to be released is last.
	// busy has the functions whose folders a goroutine is reading or changing, with mu unlocked.
	busy  map[string]bool
	freed sync.Cond // Broadcast when a function stops being busy.
}

// folder is a working folder that holds a bundle's files.
type folder struct {
	node    string
	version Version
	bundle  *Bundle
	users   int // Guarded by Set.mu.

	// These belong to the goroutine that has made the function busy.
	*tree
	watch    *watch
	reported reported
	spoiled  bool // True once the function has changed or removed one of the bundle's files.
}

// Open returns a node's folders beneath root, which several nodes may share. It
// first cleans up after any executor that was killed. The caller must Close the result.
func Open(ctx context.Context, root, node string, log logrus.FieldLogger) (s *Set, err error) {
	if root, err = filepath.Abs(root); err != nil {
		return nil, err
	}
	nodes, _ := os.ReadDir(root) // It does not exist at the first start.
	for _, entry := range nodes {
		cleanAbandoned(filepath.Join(root, entry.Name()), log)
	}
	s = &Set{node: node, dir: filepath.Join(root, node), log: log, busy: map[string]bool{}}
	s.freed.L = &s.mu
	s.reported, _ = lru.New[string, reported](remembered) // It fails only for a size below one.
	if s.claim, err = claim(ctx, s.dir); err != nil {
		return nil, fmt.Errorf("prepare the functions' working folders: %w", err)
	}
	return s, nil
}

// Dir is the folder that holds the working folders.
func (s *Set) Dir() string { return s.dir }

// Close follows the last release, and removes the bundles' files.
func (s *Set) Close() {
	s.RemoveIdle()
	s.watcher.close()
	_ = s.claim.Close()
	cleanAbandoned(s.dir, s.log)
}

// Get returns a version's working folder, in which the bundle's files are as they
// were deployed. Those files stay until release is called.
func (s *Set) Get(v Version, b *Bundle) (dir string, release func(), err error) {
	s.lock(v.Function)
	defer s.unlock(v.Function)
	f := s.current(v)
	if f == nil {
		if f, err = s.create(v, b); err != nil {
			return "", nil, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	f.users++
	return f.dir, func() { s.release(f) }, nil
}

// current returns the version's folder, or nil if it has none that is fit for a new replica.
func (s *Set) current(v Version) *folder {
	for _, f := range s.foldersOf(v.Function) {
		if f.version.DeployID == v.DeployID && !f.spoiled {
			if s.inspect(f); !f.spoiled {
				return f
			}
			s.removeIfSpent(f)
		}
	}
	return nil
}

// create returns a new folder for a version. If an earlier one is on disk, with files
// that the version wrote, the bundle is copied back in so that the version finds them again.
func (s *Set) create(v Version, b *Bundle) (*folder, error) {
	first := filepath.Join(s.dir, v.Function, fmt.Sprintf("v%d-%08x", v.Number, uint32(v.DeployID)))
	for generation := lastGeneration(first); ; generation++ {
		dir := first
		if generation > 1 {
			dir += "." + strconv.Itoa(generation)
		}
		if slices.ContainsFunc(s.foldersOf(v.Function), func(f *folder) bool { return f.dir == dir }) {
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
		f.tree = s.recycle(v.Function, b, dir)
	}
	if f.tree == nil {
		f.tree = newTree(dir, b.manifest)
		err := f.fill(b)
		if !isNew && (err == nil || errors.Is(err, errOccupied)) {
			f.inspect(nil) // An executor that was killed may not have reported what is there.
		}
		if err != nil {
			f.clean()
			return nil, err
		}
	}
	f.watch = s.watcher.add(f.tree)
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

// recycle moves an idle folder of the same bundle to dir, if there is one in which nothing was
// written. A deploy of many functions from one bundle thus copies it only for those that run at once.
func (s *Set) recycle(function string, b *Bundle, dir string) *tree {
	s.mu.Lock()
	i := slices.IndexFunc(s.folders, func(f *folder) bool {
		return f.bundle.digest == b.digest && f.users == 0 && (f.version.Function == function || !s.busy[f.version.Function])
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
	if !f.isPristine() || f.moveTo(dir) != nil {
		s.remove(f) // Or it would be the first choice again.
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

func (s *Set) release(f *folder) {
	defer s.trim(idleFolders, idleBytes)
	s.lock(f.version.Function)
	defer s.unlock(f.version.Function)
	s.inspect(f)
	s.mu.Lock()
	f.users--
	s.folders = append(slices.DeleteFunc(s.folders, func(other *folder) bool { return other == f }), f)
	s.mu.Unlock()
	s.removeIfSpent(f)
}

// Run reports what running functions write, until ctx ends.
func (s *Set) Run(ctx context.Context) {
	for pause := inspectEvery; ; {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
		var spent time.Duration
		for _, f := range s.matching(func(f *folder) bool { return f.users > 0 }) {
			s.ifPresent(f, func() {
				began := time.Now()
				s.inspect(f)
				spent += time.Since(began)
			})
		}
		pause = max(inspectEvery, inspectShare*spent)
	}
}

func (s *Set) inspect(f *folder) { f.inspect(s.watcher.touched(f.watch)) }

// RemoveIdle frees the disk of the bundles' files in every folder that no replica uses.
func (s *Set) RemoveIdle() { s.trim(0, 0) }

// trim removes the idle folders that have been idle for longest, until the others are within the bounds.
func (s *Set) trim(count int, size int64) {
	for _, f := range slices.Backward(s.matching(func(f *folder) bool { return f.users == 0 })) {
		if count, size = count-1, size-f.bundle.size; count < 0 || size < 0 {
			s.ifPresent(f, func() {
				if s.isIdle(f) {
					s.remove(f)
				}
			})
		}
	}
}

// removeIfSpent removes a folder that no replica uses, and that no later replica can use.
func (s *Set) removeIfSpent(f *folder) {
	if f.spoiled && s.isIdle(f) {
		s.remove(f)
	}
}

// remove takes the bundle's files out of an idle folder.
func (s *Set) remove(f *folder) {
	s.forget(f)
	f.inspect(nil)
	if f.clean() {
		logKept(s.log, f.tree)
	}
}

func (s *Set) forget(f *folder) {
	s.watcher.remove(f.watch)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.folders = slices.DeleteFunc(s.folders, func(other *folder) bool { return other == f })
}

func (s *Set) isIdle(f *folder) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return f.users == 0
}

func (s *Set) foldersOf(function string) []*folder {
	return s.matching(func(f *folder) bool { return f.version.Function == function })
}

func (s *Set) matching(wanted func(*folder) bool) []*folder {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.folders), func(f *folder) bool { return !wanted(f) })
}

// ifPresent calls act with a folder's function made busy, unless the folder has been removed by then.
func (s *Set) ifPresent(f *folder, act func()) {
	s.lock(f.version.Function)
	defer s.unlock(f.version.Function)
	if slices.Contains(s.foldersOf(f.version.Function), f) {
		act()
	}
}

// lock waits for its turn at a function's folders. Copying one function's bundle does not hold up the others.
func (s *Set) lock(function string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.busy[function] {
		s.freed.Wait()
	}
	s.busy[function] = true
}

func (s *Set) unlock(function string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.busy, function)
	s.freed.Broadcast()
}
