package workdir

import (
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// Bundle is an unpacked bundle, from which working folders are copied. No replica runs in it.
type Bundle struct {
	Dir    string
	digest string
	size   int64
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

// content identifies a file's bytes.
type content struct {
	Size     int64
	Checksum uint32
}

// Index reads a bundle that has just been unpacked in dir.
func Index(digest, dir string) (*Bundle, error) {
	b := &Bundle{Dir: dir, digest: digest, modified: time.Now().Add(-timeResolution), manifest: manifest{Files: map[string]content{}}}
	return b, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.IsDir():
			b.manifest.Dirs = append(b.manifest.Dirs, name)
		default:
			b.manifest.Files[name], err = readContent(filepath.Join(dir, name))
			b.size += b.manifest.Files[name].Size
		}
		return err
	})
}

func readContent(path string) (content, error) {
	file, err := os.Open(path)
	if err != nil {
		return content{}, err
	}
	defer file.Close()
	hash := crc32.NewIEEE()
	size, err := io.Copy(hash, file)
	return content{size, hash.Sum32()}, err
}

// copyFile writes a copy of one of the bundle's files. The two share their blocks on a file system that can do that.
func (b *Bundle) copyFile(name, to string) error {
	source, err := os.Open(filepath.Join(b.Dir, name))
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode())
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close(), os.Chtimes(to, time.Time{}, b.modified))
}
