// Package bundle says which files go with a function. It lists those of a folder or a ZIP archive,
// and encodes and checks the manifest that names each by the hash of its content.
package bundle

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/hotpin/hotpin/internal/base/limit"
	pb "github.com/hotpin/hotpin/messages"
)

// Digest returns the SHA-256 of some data, in hexadecimal.
func Digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// Contents returns the listed files, and those that hotpin generates for the worker.
func (l *Listing) Contents() []File {
	files := slices.Clone(l.Files)
	for _, extra := range []File{{Path: recordFile, Content: l.record()}, {Path: projectFile, Content: l.project}} {
		if extra.Size = int64(len(extra.Content)); extra.Size > 0 {
			files = append(files, extra)
		}
	}
	return files
}

// Size returns the total size of the listed files.
func (l *Listing) Size() (size int64) {
	for _, f := range l.Files {
		size += f.Size
	}
	return size
}

// BySize returns the listed files, the biggest first.
func (l *Listing) BySize() []File {
	return slices.SortedStableFunc(slices.Values(l.Files), func(a, b File) int { return cmp.Compare(b.Size, a.Size) })
}

// CheckSize refuses a bundle that is over the limit, or that looks like a home folder which is being deployed by mistake.
func (l *Listing) CheckSize() error {
	switch size := l.Size(); {
	case size > limit.BundleBytes:
		return l.tooLarge(humanize.IBytes(limit.BundleBytes))
	case size > limit.HomeBundleBytes && l.takesWholeRoot && holdsHome(l.Root) && !exists(filepath.Join(l.Root, IgnoreFile)):
		return l.tooLarge(fmt.Sprintf("%s for a home folder that has no %s", humanize.IBytes(limit.HomeBundleBytes), IgnoreFile))
	}
	return nil
}

// holdsHome reports whether a folder is the user's home, or is above it.
func holdsHome(dir string) bool {
	home, _ := os.UserHomeDir()
	home, homeErr := filepath.EvalSymlinks(home)
	dir, dirErr := filepath.EvalSymlinks(dir)
	return homeErr == nil && dirErr == nil && strings.HasPrefix(home+"/", strings.TrimSuffix(dir, "/")+"/")
}

func (l *Listing) tooLarge(limit string) error {
	const named = 5
	var biggest strings.Builder
	for _, f := range l.BySize()[:min(named, len(l.Files))] {
		fmt.Fprintf(&biggest, "  %10s  %s\n", humanize.IBytes(uint64(f.Size)), f.Path)
	}
	return pb.Errorf(pb.ErrTooLarge, "the bundle of %s would be %s, over the limit of %s. Its biggest files are:\n%s"+
		"Move the function to a folder of its own, or name what it does not need in %s.",
		l.Root, humanize.IBytes(uint64(l.Size())), limit, &biggest, filepath.Join(l.Root, IgnoreFile))
}
