package filecache

import (
	"fmt"
	"math"
	"syscall"

	"github.com/dustin/go-humanize"

	"github.com/hotpin/hotpin/internal/base/disk"
)

const (
	// diskShare sets the default limit, which is one part in this many of the space that is free or the cache's own.
	diskShare = 4
	// maxUnusedFiles bounds the memory that the entries of small files take.
	maxUnusedFiles = 200_000
	// maxMargin is the most that a fetch must leave free, for the store, logs and what functions write.
	maxMargin = 256 << 20
)

// NoRoomError says that the disk cannot take the files of a fetch.
type NoRoomError struct{ Needed, Free int64 }

func (e NoRoomError) Error() string {
	return fmt.Sprintf("it needs %s, and %s is free", humanize.IBytes(uint64(e.Needed)), humanize.IBytes(uint64(e.Free)))
}

// Unwrap returns the error that a write would have met.
func (NoRoomError) Unwrap() error { return syscall.ENOSPC }

// RemoveUnused removes every file that is not held.
func (c *Cache) RemoveUnused() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.evictWhile(func() bool { return true })
}

// reserve sets aside room for some bytes that are about to be written, and evicts files to make it.
func (c *Cache) reserve(size int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	needed := size + min(size, maxMargin)
	free := func() int64 { return max(0, c.freeSpace()-c.incoming) }
	if free() < needed {
		if most := free() + c.unusedSize(); most < needed { // Evicting would lose files for nothing.
			return NoRoomError{needed, most}
		}
		if c.evictWhile(func() bool { return free() < needed }); free() < needed {
			return NoRoomError{needed, free()}
		}
	}
	c.incoming += size
	c.trim()
	return nil
}

// unreserve ends the reservation of some bytes, which have been written or will not be.
func (c *Cache) unreserve(size int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.incoming -= size
}

// trim evicts files until the cache is within its bounds, or every file is held.
func (c *Cache) trim() {
	limit := c.config.Limit
	if limit == 0 {
		limit = (c.freeSpace() + c.size) / diskShare
	}
	c.evictWhile(func() bool { return c.size+c.incoming > limit || c.unused.Len() > maxUnusedFiles })
}

func (c *Cache) evictWhile(isOver func() bool) {
	for c.unused.Len() > 0 && isOver() {
		c.remove(c.unused.Front().Value.(*entry))
	}
}

func (c *Cache) unusedSize() (size int64) {
	for element := c.unused.Front(); element != nil; element = element.Next() {
		size += element.Value.(*entry).stored.size
	}
	return size
}

// freeSpace returns how many bytes the disk has room for. If the file system does not say, only a write can tell.
func (c *Cache) freeSpace() int64 {
	if space, known := disk.At(c.dir); known {
		return space.Free
	}
	return math.MaxInt64 / 2
}
