package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/hotpin/hotpin/executor/workdir"
	"github.com/hotpin/hotpin/internal/code/bundle"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
	"github.com/hotpin/hotpin/python"
)

// maxUnusedBundles is how many bundles stay unpacked with no replica, for a quick wake from zero.
const maxUnusedBundles = 32

// bundleCache holds the files that workers run: the Python worker, the unpacked bundles, and the working folders that are copied from them.
type bundleCache struct {
	dir        string
	workerFile string
	storage    func(context.Context, *pb.Message) (*pb.Message, error)
	folders    *workdir.Set
	// releaseIdle ends the idle processes that hold bundles and working folders.
	releaseIdle func()

	mu      sync.Mutex // Guards the fields below, and each bundle's users.
	bundles map[string]*cachedBundle
	unused  []string // Digests, the least recently used first.
}

type cachedBundle struct {
	users     int
	unpacking chan struct{}   // A lock that guards unpacked. It is a channel so that a waiter can give up.
	unpacked  *workdir.Bundle // Nil until the bundle is unpacked.
}

// openBundleCache empties the cache's folders, since an earlier executor may have died while it unpacked a bundle.
func openBundleCache(config Config, releaseIdle func()) (*bundleCache, error) {
	dir, err := filepath.Abs(config.CacheDir)
	c := &bundleCache{
		dir:         filepath.Join(dir, "bundles"),
		workerFile:  filepath.Join(dir, "python", python.WorkerFile),
		storage:     config.Storage,
		folders:     config.Folders,
		releaseIdle: releaseIdle,
		bundles:     map[string]*cachedBundle{},
	}
	sources := filepath.Dir(c.workerFile)
	err = errors.Join(err, os.RemoveAll(c.dir), os.MkdirAll(c.dir, 0o700), os.RemoveAll(sources), os.CopyFS(sources, python.Files))
	if err != nil {
		return nil, fmt.Errorf("prepare the executor's cache: %w", err)
	}
	return c, nil
}

// workingFolder returns a version's copy of a bundle, which stays until release is called. Report is told of the files that the version writes.
func (c *bundleCache) workingFolder(f *pb.Function, b *workdir.Bundle, report func(string)) (dir string, release func(), err error) {
	err = c.retryIfFull(c.folders.Dir(), func() (err error) {
		dir, release, err = c.folders.Get(workdir.Version{Function: f.Name, Number: f.Version, DeployID: f.DeployId, Report: report}, b)
		return err
	})
	return dir, release, err
}

// get returns an unpacked bundle, which stays until release is called.
func (c *bundleCache) get(ctx context.Context, digest string) (unpacked *workdir.Bundle, release func(), err error) {
	b := c.use(digest)
	release = func() { c.release(digest) }
	select {
	case b.unpacking <- struct{}{}:
		if b.unpacked == nil {
			b.unpacked, err = c.unpack(ctx, digest)
		}
		unpacked = b.unpacked
		<-b.unpacking
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		release()
	}
	return unpacked, release, err
}

func (c *bundleCache) unpack(ctx context.Context, digest string) (unpacked *workdir.Bundle, err error) {
	response, err := c.storage(ctx, &pb.Message{Body: &pb.Message_GetBundle{GetBundle: &pb.GetBundle{Digest: digest}}})
	if err == nil {
		response.Values, err = bulk.Load(ctx, response.Values)
	}
	var manifest *pb.Manifest
	var files []*pb.Value
	if err == nil {
		response.Values[0].Use(func(encoded []byte) { manifest, err = bundle.Parse(encoded) })
	}
	if err == nil {
		get := &pb.GetBlobs{}
		for _, f := range manifest.Files {
			get.Blobs = append(get.Blobs, f.Blob)
		}
		response, err = c.storage(ctx, &pb.Message{Body: &pb.Message_GetBlobs{GetBlobs: get}})
		files = response.GetValues()
		defer bulk.Release(files)
	}
	if errors.Is(err, pb.ErrNotFound) {
		return nil, pb.Errorf(pb.ErrLoadFailed, "the function's bundle is missing from storage or damaged; deploy it again")
	} else if err != nil {
		return nil, pb.Errorf(pb.ErrUnavailable, "no replica can start, because its code cannot be fetched from storage: %v", err)
	}
	err = c.retryIfFull(c.dir, func() (err error) {
		unpacked, err = c.write(ctx, digest, manifest, files)
		return err
	})
	return unpacked, err
}

// retryIfFull calls a function that writes beneath dir. If the disk is full, it removes what is unused and tries once more.
func (c *bundleCache) retryIfFull(dir string, write func() error) error {
	err := write()
	if errors.Is(err, syscall.ENOSPC) {
		c.releaseIdle()
		c.evict(0)
		c.folders.RemoveIdle()
		err = write()
	}
	if errors.Is(err, syscall.ENOSPC) {
		return pb.Errorf(pb.ErrLoadFailed, "the executor has no room for the function's bundle; free some space on the disk of %s", dir)
	} else if err != nil {
		return pb.Errorf(pb.ErrLoadFailed, "%v", err)
	}
	return nil
}

// write puts a bundle's files into a new folder, or leaves nothing.
func (c *bundleCache) write(ctx context.Context, digest string, manifest *pb.Manifest, files []*pb.Value) (unpacked *workdir.Bundle, err error) {
	dir, err := os.MkdirTemp(c.dir, "")
	for i := 0; i < len(manifest.EmptyFolders) && err == nil; i++ {
		err = os.MkdirAll(filepath.Join(dir, manifest.EmptyFolders[i]), 0o777)
	}
	for i := 0; i < len(files) && err == nil; i++ {
		err = writeFile(ctx, filepath.Join(dir, manifest.Files[i].Path), manifest.Files[i].Executable, files[i])
	}
	if err == nil {
		unpacked, err = workdir.Index(digest, dir)
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return unpacked, nil
}

func writeFile(ctx context.Context, path string, executable bool, content *pb.Value) error {
	mode := os.FileMode(0o666)
	if executable {
		mode = 0o777
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	return errors.Join(bulk.Copy(ctx, file, content), file.Close())
}

func (c *bundleCache) use(digest string) *cachedBundle {
	c.mu.Lock()
	defer c.mu.Unlock()
	b := c.bundles[digest]
	if b == nil {
		b = &cachedBundle{unpacking: make(chan struct{}, 1)}
		c.bundles[digest] = b
	}
	b.users++
	c.unused = slices.DeleteFunc(c.unused, func(unused string) bool { return unused == digest })
	return b
}

func (c *bundleCache) release(digest string) {
	defer c.evict(maxUnusedBundles)
	c.mu.Lock()
	defer c.mu.Unlock()
	b := c.bundles[digest]
	if b.users--; b.users == 0 {
		c.unused = append(c.unused, digest)
	}
}

// evict removes all but the most recently used of the unused bundles.
func (c *bundleCache) evict(kept int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.unused) > kept {
		if b := c.bundles[c.unused[0]].unpacked; b != nil {
			_ = os.RemoveAll(b.Dir) // Anything that is left is removed at the next start.
		}
		delete(c.bundles, c.unused[0])
		c.unused = c.unused[1:]
	}
}
