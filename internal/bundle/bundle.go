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
	"io/fs"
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
	// Root is a folder. It goes in the bundle, less what the ignore files and hotpin's own rules leave out.
	Root string
	// Entry is the function's file, from Root and with slashes. No rule leaves it out.
	Entry string
	// Alone leaves out all but Entry, unless Root has an IgnoreFile.
	Alone    bool
	packages []File
}

// List says what the bundle holds and what it leaves out.
func (s *Source) List() (*Listing, error) {
	if s.Alone && !exists(filepath.Join(s.Root, IgnoreFile)) {
		origin := filepath.Join(s.Root, s.Entry)
		info, err := os.Stat(origin)
		if err != nil {
			return nil, unreadable(err)
		}
		return &Listing{Root: s.Root, Files: []File{{s.Entry, origin, info.Size(), info.Mode()}}}, nil
	}
	listing, err := list(s.Root, s.Entry)
	if err != nil {
		return nil, err
	}
	listing.Files = append(listing.Files, s.packages...)
	return listing, nil
}

// Require returns a line of a requirements file as an executor should read it. If it
// is the path of a package, absolute or from the entry's folder, the bundle gets that file.
func (s *Source) Require(line string) string {
	origin := strings.TrimSpace(line)
	if !filepath.IsAbs(origin) {
		origin = filepath.Join(s.Root, filepath.Dir(s.Entry), origin)
	}
	info, err := os.Stat(origin)
	if err != nil || !info.Mode().IsRegular() || !slices.Contains([]string{".whl", ".gz", ".zip"}, filepath.Ext(origin)) {
		return line
	}
	f := File{Path: packagesFolder + "/" + info.Name(), Origin: origin, Size: info.Size()}
	if !slices.ContainsFunc(s.packages, func(other File) bool { return other.Path == f.Path }) {
		s.packages = append(s.packages, f)
	}
	return "./" + f.Path
}

// Pack returns the archive. The same files always give the same bytes. A
// bundle over limit is refused before its files are read.
func (l *Listing) Pack(limit int) ([]byte, error) {
	root, files, record := l.Root, slices.Clone(l.Files), l.record()
	size := archiveSize(append(files, File{Path: recordFile, Size: int64(len(record))}))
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
	if record != nil {
		if err := write(w, recordFile, 0, bytes.NewReader(record)); err != nil {
			return nil, fmt.Errorf("bundle %s: %w", root, err)
		}
	}
	if err := w.Close(); err != nil {
		return nil, fmt.Errorf("bundle %s: %w", root, err)
	}
	return archive.Bytes(), nil
}

func add(w *zip.Writer, f File) error {
	source, err := os.Open(f.Origin)
	if err != nil {
		return err
	}
	defer source.Close()
	return write(w, f.Path, f.mode, source)
}

func write(w *zip.Writer, path string, mode fs.FileMode, source io.Reader) error {
	// Stored and not compressed: what is large in a bundle is a model, which would not shrink.
	header := &zip.FileHeader{Name: path, Method: zip.Store}
	header.SetMode(0o644 | mode&0o111)
	target, err := w.CreateHeader(header)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return err
}

// archiveSize is an upper bound: each file costs its name twice and three fixed records.
func archiveSize(files []File) int64 {
	const records = 128
	size := int64(records)
	for _, f := range files {
		size += f.Size + 2*int64(len(f.Path)) + records
	}
	return size
}

func tooLarge(root string, files []File, size int64, limit int) error {
	const named = 5
	slices.SortStableFunc(files, func(a, b File) int { return cmp.Compare(b.Size, a.Size) })
	var biggest strings.Builder
	for _, f := range files[:min(named, len(files))] {
		fmt.Fprintf(&biggest, "  %10s  %s\n", humanize.IBytes(uint64(f.Size)), f.Path)
	}
	return pb.Errorf(pb.ErrTooLarge, "the bundle of %s would be %s, over the limit of %s. Its biggest files are:\n%s"+
		"Name what the function does not need in %s, move the function to a folder of its own, or start the cluster with a higher --max-payload.",
		root, humanize.IBytes(uint64(size)), humanize.IBytes(uint64(limit)), &biggest, filepath.Join(root, IgnoreFile))
}
