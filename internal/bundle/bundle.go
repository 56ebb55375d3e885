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

// Pack archives the folder that holds the file entry, less what [IgnoreFile]
// describes. The same files always give the same bytes. A folder over limit is
// refused before any file in it is read.
func Pack(entry string, limit int) ([]byte, error) {
	root := filepath.Dir(entry)
	files, err := list(root, filepath.Base(entry))
	if err != nil {
		return nil, err
	}
	size := archiveSize(files)
	if size > int64(limit) {
		return nil, tooLarge(root, files, size, limit)
	}
	archive := bytes.NewBuffer(make([]byte, 0, size))
	w := zip.NewWriter(archive)
	for _, f := range files {
		if err := add(w, root, f); err != nil {
			return nil, unreadable(err)
		}
	}
	if err := w.Close(); err != nil {
		return nil, fmt.Errorf("bundle %s: %w", root, err)
	}
	return archive.Bytes(), nil
}

func add(w *zip.Writer, root string, f file) error {
	source, err := os.Open(filepath.Join(root, f.path))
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

// Unpack writes an archive's files into dir, which must be empty or absent.
func Unpack(archive []byte, dir string) error {
	r, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	if err == nil {
		err = os.CopyFS(dir, r)
	}
	if err != nil {
		return fmt.Errorf("unpack the bundle: %w", err)
	}
	return nil
}
