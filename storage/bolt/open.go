package bolt

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"go.etcd.io/bbolt"
	berrors "go.etcd.io/bbolt/errors"

	"github.com/hotpin/hotpin/storage/engine"
)

const (
	// lockWait covers the exit of a storage member that is being replaced.
	lockWait = 2 * time.Second
	// mapped is address space, not memory. To map more, bbolt stops every reader and copies all that is being written.
	mapped = 1 << 30
)

// Open opens the file, or makes it. It writes nothing to one that is there.
func Open(path string) (*Engine, error) {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := create(path); err != nil {
			return nil, fmt.Errorf("make the store %s: %w; mend that, or name another with --store", path, err)
		}
	}
	e := &Engine{path: path, writer: make(chan struct{}, 1)}
	err := guard(e.inspect)
	if err == nil {
		e.db, err = bbolt.Open(path, 0, &bbolt.Options{Timeout: lockWait, InitialMmapSize: mapped, FreelistType: bbolt.FreelistMapType, OpenFile: e.openFile})
	}
	if errors.Is(err, berrors.ErrTimeout) {
		return nil, fmt.Errorf("the store %s is in use by a storage member; stop that one, or give several storage members a redis:// --store", path)
	} else if err != nil {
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
	if err := os.Link(draft, path); err != nil && !errors.Is(err, fs.ErrExist) { // A rename would replace a rival's store.
		return err
	}
	return dir.Sync()
}

// inspect looks the file over, read-only.
func (e *Engine) inspect() error {
	file, err := os.Open(e.path)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Size() == 0 {
		return fmt.Errorf("%w: the file is empty", engine.ErrDamaged)
	}
	db, err := bbolt.Open(e.path, 0, &bbolt.Options{Timeout: lockWait, ReadOnly: true, PreLoadFreelist: true})
	if err != nil {
		return err
	}
	defer db.Close()
	if !isHeader(file, 0) || !isHeader(file, db.Info().PageSize) {
		e.risks = []string{fmt.Sprintf("a header of %s was damaged, so its last change before this start may be lost; check the disk", e)}
	}
	return db.View(func(tx *bbolt.Tx) error {
		if info, err := file.Stat(); err == nil && info.Size() < tx.Size() {
			return fmt.Errorf("%w: the file is cut short, at %d of %d bytes", engine.ErrDamaged, info.Size(), tx.Size())
		}
		return checkPages(tx)
	})
}

// isHeader checks a meta page. Of its two, bbolt passes over a bad one in silence, even if that had the latest commit.
func isHeader(file *os.File, offset int) bool {
	var page struct {
		_      [16]byte
		Fields [56]byte
		Sum    uint64
	}
	err := binary.Read(io.NewSectionReader(file, int64(offset), int64(binary.Size(page))), binary.NativeEndian, &page)
	sum := fnv.New64a()
	sum.Write(page.Fields[:])
	return err == nil && sum.Sum64() == page.Sum
}

func checkPages(tx *bbolt.Tx) (err error) {
	root := tx.Bucket(rootBucket)
	if root == nil {
		return errors.New("it is another program's bbolt file")
	}
	// Check has a goroutine of its own, where a fault would end the process, so each page is visited here first.
	cursor := root.Cursor()
	for key, _ := cursor.First(); key != nil; key, _ = cursor.Next() {
		get(root, key)
	}
	for fault := range tx.Check() {
		err = cmp.Or(err, fmt.Errorf("%w: %.200v", engine.ErrDamaged, fault.Error()))
	}
	return err
}
