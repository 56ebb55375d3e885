package filecache

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/hotpin/hotpin/internal/code/bundle"
	pb "github.com/hotpin/hotpin/messages"
)

// TimeResolution is the coarsest step in which a file system keeps modification times.
const TimeResolution = 2 * time.Second

// storedName matches the name of a whole file, which is its SHA-256. A large file is synced before it gets its name, which also
// records its modification time, so it is trusted for as long as it has that time. A small file is read again after a restart.
var storedName = regexp.MustCompile(`^([0-9a-f]{64})(?:\.(\d+))?$`)

// storedFile describes a file in the cache's folder.
type storedFile struct {
	name          string
	device, inode uint64
	size          int64
	// verified is the modification time at which the file had the right bytes, in Unix nanoseconds. It is zero if none is known.
	verified int64
}

func describe(info fs.FileInfo, verified time.Time) storedFile {
	stat := info.Sys().(*syscall.Stat_t)
	return storedFile{info.Name(), stat.Dev, stat.Ino, info.Size(), verified.UnixNano()}
}

// matches reports whether a file is this one, and has not been written since it was verified.
func (s storedFile) matches(info fs.FileInfo) bool {
	other := describe(info, info.ModTime())
	other.name = s.name
	return s.verified != 0 && s == other
}

// foundFile is a file that an earlier cache has left.
type foundFile struct {
	storedFile
	sha256 string
	readAt int64
}

// readFolder returns a folder's whole files, the least recently read first, and removes the others.
func readFolder(dir string) (found []foundFile, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		name := storedName.FindStringSubmatch(entry.Name())
		if info, err := entry.Info(); err != nil || name == nil || !info.Mode().IsRegular() {
			_ = os.RemoveAll(filepath.Join(dir, entry.Name()))
		} else {
			verified, _ := strconv.ParseInt(name[2], 10, 64)
			found = append(found, foundFile{describe(info, time.Unix(0, verified)), name[1], info.Sys().(*syscall.Stat_t).Atim.Nano()})
		}
	}
	slices.SortFunc(found, func(a, b foundFile) int { return cmp.Compare(a.readAt, b.readAt) })
	return found, err
}

// HasHash reports whether a file can be read, and has a SHA-256.
func HasHash(path, want string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return err == nil && hex.EncodeToString(hash.Sum(nil)) == want
}

// download is a file that is being written. It gets its name only once it is whole and right, so a kill leaves no wrong file.
type download struct {
	blob    *pb.Blob
	file    *os.File
	hash    hash.Hash
	written int64
}

func newDownload(dir string, blob *pb.Blob) (*download, error) {
	file, err := os.CreateTemp(dir, "*.partial")
	if errors.Is(err, fs.ErrNotExist) && os.MkdirAll(dir, 0o700) == nil { // A user may empty a cache at any time.
		file, err = os.CreateTemp(dir, "*.partial")
	}
	if err != nil {
		return nil, err
	}
	return &download{blob: blob, file: file, hash: sha256.New()}, nil
}

func (d *download) Write(data []byte) (int, error) {
	n, err := d.file.Write(data)
	d.hash.Write(data[:n])
	d.written += int64(n)
	return n, err
}

// finish gives the file its name, or else removes it.
func (d *download) finish() (storedFile, error) {
	defer d.remove()
	if hex.EncodeToString(d.hash.Sum(nil)) != d.blob.Sha256 {
		return storedFile{}, errDamaged
	}
	isLarge := d.written >= bundle.LargeFileSize
	if isLarge { // A time in the past is changed by any write, however soon it comes.
		if err := errors.Join(os.Chtimes(d.file.Name(), time.Time{}, time.Now().Add(-TimeResolution)), d.file.Sync()); err != nil {
			return storedFile{}, err
		}
	}
	info, err := d.file.Stat()
	if err = errors.Join(err, d.file.Close()); err != nil {
		return storedFile{}, err
	}
	stored := describe(info, info.ModTime())
	if stored.name = d.blob.Sha256; isLarge {
		stored.name = fmt.Sprint(d.blob.Sha256, ".", stored.verified)
	}
	return stored, os.Rename(d.file.Name(), filepath.Join(filepath.Dir(d.file.Name()), stored.name))
}

func (d *download) remove() {
	_ = d.file.Close()
	_ = os.Remove(d.file.Name())
}
