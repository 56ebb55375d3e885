package bundle

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/dustin/go-humanize"

	"github.com/hotpin/hotpin/internal/base/limit"
	pb "github.com/hotpin/hotpin/messages"
)

// Check returns an error for an archive that [Unpack] would refuse. It reads only the list of files.
func Check(archive []byte) error {
	_, err := open(archive)
	return err
}

// Unpack writes an archive's files into dir, which must be empty or absent.
func Unpack(archive []byte, dir string) error {
	files, err := open(archive)
	if err == nil {
		err = os.CopyFS(dir, files)
	}
	if err != nil {
		return fmt.Errorf("unpack the bundle: %w", err)
	}
	return nil
}

// open checks an archive against the limits. It can trust the declared sizes,
// since the ZIP reader fails a file that is longer than declared.
func open(archive []byte) (fs.FS, error) {
	r, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	if err != nil {
		return nil, pb.Errorf(pb.ErrInvalid, "the bundle is not a ZIP archive: %v", err)
	}
	remaining, files, folders := uint64(limit.UnpackedBytes), 0, map[string]bool{".": true}
	for _, f := range r.File {
		switch {
		case len(f.Name) > limit.PathBytes || !filepath.IsLocal(f.Name):
			return nil, pb.Errorf(pb.ErrInvalid, "the bundle holds %.200q; a path must stay inside its folder, and have at most %d bytes", f.Name, limit.PathBytes)
		case f.Mode().Type()&^fs.ModeDir != 0:
			return nil, pb.Errorf(pb.ErrInvalid, "in the bundle, %q is a link or a device; put a copy of the file in its place", f.Name)
		case f.UncompressedSize64 > remaining:
			return nil, pb.Errorf(pb.ErrTooLarge, "the bundle would unpack to over %s; have the function fetch its data as it loads", humanize.IBytes(limit.UnpackedBytes))
		case !f.Mode().IsDir():
			files++
		}
		remaining -= f.UncompressedSize64
		for folder := path.Dir(f.Name); !folders[folder]; folder = path.Dir(folder) {
			folders[folder] = true
		}
		if max(files, len(folders)) > limit.BundleFiles {
			return nil, pb.Errorf(pb.ErrTooLarge, "the bundle has over %d files or folders; leave out what the function does not need", limit.BundleFiles)
		}
	}
	return r, nil
}
