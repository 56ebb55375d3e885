package workdir

import (
	"encoding/json"
	"errors"
	"io/fs"
	"iter"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/hotpin/hotpin/executor/filecache"
	"github.com/hotpin/hotpin/internal/code/bundle"
)

const (
	// These end the names of two files beside a working folder. The manifest exists for as long as the
	// folder may hold the bundle's files. The draft is the file that is being copied in.
	manifestSuffix, draftSuffix = ".manifest", ".draft"

	bytecodeDir = "__pycache__"
)

// bytecode matches what Python and Numba put in a bytecodeDir, and the temporary files from which they rename it.
var bytecode = regexp.MustCompile(`\.(pyc|nbi|nbc)(\.[\w.]+)?$`)

var errOccupied = errors.New("a function's own file is in the place of one of the bundle's")

// tree is a working folder on disk. It tells the bundle's files from what a function has written.
type tree struct {
	dir      string
	manifest manifest
	cache    *filecache.Cache
	dirs     map[string]bool // The manifest's Dirs, as a set.
	large    []string        // The manifest's files that may be links to the cache's.
	// stamps has the stamp of each file when it was known to hold the bundle's bytes, so that it need not be read again.
	stamps map[string]stamp
	// differing has the files that have been found to hold other bytes. They too are not read again.
	differing map[string]bool
	// metadataChanged is true if a file's stamp has changed though its bytes have not, as after a chmod.
	metadataChanged bool
}

// stamp is a file's metadata, which changes whenever the file does.
type stamp struct {
	inode             uint64
	size              int64
	modified, changed syscall.Timespec
}

func stampOf(info fs.FileInfo) stamp {
	stat := info.Sys().(*syscall.Stat_t)
	return stamp{stat.Ino, stat.Size, stat.Mtim, stat.Ctim}
}

func newTree(dir string, m manifest, cache *filecache.Cache) *tree {
	t := &tree{dir: dir, manifest: m, cache: cache, dirs: map[string]bool{}, stamps: map[string]stamp{}, differing: map[string]bool{}}
	for _, name := range m.Dirs {
		t.dirs[name] = true
	}
	for name, file := range m.Files {
		if file.Size >= bundle.LargeFileSize {
			t.large = append(t.large, name)
		}
	}
	return t
}

// readTree returns the tree that an earlier executor left. If the manifest cannot be read, no file counts as the bundle's.
func readTree(dir string, cache *filecache.Cache) *tree {
	var m manifest
	if text, err := os.ReadFile(dir + manifestSuffix); err != nil || json.Unmarshal(text, &m) != nil {
		m = manifest{}
	}
	return newTree(dir, m, cache)
}

func (t *tree) path(name string) string { return filepath.Join(t.dir, name) }

func (t *tree) writeManifest() error {
	text, err := json.Marshal(t.manifest)
	if err = errors.Join(err, os.MkdirAll(filepath.Dir(t.dir), 0o700)); err != nil {
		return err
	}
	return os.WriteFile(t.dir+manifestSuffix, text, 0o600)
}

// fill copies the bundle in beside what the folder already holds. It overwrites nothing: if a
// changed file is in the way, it copies the others and returns errOccupied.
func (t *tree) fill(b *Bundle, large *sharing) (occupied error) {
	if err := t.writeManifest(); err != nil {
		return err
	}
	_ = os.Remove(t.dir + draftSuffix) // An executor that was killed may have left one.
	for _, name := range t.manifest.Dirs {
		if err := os.Mkdir(t.path(name), 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		} else if err != nil && !t.isDir(name) {
			return errOccupied
		}
	}
	for name, file := range t.manifest.Files {
		if info, err := os.Lstat(t.path(name)); err == nil {
			if !t.isUnchanged(name) {
				occupied = errOccupied
				continue
			} else if file.Size < bundle.LargeFileSize || linkCount(info) == 1 {
				continue
			}
			// This is a link that an earlier executor made, and that nothing guards.
			if err := os.Remove(t.path(name)); err != nil {
				return err
			}
		}
		// Copy and then rename. Otherwise a crash would leave part of a file, which would be kept as the function's own.
		if err := large.place(t, b, file, t.dir+draftSuffix); err != nil {
			return err
		}
		if err := os.Rename(t.dir+draftSuffix, t.path(name)); err != nil {
			return err
		}
		if info, err := os.Lstat(t.path(name)); err == nil {
			t.stamps[name] = stampOf(info)
		}
	}
	return occupied
}

// moveTo renames the folder to a path that does not exist.
func (t *tree) moveTo(dir string) error {
	moved := *t
	moved.dir = dir
	err := moved.writeManifest()
	if err == nil {
		err = os.Rename(t.dir, dir)
	}
	if err != nil {
		moved.removeManifest()
		return err
	}
	t.removeManifest()
	t.dir = dir
	return nil
}

func (t *tree) isDir(name string) bool {
	info, err := os.Lstat(t.path(name))
	return err == nil && info.IsDir()
}

// isUnchanged reports whether one of the bundle's files is there with the bytes that were deployed.
func (t *tree) isUnchanged(name string) bool {
	file := t.manifest.Files[name]
	info, err := os.Lstat(t.path(name))
	if err != nil || !info.Mode().IsRegular() || info.Size() != file.Size || t.differing[name] || isSurrendered(info) {
		return false
	}
	// The stamp of a link to the cache's file changes whenever another link is made.
	if t.stamps[name] == stampOf(info) || t.cache.IsIntact(file.SHA256, info) {
		return true
	}
	t.metadataChanged = true
	settled := time.Since(info.ModTime()) >= filecache.TimeResolution // Until then, another write might leave the stamp as it is.
	if !filecache.HasHash(t.path(name), file.SHA256) {
		t.differing[name] = true
		return false
	}
	if settled {
		t.stamps[name] = stampOf(info)
	}
	return true
}

// hasSurrenderedFile reports whether a writer has been let in to one of the tree's shared files.
func (t *tree) hasSurrenderedFile() bool {
	return slices.ContainsFunc(t.large, func(name string) bool {
		info, err := os.Lstat(t.path(name))
		return err == nil && isSurrendered(info)
	})
}

// isCreated reports whether a path, if it exists, is one that the function made.
func (t *tree) isCreated(name string) bool {
	_, inBundle := t.manifest.Files[name]
	isBytecode := path.Base(name) == bytecodeDir || (path.Base(path.Dir(name)) == bytecodeDir && bytecode.MatchString(name))
	return !inBundle && !t.dirs[name] && !isBytecode
}

// created yields what the function has made in the bundle's folders. It does not look inside a folder that the function made.
func (t *tree) created() iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, dir := range t.manifest.Dirs {
			entries, _ := os.ReadDir(t.path(dir)) // If the folder has gone, its missing files are reported as changed.
			for _, entry := range entries {
				if name := path.Join(dir, entry.Name()); t.isCreated(name) && !yield(name) {
					return
				}
			}
		}
	}
}

// isExactCopy reports whether the folder is exactly a copy of the bundle, apart from bytecode.
func (t *tree) isExactCopy() bool {
	for range t.created() {
		return false
	}
	for name := range t.manifest.Files {
		if !t.isUnchanged(name) {
			return false
		}
	}
	for _, dir := range t.manifest.Dirs {
		if _, others := t.bytecodeIn(dir); others || !t.isDir(dir) {
			return false
		}
	}
	return !t.metadataChanged
}

// bytecodeIn returns the bytecode that is cached for a folder, and whether its bytecodeDir holds anything else
// that is not part of the bundle.
func (t *tree) bytecodeIn(dir string) (names []string, others bool) {
	dir = path.Join(dir, bytecodeDir)
	if !t.isDir(dir) {
		_, err := os.Lstat(t.path(dir))
		return nil, err == nil
	}
	entries, _ := os.ReadDir(t.path(dir))
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		if entry.Type().IsRegular() && bytecode.MatchString(name) {
			names = append(names, name)
		} else if _, inBundle := t.manifest.Files[name]; !inBundle {
			others = true
		}
	}
	return names, others
}

// clean removes the bundle's unchanged files, bytecode, and the bundle's folders if that
// leaves them empty. It reports whether anything is left. What it cannot remove stays.
func (t *tree) clean() (kept bool) {
	reachable := map[string]bool{} // The folders that no symbolic link has replaced. A link may lead anywhere.
	for _, dir := range t.manifest.Dirs {
		reachable[dir] = (dir == "." || reachable[path.Dir(dir)]) && t.isDir(dir)
	}
	for name := range t.manifest.Files {
		if reachable[path.Dir(name)] && t.isUnchanged(name) {
			_ = os.Remove(t.path(name))
		}
	}
	for _, dir := range slices.Backward(t.manifest.Dirs) {
		if reachable[dir] {
			cached, _ := t.bytecodeIn(dir)
			for _, name := range cached {
				_ = os.Remove(t.path(name))
			}
			_ = syscall.Rmdir(t.path(path.Join(dir, bytecodeDir)))
			_ = syscall.Rmdir(t.path(dir))
		}
	}
	t.removeManifest()
	_, err := os.Lstat(t.dir)
	return err == nil
}

// removeManifest also removes the function's folder, if no other version is in it.
func (t *tree) removeManifest() {
	_ = os.Remove(t.dir + draftSuffix)
	_ = os.Remove(t.dir + manifestSuffix)
	_ = syscall.Rmdir(filepath.Dir(t.dir))
}
