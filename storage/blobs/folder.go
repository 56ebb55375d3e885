package blobs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/hotpin/hotpin/internal/base/disk"
	"github.com/hotpin/hotpin/storage/engine"
)

const (
	// maxSparedBytes is how much of its disk a folder leaves to the embedded store, to logs and to bundles.
	maxSparedBytes = 128 << 20
	// blockSize is what a file's size is usually rounded up to.
	blockSize = 4 << 10
)

// errOverCapacity marks the refusal of an object that could never fit, which does not show that its backend is short of room.
var errOverCapacity = errors.New("nor on the whole disk")

// Folder is a [Backend] that has a file for each object. It is made when it is first written to.
type Folder string

func (f Folder) String() string { return string(f) }

func (f Folder) path(name string) string { return filepath.Join(string(f), name) }

// Write implements [Backend].
func (f Folder) Write(_ context.Context, name string, size int64, fill func(io.Writer) error) error {
	err := f.write(name, size, fill)
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return fmt.Errorf("%w (%w)", engine.ErrFull, err)
	}
	return err
}

func (f Folder) write(name string, size int64, fill func(io.Writer) error) error {
	if err := makeFolder(string(f)); err != nil {
		return err
	}
	if err := f.checkRoom(size); err != nil {
		return err
	}
	file, err := os.OpenFile(f.path(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o400)
	if err != nil {
		return err
	}
	defer file.Close()
	// With its room taken first, an upload fails at once or not at all. Some file systems cannot do that.
	if err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size); errors.Is(err, unix.ENOSPC) {
		return err
	}
	if err := fill(file); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	return syncFolder(string(f))
}

// checkRoom refuses an object that does not fit, if the file system says how much room it has.
func (f Folder) checkRoom(size int64) error {
	space, known := disk.At(string(f))
	if !known {
		return nil
	}
	switch free := space.Free - min(space.Total/8, maxSparedBytes); {
	case size > space.Total:
		return fmt.Errorf("%w, %w", errNoRoom(size, free), errOverCapacity)
	case size > free:
		return errNoRoom(size, free)
	}
	return nil
}

// SharesDiskWith reports whether the folder is on the file system that has a path. It is false if either does not exist.
func (f Folder) SharesDiskWith(path string) bool {
	var ours, theirs unix.Stat_t
	return unix.Stat(string(f), &ours) == nil && unix.Stat(path, &theirs) == nil && ours.Dev == theirs.Dev
}

// makeFolder makes a folder and its parents, so that they outlast a loss of power.
func makeFolder(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeFolder(filepath.Dir(path)); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncFolder(filepath.Dir(path))
}

func syncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	defer folder.Close()
	return folder.Sync()
}

// ReadAt implements [Backend].
func (f Folder) ReadAt(_ context.Context, name string, buffer []byte, offset int64) error {
	file, err := f.open(name, offset+int64(len(buffer)))
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.ReadAt(buffer, offset)
	return err
}

// open returns an object's file. One that is shorter than size counts as missing, since a reader that mapped it would crash.
func (f Folder) open(name string, size int64) (*os.File, error) {
	file, err := os.Open(f.path(name))
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && info.Size() < size {
		err = fs.ErrNotExist
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Remove implements [Backend].
func (f Folder) Remove(_ context.Context, name string) error {
	if err := os.Remove(f.path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
