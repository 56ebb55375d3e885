package bolt

import (
	"context"
	"sort"

	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/hotpin/hotpin/internal/base/disk"
	"github.com/hotpin/hotpin/storage/engine"
)

// bbolt copies each page that it changes, so even a delete needs room. The file
// therefore ends in a reserve: disk blocks that are allocated to it, where no
// other program can take them, and that only urgent changes may use.
const (
	minReserve = 512 << 10
	// maxCopiedBytes is the most that one urgent transaction is expected to copy.
	maxCopiedBytes = 32 << 20
	// growth is how far the file is extended beyond its reserve, so that few commits have to extend it.
	growth = 256 << 10
	// maxSparedBytes is how much of its disk the store leaves to logs and bundles. The
	// file never shrinks, so they would never get that room back.
	maxSparedBytes = 64 << 20
)

// withReserve returns the size of a file that has so many bytes of pages, and its reserve.
// The reserve has room for the list of free pages too, which takes 8 bytes a page and is copied whole.
func withReserve(pages int64) int64 {
	return pages + minReserve + min(pages, maxCopiedBytes) + pages/128
}

// usage is the file's use of its disk, in bytes.
type usage struct {
	// used is the size of the pages that hold data, and end is where the last page ends, used or free.
	used, end int64
	// allocated is how much of the disk the file has, and available how much more it may take.
	allocated, available int64
	// bounded is false if the file system does not say how large it is.
	bounded bool
}

func (e *Engine) measure(tx *bbolt.Tx) (usage, error) {
	var file unix.Stat_t
	if err := unix.Fstat(int(e.file.Fd()), &file); err != nil {
		return usage{}, err
	}
	stats := e.db.Stats()
	space, known := disk.Of(e.file)
	u := usage{
		used:      tx.Size() - int64(stats.FreePageN+stats.PendingPageN)*int64(e.db.Info().PageSize),
		end:       tx.Size(),
		allocated: max(tx.Size(), min(file.Size, file.Blocks*512)), // A write that failed may have left a hole at the end.
		available: 1 << 50,
		bounded:   known,
	}
	if u.bounded {
		u.available = max(0, space.Free-min(space.Total/16, maxSparedBytes))
	}
	return u, nil
}

// quota is how many bytes of pages there is room for, beside their reserve.
func (u usage) quota() int64 {
	room := u.allocated + u.available
	return int64(sort.Search(int(room), func(pages int) bool { return withReserve(int64(pages)) >= room }))
}

// replenish extends the file by what its reserve lacks, as far as the disk allows.
// A failure only leaves the reserve short until the next commit.
func (e *Engine) replenish() {
	var u usage
	err := e.db.View(func(tx *bbolt.Tx) (err error) {
		u, err = e.measure(tx)
		return err
	})
	if wanted := withReserve(u.end); err == nil && u.allocated < wanted && u.available > 0 {
		_ = unix.Fallocate(int(e.file.Fd()), 0, u.allocated, min(wanted+growth-u.allocated, u.available))
	}
}

// Space implements [engine.Engine]. Free is what the disk and the file's free pages have room for, less the reserve.
func (e *Engine) Space(context.Context) (space engine.Space, err error) {
	err = e.db.View(func(tx *bbolt.Tx) error {
		u, err := e.measure(tx)
		if space = (engine.Space{Used: u.used, Free: -1}); u.bounded {
			space.Free = max(0, u.quota()-u.used)
			space.Full = e.shortage.Full(space.Free)
		}
		return err
	})
	return space, err
}
