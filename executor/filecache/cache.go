// Package filecache keeps the files of bundles on a node's disk, by the hash of their content.
//
// A file is fetched from storage once, however many callers want it, and stays across restarts. When the cache is
// over its limit or the disk is short, it removes the least recently used files. It never removes one that is held.
package filecache

import (
	"cmp"
	"container/list"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/gofrs/flock"
	"golang.org/x/sync/singleflight"

	"github.com/hotpin/hotpin/internal/code/bundle"
	pb "github.com/hotpin/hotpin/messages"
)

// Config is a cache's settings.
type Config struct {
	// Root holds a folder for each cache that is open at once.
	Root string
	// Limit is how many bytes the cache keeps, unless more are held. If it is zero, the limit follows the disk's free space.
	Limit int64
	// Storage sends a request to the storage tier.
	Storage func(context.Context, *pb.Message) (*pb.Message, error)
}

// Cache is safe for any number of goroutines.
type Cache struct {
	config    Config
	dir       string
	lock      *flock.Flock
	manifests singleflight.Group

	mu      sync.Mutex        // Guards the fields below, and those of each entry.
	entries map[string]*entry // The files that are on disk or held, by their SHA-256.
	unused  list.List         // The entries that are not held, the least recently used first.
	// incoming is how many bytes the running fetches have yet to write.
	incoming int64

	// A change to the fields below takes both locks. A report takes only this one, so it never waits for files to be removed.
	summaryMu sync.Mutex
	size      int64               // The bytes of the entries that are on disk.
	large     map[*entry]*pb.Blob // The entries that have a large file on disk.
}

// entry is one file.
type entry struct {
	sha256  string
	holders int
	element *list.Element // Its place in Cache.unused, or nil while it is held.
	stored  storedFile    // Zero unless it is on disk.

	// claimed is not nil while a goroutine is checking or fetching the file, and is closed afterwards.
	claimed chan struct{}
	// partial is what an interrupted fetch has written. It belongs to the goroutine that has claimed the entry.
	partial *download
}

// Open returns a cache that has the files that an earlier one left in its folder. The caller must Close it.
func Open(config Config) (c *Cache, err error) {
	c = &Cache{config: config, entries: map[string]*entry{}, large: map[*entry]*pb.Blob{}}
	if c.dir, c.lock, err = lockFolder(config.Root); err != nil {
		return nil, fmt.Errorf("open the executor's file cache: %w", err)
	}
	removeAbandoned(config.Root)
	found, err := readFolder(c.dir)
	if err != nil {
		c.Close()
		return nil, fmt.Errorf("open the executor's file cache: %w", err)
	}
	for _, file := range found {
		if c.entries[file.sha256] != nil {
			_ = os.Remove(filepath.Join(c.dir, file.name))
			continue
		}
		e := &entry{sha256: file.sha256}
		c.entries[e.sha256], e.element = e, c.unused.PushBack(e)
		c.setStored(e, file.storedFile)
	}
	c.trim()
	return c, nil
}

// Close leaves the cache's folder to the next cache that is opened.
func (c *Cache) Close() { _ = c.lock.Close() }

// Dir returns the cache's folder.
func (c *Cache) Dir() string { return c.dir }

// Size returns how many bytes the cache has on disk.
func (c *Cache) Size() int64 {
	c.summaryMu.Lock()
	defer c.summaryMu.Unlock()
	return c.size
}

// Largest returns the sorted fingerprints of the largest files, of at most count.
func (c *Cache) Largest(count int) []uint64 {
	c.summaryMu.Lock()
	blobs := slices.Collect(maps.Values(c.large))
	c.summaryMu.Unlock()
	var fingerprints []uint64
	for _, blob := range pb.LargestBlobs(blobs, count) {
		fingerprints = append(fingerprints, blob.Fingerprint())
	}
	slices.Sort(fingerprints)
	return fingerprints
}

// Hold keeps some files from being evicted until release is called. It does not fetch them.
func (c *Cache) Hold(blobs []*pb.Blob) (release func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	held := make([]*entry, len(blobs))
	for i, blob := range blobs {
		e := c.entries[blob.Sha256]
		if e == nil {
			e = &entry{sha256: blob.Sha256}
			c.entries[e.sha256] = e
		} else if e.holders == 0 {
			c.unused.Remove(e.element)
		}
		held[i], e.holders, e.element = e, e.holders+1, nil
	}
	return func() { c.release(held) }
}

func (c *Cache) release(held []*entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range held {
		if e.holders--; e.holders > 0 {
			continue
		}
		if e.partial != nil {
			e.partial.remove()
			e.partial = nil
		}
		if e.stored.name == "" {
			delete(c.entries, e.sha256)
		} else {
			e.element = c.unused.PushBack(e)
		}
	}
	c.trim()
}

// Path returns where a held file is. The caller must not change the file. If the
// cache does not have it, the error is [fs.ErrNotExist], and [Cache.Fetch] brings it back.
func (c *Cache) Path(sha256 string) (string, error) {
	stored := c.storedAs(sha256)
	if stored.name == "" {
		return "", fmt.Errorf("%s in the executor's file cache: %w", sha256, fs.ErrNotExist)
	}
	return filepath.Join(c.dir, stored.name), nil
}

// IsIntact reports whether a file is the cache's own, perhaps under another name, and is known to have a SHA-256. It does not read the file.
func (c *Cache) IsIntact(sha256 string, info fs.FileInfo) bool {
	return c.storedAs(sha256).matches(info)
}

func (c *Cache) storedAs(sha256 string) storedFile {
	c.mu.Lock()
	defer c.mu.Unlock()
	return cmp.Or(c.entries[sha256], &entry{}).stored
}

// Discard removes a file that may be about to change, even if it is held.
func (c *Cache) Discard(sha256 string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[sha256]; e != nil {
		c.remove(e)
	}
}

func (c *Cache) remove(e *entry) {
	if e.stored.name != "" {
		_ = os.Remove(filepath.Join(c.dir, e.stored.name)) // If it stays, the next Open finds it.
		c.setStored(e, storedFile{})
	}
	if e.holders == 0 {
		c.unused.Remove(e.element)
		delete(c.entries, e.sha256)
	}
}

func (c *Cache) setStored(e *entry, stored storedFile) {
	c.summaryMu.Lock()
	defer c.summaryMu.Unlock()
	c.size += stored.size - e.stored.size
	if e.stored = stored; stored.size >= bundle.LargeFileSize {
		c.large[e] = &pb.Blob{Sha256: e.sha256, Size: uint64(stored.size)}
	} else {
		delete(c.large, e)
	}
}

// check removes a claimed entry's file unless it has the right bytes. It reads only a file that may have changed.
func (c *Cache) check(e *entry) (ok bool) {
	was := c.storedAs(e.sha256)
	if was.name == "" {
		return false
	}
	path := filepath.Join(c.dir, was.name)
	info, err := os.Stat(path)
	if err == nil && was.matches(info) {
		return true
	}
	ok = err == nil && HasHash(path, e.sha256)
	c.mu.Lock()
	defer c.mu.Unlock()
	if !ok || e.stored != was {
		c.remove(e)
		return false
	}
	c.setStored(e, describe(info, info.ModTime()))
	return true
}
