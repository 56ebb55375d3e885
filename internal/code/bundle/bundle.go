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

// Pack returns the archive. The same files always give the same bytes. A
// bundle over limit is refused before its files are read.
func (l *Listing) Pack(limit int) ([]byte, error) {
	root, files := l.Root, slices.Clone(l.Files)
	for _, extra := range []File{{Path: recordFile, content: l.record()}, {Path: manifestFile, content: l.manifest}} {
		if extra.Size = int64(len(extra.content)); extra.Size > 0 {
			files = append(files, extra)
		}
	}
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

func add(w *zip.Writer, f File) error {
	// Files are not compressed: what is large in a bundle is a model, which would not shrink.
	header := &zip.FileHeader{Name: f.Path, Method: zip.Store}
	header.SetMode(0o644 | f.mode&0o111)
	target, err := w.CreateHeader(header)
	if err != nil {
		return err
	}
	if f.content != nil {
		_, err = target.Write(f.content)
		return err
	}
	source, err := os.Open(f.Origin)
	if err != nil {
		return err
	}
	defer source.Close()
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
