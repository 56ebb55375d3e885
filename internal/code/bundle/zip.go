package bundle

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"io/fs"
	"path"
	"path/filepath"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/hotpin/hotpin/internal/base/limit"
	pb "github.com/hotpin/hotpin/messages"
)

// ReadZIP returns the manifest of a ZIP archive's files, and a file system from which to read them.
func ReadZIP(archive []byte) (*pb.Manifest, fs.FS, error) {
	files, err := openZIP(archive)
	if err != nil {
		return nil, nil, err
	}
	m, parents := &pb.Manifest{}, map[string]bool{}
	err = fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if parents[path.Dir(name)] = true; entry.IsDir() {
			m.EmptyFolders = append(m.EmptyFolders, name)
			return nil
		}
		file, err := describe(files, name)
		m.Files = append(m.Files, file)
		return err
	})
	if err != nil {
		return nil, nil, pb.Errorf(pb.ErrInvalid, "the bundle's ZIP archive cannot be read: %v", err)
	}
	m.EmptyFolders = slices.DeleteFunc(m.EmptyFolders, func(folder string) bool { return parents[folder] })
	return m, files, nil
}

func describe(files fs.FS, name string) (*pb.BundleFile, error) {
	file, err := files.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	hash := sha256.New()
	size, err := io.Copy(hash, file)
	if err != nil {
		return nil, &fs.PathError{Op: "read", Path: name, Err: err}
	}
	return &pb.BundleFile{Path: name, Blob: &pb.Blob{Sha256: hex.EncodeToString(hash.Sum(nil)), Size: uint64(size)}, Executable: isExecutable(info)}, nil
}

func isExecutable(info fs.FileInfo) bool { return info.Mode()&0o111 != 0 }

// openZIP checks an archive against the limits. It can trust the declared sizes,
// since the ZIP reader fails a file that is longer than declared.
func openZIP(archive []byte) (fs.FS, error) {
	r, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	if err != nil {
		return nil, pb.Errorf(pb.ErrInvalid, "the bundle is not a ZIP archive: %v", err)
	}
	remaining, files, folders := uint64(limit.UnpackedBytes), 0, map[string]bool{".": true}
	for _, f := range r.File {
		switch {
		case len(f.Name) > limit.PathBytes || !filepath.IsLocal(f.Name):
			return nil, errBadPath(f.Name)
		case f.Mode().Type()&^fs.ModeDir != 0:
			return nil, pb.Errorf(pb.ErrInvalid, "in the bundle, %q is a link or a device; put a copy of the file in its place", f.Name)
		case f.UncompressedSize64 > remaining:
			return nil, pb.Errorf(pb.ErrTooLarge, "the ZIP archive would unpack to over %s; send its files as blobs, as `hotpin deploy` does", humanize.IBytes(limit.UnpackedBytes))
		case !f.Mode().IsDir():
			files++
		}
		remaining -= f.UncompressedSize64
		for folder := path.Dir(f.Name); !folders[folder]; folder = path.Dir(folder) {
			folders[folder] = true
		}
		if max(files, len(folders)) > limit.BundleFiles {
			return nil, errTooMany
		}
	}
	return r, nil
}
