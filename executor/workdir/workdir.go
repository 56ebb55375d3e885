// Package workdir gives each version of a function a working folder of its own on
// a node: a copy of its bundle, at ROOT/NODE/FUNCTION/vVERSION-DEPLOY.
//
// The package removes only the bundle's unchanged files and bytecode from such a
// folder. Whatever the function created or changed stays at the path where it was
// written, and is reported. Once a function has changed one of the bundle's own
// files, its later replicas get a fresh folder, whose name ends in ".2", ".3" and so on.
//
// Large files are shared on disk with the file cache, until a process opens one for writing.
package workdir

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/gofrs/flock"
	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/sirupsen/logrus"

	"github.com/hotpin/hotpin/executor/filecache"
	"github.com/hotpin/hotpin/internal/base/awake"
)

const (
	// inspectInterval is the time between two looks for written files, unless they are slow.
	inspectInterval = time.Second
	// inspectShare keeps those looks to one part in this many of a CPU's time.
	inspectShare = 50
	// closeTimeout is how long Close goes on removing the bundles' files. A later executor removes the rest.
	closeTimeout = 2 * time.Second
	// maxRemembered is the number of folders for which a Set knows what it has reported.
	maxRemembered = 4096
)

// Version is one deploy of a function.
type Version struct {
	Function string
	Number   uint32
	DeployID uint64
	// Report is given the rest of a sentence that begins with the function's name and says what it wrote. It must not block.
	Report func(string)
}

// Config is what a node's folders need.
type Config struct {
	// Root holds a folder for each node. Several nodes may share it.
	Root, Node string
	// Cache should be in the folder that [CacheRoot] returns.
	Cache *filecache.Cache
	// Descendants returns the descendants of each worker, by the worker's pid.
	Descendants func() map[int][]int
	Log         logrus.FieldLogger
}

// Folder is one use of a working folder. The bundle's files stay, and the bundle is held, until Release is called.
type Folder struct {
	Dir     string
	Bundle  *Bundle
	Release func()
}

// Set is one node's working folders. It is safe for any number of goroutines.
type Set struct {
	node        string
	dir         string
	nodeLock    *flock.Flock
	leftovers   []string // The folders that still held a bundle's files when this executor started.
	log         logrus.FieldLogger
	descendants func() map[int][]int
	sharing     sharing
	watcher     watcher
	reported    *lru.Cache[string, reported] // By the folder's path.

	mu      sync.Mutex // Guards the fields below.
	folders []*folder  // The folders that hold a bundle's files, the most recently released last.
	// busy has the functions whose folders a goroutine is reading or changing, with mu unlocked.
	busy  map[string]bool
	freed sync.Cond // Broadcast when a function stops being busy.
}

// folder is a working folder that holds a bundle's files.
type folder struct {
	node          string
	version       Version
	bundle        *Bundle
	releaseBundle func()
	users         []*user // Guarded by Set.mu.

	// These belong to the goroutine that has made the function busy.
	tree          *tree
	watch         *watch
	reported      reported
	bundleChanged bool // True once the function has changed or removed one of the bundle's files.
}

// user is a replica or, if that is nil, a process that runs none of the function's code.
type user struct{ replica Replica }

// Open returns a node's folders. The caller must Close the result.
func Open(ctx context.Context, config Config) (*Set, error) {
	root, err := filepath.Abs(config.Root)
	if err != nil {
		return nil, err
	}
	s := &Set{node: config.Node, dir: filepath.Join(root, config.Node), log: config.Log, descendants: config.Descendants, busy: map[string]bool{}}
	s.sharing.cache, s.sharing.broken = config.Cache, s.onWrite
	s.freed.L = &s.mu
	s.reported, _ = lru.New[string, reported](maxRemembered) // It fails only for a size below one.
	if lock := lockIfUnused(s.dir); lock != nil {
		s.leftovers = filledFolders(s.dir)
		_ = lock.Close()
	}
	if s.nodeLock, err = lockNode(ctx, s.dir); err != nil {
		return nil, fmt.Errorf("prepare the functions' working folders: %w", err)
	}
	return s, nil
}

// Dir is the folder that holds the working folders.
func (s *Set) Dir() string { return s.dir }

// Close removes the bundles' files. Run must have returned, and every folder must have been released.
func (s *Set) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	for _, f := range s.matching(func(*folder) bool { return true }) {
		if ctx.Err() == nil {
			s.withFolder(f, func() { s.remove(f) })
		}
	}
	s.sharing.close()
	s.watcher.close()
	_ = s.nodeLock.Close()
	s.cleanNode(ctx, s.dir)
}

// Find returns a version's working folder, if it has one in which the bundle's files are as they were deployed. The replica may be nil.
func (s *Set) Find(v Version, r Replica) (_ Folder, found bool) {
	s.lock(v.Function)
	defer s.unlock(v.Function)
	if f := s.current(v); f != nil {
		return s.use(f, r), true
	}
	return Folder{}, false
}

// Get is [Set.Find], but makes the folder if there is none. If the cache lacks one of the bundle's files, the error is [fs.ErrNotExist].
func (s *Set) Get(v Version, b *Bundle, r Replica) (_ Folder, err error) {
	s.lock(v.Function)
	defer s.unlock(v.Function)
	f := s.current(v)
	if f == nil {
		if f, err = s.create(v, b); err != nil {
			return Folder{}, err
		}
	}
	return s.use(f, r), nil
}

func (s *Set) use(f *folder, r Replica) Folder {
	u := &user{r}
	s.mu.Lock()
	f.users = append(f.users, u)
	s.mu.Unlock()
	if r != nil && f.tree.hasSurrenderedFile() { // The surrender came just now, and did not know of this replica.
		r.Kill(surrenderFault)
	}
	return Folder{f.tree.dir, f.bundle, func() { s.release(f, u) }}
}

// current returns the version's folder, or nil if it has none that is fit for a new replica.
func (s *Set) current(v Version) *folder {
	for _, f := range s.foldersOf(v.Function) {
		if f.version.DeployID == v.DeployID && !f.bundleChanged {
			if s.inspect(f); !f.bundleChanged {
				return f
			}
			s.removeIfIdle(f)
		}
	}
	return nil
}

func (s *Set) release(f *folder, u *user) {
	defer s.trim(maxIdleFolders, maxIdleBytes)
	s.lock(f.version.Function)
	defer s.unlock(f.version.Function)
	s.inspect(f)
	s.mu.Lock()
	f.users = slices.DeleteFunc(f.users, func(other *user) bool { return other == u })
	s.folders = append(slices.DeleteFunc(s.folders, func(other *folder) bool { return other == f }), f)
	s.mu.Unlock()
	if f.bundleChanged { // No later replica can use the folder.
		s.removeIfIdle(f)
	}
}

// Run reports what running functions write, and cleans up after earlier executors, until ctx ends.
func (s *Set) Run(ctx context.Context) {
	var sweeping sync.WaitGroup
	defer sweeping.Wait()
	sweeping.Go(func() { s.sweep(ctx) })
	for pause := inspectInterval; ; {
		select {
		case <-time.After(awake.Align(pause)):
		case <-ctx.Done():
			return
		}
		var spent time.Duration
		for _, f := range s.matching(func(f *folder) bool { return len(f.users) > 0 }) {
			s.withFolder(f, func() {
				began := time.Now()
				s.inspect(f)
				spent += time.Since(began)
			})
		}
		pause = max(inspectInterval, inspectShare*spent)
	}
}

func (s *Set) inspect(f *folder) {
	touched := s.watcher.touched(f.watch)
	if touched != nil {
		for _, name := range f.tree.large { // The watcher does not hear of a write through a link in another folder.
			touched[name] = true
		}
	}
	f.inspect(touched)
}

// hasFolder reports whether one of a function's folders is at a path.
func (s *Set) hasFolder(function, dir string) bool {
	return slices.ContainsFunc(s.foldersOf(function), func(f *folder) bool { return f.tree.dir == dir })
}

func (s *Set) foldersOf(function string) []*folder {
	return s.matching(func(f *folder) bool { return f.version.Function == function })
}

func (s *Set) matching(wanted func(*folder) bool) []*folder {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.folders), func(f *folder) bool { return !wanted(f) })
}

// withFolder calls act with a folder's function made busy, unless the folder has been removed by then.
func (s *Set) withFolder(f *folder, act func()) {
	s.lock(f.version.Function)
	defer s.unlock(f.version.Function)
	if slices.Contains(s.foldersOf(f.version.Function), f) {
		act()
	}
}

// lock makes a function busy, once no other goroutine has. The lock is for each
// function, so that copying one bundle does not hold up the others.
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
