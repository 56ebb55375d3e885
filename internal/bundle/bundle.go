// Package bundle turns a function's folder into one content-addressed archive, and back.
package bundle

import (
	"archive/zip"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	pb "github.com/hotpin/hotpin/messages"
)

// Digest is a bundle's name: its SHA-256, in hexadecimal.
func Digest(archive []byte) string {
	sum := sha256.Sum256(archive)
	return hex.EncodeToString(sum[:])
}

// packagesFolder holds the local packages that requirements name.
const packagesFolder = ".hotpin-packages"

// Source is what goes in a bundle.
type Source struct {
	// Entry is a file. Its folder goes with it, less what [IgnoreFile] describes.
	Entry string
	// Alone leaves the rest of the folder out, unless it has an IgnoreFile.
	Alone    bool
	packages []file
}

// Require returns a line of a requirements file as an executor should read it. If it
// is the path of a package, absolute or from the entry's folder, the bundle gets that file.
func (s *Source) Require(line string) string {
	origin := strings.TrimSpace(line)
	if !filepath.IsAbs(origin) {
		origin = filepath.Join(filepath.Dir(s.Entry), origin)
	}
	info, err := os.Stat(origin)
	if err != nil || !info.Mode().IsRegular() || !slices.Contains([]string{".whl", ".gz", ".zip"}, filepath.Ext(origin)) {
		return line
	}
	f := file{path: packagesFolder + "/" + info.Name(), origin: origin, size: info.Size()}
	if !slices.ContainsFunc(s.packages, func(other file) bool { return other.path == f.path }) {
		s.packages = append(s.packages, f)
	}
	return "./" + f.path
}

// Pack returns the archive. The same files always give the same bytes. A
// bundle over limit is refused before any file in it is read.
func (s *Source) Pack(limit int) ([]byte, error) {
	root := filepath.Dir(s.Entry)
	files, err := list(root, filepath.Base(s.Entry), s.Alone)
	if err != nil {
		return nil, err
	}
	files = append(files, s.packages...)
	size := archiveSize(files)
	if size > int64(limit) {
		return nil, tooLarge(root, files, size, limit)
	}
	archive := bytes.NewBuffer(make([]byte, 0, size))
	w := zip.NewWriter(archive)
	for _, f := range files {
		if err := add(w, f); err != nil {
			return nil, unreadable(err)
		}
	}
	if err := w.Close(); err != nil {
		return nil, fmt.Errorf("bundle %s: %w", root, err)
	}
	return archive.Bytes(), nil
}

func add(w *zip.Writer, f file) error {
	source, err := os.Open(f.origin)
	if err != nil {
		return err
	}
	defer source.Close()
	// Stored and not compressed: what is large in a bundle is a model, which would not shrink.
	header := &zip.FileHeader{Name: f.path, Method: zip.Store}
	header.SetMode(0o644 | f.mode&0o111)
	target, err := w.CreateHeader(header)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return err
}

// archiveSize is an upper bound: each file costs its name twice and three fixed records.
func archiveSize(files []file) int64 {
	const records = 128
	size := int64(records)
	for _, f := range files {
		size += f.size + 2*int64(len(f.path)) + records
	}
	return size
}

func tooLarge(root string, files []file, size int64, limit int) error {
	const named = 5
	slices.SortStableFunc(files, func(a, b file) int { return cmp.Compare(b.size, a.size) })
	var biggest strings.Builder
	for _, f := range files[:min(named, len(files))] {
		fmt.Fprintf(&biggest, "  %10s  %s\n", humanize.IBytes(uint64(f.size)), f.path)
	}
	return pb.Errorf(pb.ErrTooLarge, "the bundle of %s would be %s, over the limit of %s. Its biggest files are:\n%s"+
		"Name what the function does not need in %s, move the function to a folder of its own, or start the cluster with a higher --max-payload.",
		root, humanize.IBytes(uint64(size)), humanize.IBytes(uint64(limit)), &biggest, filepath.Join(root, IgnoreFile))
}
