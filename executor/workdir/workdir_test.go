package workdir

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/executor/filecache"
	"github.com/hotpin/hotpin/executor/filecache/filecachetest"
)

// files has the text of each file by its path.
type files map[string]string

// A real bundle keeps hotpin's own notes in __pycache__, where Python also writes bytecode.
var deployed = files{"f.py": "code", "__pycache__/hotpin-project.json": "{}", "lib/util.py": "util", "lib/model.bin": "weights"}

// node is a Set, a bundle, and what has been reported.
type node struct {
	*Set
	t        *testing.T
	root     string
	cacheDir string
	storage  *filecachetest.Storage
	digest   string // The bundle's.
	workers  workers

	mu      sync.Mutex
	reports []string
}

// bothSizes runs a test with a bundle that is scanned, and with one that is watched.
func bothSizes(t *testing.T, run func(*testing.T, *node)) {
	t.Run("small", func(t *testing.T) { run(t, newNode(t, 0)) })
	t.Run("large", func(t *testing.T) { run(t, newNode(t, minWatchedFiles)) })
}

func newNode(t *testing.T, padding int) *node {
	padded := maps.Clone(deployed)
	for i := range padding {
		padded[fmt.Sprint("padding/", i)] = ""
	}
	return newNodeWith(t, t.TempDir(), padded)
}

// newNodeWith returns a node whose folders and cache are beneath dir.
func newNodeWith(t *testing.T, dir string, bundle files) *node {
	n := &node{t: t, root: filepath.Join(dir, "work"), cacheDir: filepath.Join(dir, "cache"), storage: &filecachetest.Storage{}}
	n.digest = n.storage.AddBundle(t, bundle)
	n.Set = n.open("node")
	return n
}

func (n *node) open(name string) *Set {
	log, _ := test.NewNullLogger()
	cache, err := filecache.Open(filecache.Config{Root: n.cacheDir, Storage: n.storage.Request})
	require.NoError(n.t, err)
	s, err := Open(n.t.Context(), Config{Root: n.root, Node: name, Cache: cache, Descendants: n.workers.descendants, Log: log})
	require.NoError(n.t, err)
	n.t.Cleanup(func() { kill(s) })
	return s
}

// run runs a Set for a time, by a fake clock.
func (n *node) run(s *Set, duration time.Duration) {
	synctest.Test(n.t, func(t *testing.T) {
		go s.Run(t.Context())
		time.Sleep(duration)
		synctest.Wait()
	})
}

// kill does to a Set what the death of its process would.
func kill(s *Set) {
	s.sharing.close()
	s.sharing.cache.Close()
	s.watcher.close()
	_ = s.nodeLock.Close()
}

func (n *node) get(function string, version uint32) (dir string, release func()) {
	return n.getFor(nil, function, version)
}

// fetch returns the bundle, whose files stay in the cache until release is called.
func (n *node) fetch() (_ *Bundle, release func()) {
	b, err := LoadBundle(n.t.Context(), n.sharing.cache, n.digest)
	require.NoError(n.t, err)
	release = b.Hold()
	require.NoError(n.t, b.Fetch(n.t.Context()))
	return b, release
}

func (n *node) getFor(r Replica, function string, version uint32) (dir string, release func()) {
	b, releaseBundle := n.fetch()
	defer releaseBundle()
	f, err := n.Get(Version{Function: function, Number: version, DeployID: uint64(version), Report: func(news string) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.reports = append(n.reports, news)
	}}, b, r)
	require.NoError(n.t, err)
	return f.Dir, f.Release
}

func (n *node) takeReports() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	all := strings.Join(n.reports, "\n")
	n.reports = nil
	return all
}

func write(t *testing.T, dir string, written files) {
	for name, text := range written {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
}

// read returns the files beneath dir, apart from a large bundle's padding.
func read(t *testing.T, dir string) files {
	found := files{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || strings.HasPrefix(name, "padding/") {
			return err
		}
		text, err := os.ReadFile(filepath.Join(dir, name))
		found[name] = string(text)
		return err
	}))
	return found
}

func union(a, b files) files {
	both := maps.Clone(a)
	maps.Copy(both, b)
	return both
}

func identity(t *testing.T, path string) stamp {
	info, err := os.Stat(path)
	require.NoError(t, err)
	return stampOf(info)
}

func TestOnlyAVersionsOwnReplicasSeeWhatItWrites(t *testing.T) {
	n := newNode(t, 0)
	dir, release := n.get("f", 1)
	assert.Equal(t, filepath.Join(n.root, "node/f/v1-00000001"), dir)
	write(t, dir, files{"out.txt": "result"})
	same, releaseSame := n.get("f", 1)
	assert.Equal(t, dir, same)
	release()
	releaseSame()

	for function, version := range map[string]uint32{"f": 2, "g": 1} {
		other, _ := n.get(function, version)
		assert.Equal(t, deployed, read(t, other))
	}
	assert.Equal(t, len(deployed), n.storage.FilesSent(), "each file is fetched once")
}

func TestWrittenFilesStayWhereTheyAreWhenTheBundleGoes(t *testing.T) {
	written := files{"out.txt": "a", "lib/cache.db": "b", "build/deep/x.pyc": "c", "lib/__pycache__/notes.txt": "d", "empty": ""}
	for name, remove := range map[string]func(n *node, release func()){
		"the disk is full": func(n *node, release func()) { release(); n.RemoveIdle() },
		"many other versions have run": func(n *node, release func()) {
			var releases []func()
			for version := range uint32(maxIdleFolders) {
				_, release := n.get("g", version)
				releases = append(releases, release)
			}
			release()
			for _, release := range releases {
				release()
			}
		},
		"the executor stops":                  func(n *node, release func()) { release(); n.Close(); n.Set = n.open("node") },
		"it is killed, and restarts":          func(n *node, _ func()) { kill(n.Set); n.Set = n.open("node"); n.run(n.Set, 0) },
		"it is killed, and another node runs": func(n *node, _ func()) { n.run(n.Set, 0); kill(n.Set); n.run(n.open("other"), 2*abandonedAfter) },
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, 0)
			dir, release := n.get("f", 1)
			write(t, dir, union(written, files{"__pycache__/f.cpython-311.pyc": "bytecode"}))

			remove(n, release)
			assert.Equal(t, written, read(t, dir))
			assert.NoFileExists(t, dir+manifestSuffix)

			n.Set = n.open("node")
			again, _ := n.get("f", 1)
			assert.Equal(t, dir, again)
			assert.Equal(t, union(deployed, written), read(t, dir))
			assert.Contains(t, n.takeReports(), `"out.txt"`)
		})
	}
}

func TestNothingIsLeftOfAVersionThatWroteNothing(t *testing.T) {
	n := newNode(t, 0)
	dir, release := n.get("f", 1)
	write(t, dir, files{"lib/__pycache__/util.cpython-311.pyc": "bytecode"})
	release()
	n.Close()
	left, err := os.ReadDir(n.root)
	require.NoError(t, err)
	assert.Empty(t, left)
	assert.Empty(t, n.takeReports())
}

func TestBytecodeIsNotTakenForAFileThatTheFunctionWrote(t *testing.T) {
	bothSizes(t, func(t *testing.T, n *node) {
		dir, _ := n.get("f", 1)
		write(t, dir, files{"__pycache__/f.cpython-311.pyc": "bytecode"})
		n.get("f", 1)
		assert.Empty(t, n.takeReports())
		for _, f := range n.folders {
			assert.True(t, f.tree.isExactCopy(), "so the next version may take the folder over")
		}
	})
}

func TestARunningNodesFoldersAreLeftAlone(t *testing.T) {
	n := newNode(t, 0)
	dir, _ := n.get("f", 1)
	n.run(n.Set, 0)
	for _, name := range []string{"other", "node"} { // The second was given the same name by mistake.
		s := n.open(name)
		n.run(s, 2*abandonedAfter)
		s.Close()
	}
	assert.Equal(t, deployed, read(t, dir))

	n.run(n.Set, 0)
	require.NoError(t, n.nodeLock.Close()) // As if the lock were on another machine.
	n.run(n.open("other"), abandonedAfter)
	assert.Equal(t, deployed, read(t, dir))
}

func TestAFolderThatIsUsedAgainAfterAKillIsNotSwept(t *testing.T) {
	n := newNode(t, 0)
	dir, _ := n.get("f", 1)
	require.NoError(t, os.Rename(dir+"/f.py", dir+draftSuffix)) // As if it was still being copied.
	kill(n.Set)
	n.Set = n.open("node")
	again, _ := n.get("f", 1)
	n.run(n.Set, 0)
	assert.Equal(t, dir, again)
	assert.Equal(t, deployed, read(t, dir))
}

func TestALaterReplicaGetsAFreshFolderOnceTheBundleIsChanged(t *testing.T) {
	for name, row := range map[string]struct {
		change func(t *testing.T, dir string)
		kept   files
	}{
		"a file is overwritten at once, and keeps its size": {
			func(t *testing.T, dir string) { write(t, dir, files{"f.py": "CODE"}) }, files{"f.py": "CODE"}},
		"one file replaces another of its size and age": {
			func(t *testing.T, dir string) { require.NoError(t, os.Rename(dir+"/lib/util.py", dir+"/f.py")) }, files{"f.py": "util"}},
		"a folder is renamed": {
			func(t *testing.T, dir string) { require.NoError(t, os.Rename(dir+"/lib", dir+"/old")) }, files{"old/util.py": "util", "old/model.bin": "weights"}},
		"a file is removed": {
			func(t *testing.T, dir string) {
				require.NoError(t, os.Remove(dir+"/f.py"))
				write(t, dir, files{"out": "x"})
			}, files{"out": "x"}},
	} {
		t.Run(name, func(t *testing.T) {
			bothSizes(t, func(t *testing.T, n *node) {
				first, release := n.get("f", 1)
				row.change(t, first)

				second, _ := n.get("f", 1)
				assert.Equal(t, first+".2", second)
				assert.Equal(t, deployed, read(t, second))
				assert.Regexp(t, `changed or removed ".*" of its bundle in `+first+" on node", n.takeReports())
				release()
				assert.Equal(t, row.kept, read(t, first))
			})
		})
	}
}

func TestAFileThatWasChangedJustBeforeAKillIsNotOverwritten(t *testing.T) {
	n := newNode(t, 0)
	first, _ := n.get("f", 1)
	write(t, first, files{"f.py": "CODE"})
	kill(n.Set)

	n.Set = n.open("node")
	second, _ := n.get("f", 1)
	assert.Equal(t, deployed, read(t, second))
	assert.Equal(t, files{"f.py": "CODE"}, read(t, first))
	assert.Contains(t, n.takeReports(), `"f.py" of its bundle in `+first+" on")
}

func TestAFileWithTheDeployedBytesIsNotChanged(t *testing.T) {
	bothSizes(t, func(t *testing.T, n *node) {
		dir, release := n.get("f", 1)
		require.NoError(t, os.Chmod(dir+"/lib/model.bin", 0o700))
		write(t, dir, files{"f.py": "code"})
		same, releaseSame := n.get("f", 1)
		assert.Equal(t, dir, same)
		assert.Empty(t, n.takeReports())
		release()
		releaseSame()

		other, _ := n.get("g", 1)
		info, err := os.Stat(other + "/lib/model.bin")
		require.NoError(t, err)
		assert.Zero(t, info.Mode()&0o100, "another function sees the chmod")
	})
}

func TestNothingIsRemovedThroughALink(t *testing.T) {
	n := newNode(t, 0)
	dir, release := n.get("f", 1)
	outside := filepath.Join(t.TempDir(), "lib")
	require.NoError(t, os.Rename(dir+"/lib", outside))
	require.NoError(t, os.Symlink(outside, dir+"/lib"))
	release()
	n.RemoveIdle()
	assert.Equal(t, files{"util.py": "util", "model.bin": "weights"}, read(t, dir+"/lib"))
}

func TestWritesAreReportedSoonAndOnce(t *testing.T) {
	for _, padding := range []int{0, minWatchedFiles} {
		synctest.Test(t, func(t *testing.T) {
			n := newNode(t, padding)
			go n.Run(t.Context())
			reported := func() string {
				time.Sleep(inspectInterval)
				synctest.Wait()
				return n.takeReports()
			}
			dir, release := n.get("f", 1)
			write(t, dir, files{"a.txt": "", "lib/b\n.txt": "", "plots/may/c.png": ""})
			assert.Contains(t, reported(), `wrote "a.txt", "lib/b\n.txt", "plots/" (with "plots/may/c.png") in `+dir+" on node")

			write(t, dir, files{"a.txt": "again"})
			release()
			n.RemoveIdle()
			n.get("f", 1)
			assert.Empty(t, reported())

			for i := range maxNamed {
				write(t, dir, files{fmt.Sprint(i): ""})
			}
			assert.Contains(t, reported(), "more files (which will not be listed)")
			write(t, dir, files{"one more": ""})
			assert.Empty(t, reported())
		})
	}
}

func TestALargeFolderIsScannedOnlyIfItsWatchHasLostTrack(t *testing.T) {
	n := newNode(t, minWatchedFiles)
	dir, _ := n.get("f", 1)
	watch := n.folders[0].watch
	require.NotNil(t, watch)
	write(t, dir, files{"lib/out": "x"})
	assert.Equal(t, map[string]bool{"lib/out": true}, n.watcher.touched(watch))

	for i := range maxTouched {
		require.NoError(t, os.Link(dir+"/lib/out", fmt.Sprint(dir, "/", i)))
	}
	write(t, dir, files{"f.py": "CODE"})
	fresh, _ := n.get("f", 1)
	assert.Equal(t, deployed, read(t, fresh))
}

func TestFunctionsOfOneBundleThatRunInTurnShareOneCopy(t *testing.T) {
	bothSizes(t, func(t *testing.T, n *node) {
		copies := map[stamp]bool{}
		for i := range 5 {
			dir, release := n.get(fmt.Sprint("f", i), 1)
			copies[identity(t, dir+"/f.py")] = true
			release()
		}
		assert.Len(t, copies, 1)

		dir, release := n.get("writer", 1)
		write(t, dir, files{"out": "x"})
		release()
		assert.Contains(t, n.takeReports(), `"out" in `+dir)
		other, _ := n.get("reader", 1)
		assert.Equal(t, deployed, read(t, other))
		assert.Equal(t, "x", read(t, dir)["out"])
	})
}

func TestWhatPipLeavesInTheBundleIsNotCopied(t *testing.T) {
	n := newNode(t, 0)
	source := filepath.Join(t.TempDir(), "source")
	b, _ := n.fetch()
	require.NoError(t, b.CopyTo(t.Context(), source))
	assert.Equal(t, deployed, read(t, source))
	write(t, source, files{"f.py": "CODE", "build/lib/f.py": "", "f.egg-info/PKG-INFO": ""})
	dir, _ := n.get("f", 1)
	assert.Equal(t, deployed, read(t, dir))
}

func TestAFailedCopyLeavesNothing(t *testing.T) {
	n := newNode(t, 0)
	b, _ := n.fetch()
	n.sharing.cache.Discard(b.manifest.Files["lib/util.py"].SHA256)
	_, err := n.Get(Version{Function: "f"}, b, nil)
	require.ErrorIs(t, err, fs.ErrNotExist)
	assert.Equal(t, files{"node/" + lockFile: ""}, read(t, n.root))
}

func TestReplicasComeAndGoAtOnce(t *testing.T) {
	n := newNode(t, 0)
	var replicas sync.WaitGroup
	var written sync.Map
	for replica := range 6 {
		replicas.Go(func() {
			for turn := range 20 {
				dir, release := n.get(fmt.Sprint("f", replica%3), uint32(turn/4))
				assert.FileExists(t, dir+"/lib/util.py")
				if name := fmt.Sprint("out", replica); turn%7 == 0 {
					write(t, dir, files{name: ""})
					written.Store(filepath.Join(dir, name), nil)
				}
				if release(); turn%5 == 0 {
					n.RemoveIdle()
				}
			}
		})
	}
	replicas.Wait()
	n.Close()
	want := files{}
	for path := range written.Range {
		want[strings.TrimPrefix(path.(string), n.root+"/")] = ""
	}
	assert.Equal(t, want, read(t, n.root))
}
