package bolt

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"go.etcd.io/bbolt"
	berrors "go.etcd.io/bbolt/errors"
	"golang.org/x/sys/unix"

	"github.com/hotpin/hotpin/storage/engine"
)

const (
	// lockTimeout covers the exit of a storage member that is being replaced.
	lockTimeout = 2 * time.Second
	// initialMapBytes is how much of the file is mapped at first. It takes address space, not memory. To map more, bbolt stops every reader and copies all that is being written.
	initialMapBytes = 1 << 30
)

// Open opens the file, or makes it. It writes nothing to one that is there.
func Open(path string) (*Engine, error) {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := create(path); err != nil {
			return nil, fmt.Errorf("make the store %s: %w; mend that, or name another with --store", path, err)
		}
	}
	e := &Engine{path: path, writer: make(chan struct{}, 1)}
	err := e.inspect()
	if err == nil {
		e.db, err = bbolt.Open(path, 0, &bbolt.Options{Timeout: lockTimeout, InitialMmapSize: initialMapBytes, FreelistType: bbolt.FreelistMapType, OpenFile: e.openFile})
	}
	switch {
	case errors.Is(err, berrors.ErrTimeout):
		return nil, fmt.Errorf("the store %s is in use by a storage member; stop that one, or give several storage members a redis:// --store", path)
	case errors.Is(err, engine.ErrDamaged):
		return nil, fmt.Errorf("open the store %s: %w; `hotpin backup` saves what can be read of it, then move it away and restore a backup", path, err)
	case err != nil:
		return nil, fmt.Errorf("open the store %s: %w; name another with --store or, if it is damaged, move it away and restore a backup", path, err)
	}
	e.db.AllocSize = 0 // The file is extended ahead of need by replenish.
	return e, nil
}

// openFile opens the file for bbolt, which closes it.
func (e *Engine) openFile(path string, flag int, mode os.FileMode) (_ *os.File, err error) {
	e.file, err = os.OpenFile(path, flag, mode)
	return e.file, err
}

// create makes the file whole or not at all, so that an empty one can only be a store that has lost its contents.
func create(path string) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	draft := fmt.Sprint(path, ".", os.Getpid())
	defer os.Remove(draft)
	db, err := bbolt.Open(draft, 0o600, nil)
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		_, err := tx.CreateBucketIfNotExists(rootBucket)
		return err
	})
	if err := errors.Join(err, db.Close()); err != nil {
		return err
	}
	if err := os.Link(draft, path); err != nil && !errors.Is(err, fs.ErrExist) { // A rename would replace a store that another process has just made.
		return err
	}
	return dir.Sync()
}

// inspect checks the file's structure, and writes nothing.
func (e *Engine) inspect() error {
	return readPages(e.path, func(p *pages) error {
		if p.lostMeta {
			e.risks = []string{fmt.Sprintf("a header of %s was damaged, so its last change before this start may be lost; check the disk", e)}
		}
		return p.check()
	})
}

// readPages maps a file that no storage member has open, for the time that read takes.
func readPages(path string, read func(*pages) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Size() == 0 {
		return fmt.Errorf("%w: the file is empty", engine.ErrDamaged)
	}
	return guard(func() error {
		db, err := bbolt.Open(path, 0, &bbolt.Options{Timeout: lockTimeout, ReadOnly: true}) // It takes the lock, and finds the size of a page.
		if err != nil {
			return err
		}
		defer db.Close()
		info, err := file.Stat()
		if err != nil {
			return err
		}
		data, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
		if err != nil {
			return err
		}
		defer unix.Munmap(data) //nolint:errcheck // It fails only for memory that is not mapped.
		return read(newPages(data, db.Info().PageSize))
	})
}
