package workdir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/hotpin/hotpin/executor/filecache"
	"github.com/hotpin/hotpin/internal/code/bundle"
	pb "github.com/hotpin/hotpin/messages"
)

// Bundle is a list of files, and the cache that has their bytes or can fetch them.
type Bundle struct {
	cache   *filecache.Cache
	listing *pb.Blob   // The encoded manifest, whose SHA-256 names the bundle.
	blobs   []*pb.Blob // The files' contents, each once.
	size    int64
	// modified is the modification time that every copied file is given. It is in
	// the past, so a write changes it however soon after the copy the write comes.
	modified time.Time
	manifest manifest
}

// manifest lists a bundle's own files and folders, by their paths from its root.
type manifest struct {
	Files map[string]content
	// Dirs begins with ".", and has each folder before the folders inside it.
	Dirs []string
}

// content describes one of a bundle's files.
type content struct {
	Size       int64
	SHA256     string
	Executable bool
}

func (c content) mode() fs.FileMode {
	if c.Executable {
		return 0o755
	}
	return 0o644
}

// LoadBundle returns the bundle that has a digest. It does not fetch the bundle's files.
func LoadBundle(ctx context.Context, cache *filecache.Cache, digest string) (*Bundle, error) {
	encoded, err := cache.Manifest(ctx, digest)
	if err != nil {
		return nil, err
	}
	m, err := bundle.Parse(encoded)
	if err != nil {
		return nil, pb.Errorf(pb.ErrLoadFailed, "%v", err)
	}
	b := &Bundle{
		cache: cache, listing: &pb.Blob{Sha256: digest}, blobs: bundle.Blobs(m),
		modified: time.Now().Add(-filecache.TimeResolution), manifest: manifest{Files: map[string]content{}},
	}
	dirs := map[string]bool{}
	addDir := func(dir string) {
		for ; dir != "." && !dirs[dir]; dir = path.Dir(dir) {
			dirs[dir] = true
		}
	}
	for _, file := range m.Files {
		b.manifest.Files[file.Path] = content{int64(file.Blob.Size), file.Blob.Sha256, file.Executable}
		b.size += int64(file.Blob.Size)
		addDir(path.Dir(file.Path))
	}
	for _, dir := range m.EmptyFolders {
		addDir(dir)
	}
	b.manifest.Dirs = append([]string{"."}, slices.Sorted(maps.Keys(dirs))...)
	return b, nil
}

// Hold keeps the bundle in the cache until release is called.
func (b *Bundle) Hold() (release func()) {
	return b.cache.Hold(append(slices.Clip(b.blobs), b.listing))
}

// Fetch returns once the cache has the files of a bundle that is held.
func (b *Bundle) Fetch(ctx context.Context) error { return b.cache.Fetch(ctx, b.blobs) }

// Hashes returns the SHA-256 of each file, by its path.
func (b *Bundle) Hashes() map[string]string {
	hashes := make(map[string]string, len(b.manifest.Files))
	for name, file := range b.manifest.Files {
		hashes[name] = file.SHA256
	}
	return hashes
}

// Path returns the cache's file for one of the files of a bundle that is held, or "" if none has that name. The caller must not change it.
func (b *Bundle) Path(ctx context.Context, name string) (string, error) {
	file, exists := b.manifest.Files[name]
	if !exists {
		return "", nil
	}
	if err := b.cache.Fetch(ctx, []*pb.Blob{{Sha256: file.SHA256, Size: uint64(file.Size)}}); err != nil {
		return "", err
	}
	return b.cache.Path(file.SHA256)
}

// CopyTo writes a copy of a bundle that is held to a new folder.
func (b *Bundle) CopyTo(ctx context.Context, dir string) error {
	if err := b.Fetch(ctx); err != nil {
		return err
	}
	for _, name := range b.manifest.Dirs {
		if err := os.Mkdir(filepath.Join(dir, name), 0o777); err != nil {
			return err
		}
	}
	for name, file := range b.manifest.Files {
		if err := b.copyFile(file, filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}

// copyFile fails with [fs.ErrNotExist] if the file changes or leaves the cache meanwhile, since a process may be writing to it through a link.
func (b *Bundle) copyFile(file content, to string) error {
	from, err := b.cache.Path(file.SHA256)
	if err != nil {
		return err
	}
	if err := writeCopy(from, to, file.mode(), b.modified, copyBytes); err != nil {
		return err
	}
	if info, err := os.Stat(from); err != nil || (linkCount(info) > 1 && !b.cache.IsIntact(file.SHA256, info)) {
		_ = os.Remove(to)
		return fmt.Errorf("copy %s: %w", from, fs.ErrNotExist)
	}
	return nil
}

// writeCopy makes a new file from another, by a given means, or leaves nothing.
func writeCopy(from, to string, mode fs.FileMode, modified time.Time, means func(target, source *os.File) error) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	if err = errors.Join(means(target, source), target.Close(), os.Chtimes(to, time.Time{}, modified)); err != nil {
		_ = os.Remove(to)
	}
	return err
}

func copyBytes(target, source *os.File) error {
	_, err := io.Copy(target, source)
	return err
}
