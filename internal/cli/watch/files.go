// Package watch notices what is new: a change to the files of a deploy, a function's next lines, the next events.
//
// It finds out by looking again. For files, that is what sees through an editor's save by renaming, a symbolic
// link, a folder that is replaced, and a network or container mount, none of which inotify reports alike.
package watch

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/code/bundle"
)

const (
	// Interval is the usual time between looks.
	Interval = 250 * time.Millisecond
	// restsPerLook keeps the listing of a huge folder to a small share of a CPU.
	restsPerLook = 10
)

// Sleep waits, and reports whether ctx is still alive.
func Sleep(ctx context.Context, length time.Duration) bool {
	select {
	case <-time.After(length):
		return true
	case <-ctx.Done():
		return false
	}
}

// Files remembers how files were when they were added. Add each before reading it, and no change is missed.
// A nil one remembers nothing.
type Files struct {
	paths   []string
	bundles []bundle.Source
	added   stamps
}

// stamps are by path, and a file that is not there has none.
type stamps map[string]os.FileInfo

// Add watches one file, which need not exist.
func (f *Files) Add(path string) {
	if f != nil {
		f.paths = append(f.paths, path)
		f.remember(stamp(path))
	}
}

// AddBundle watches what a bundle holds, and whatever comes to be in it.
func (f *Files) AddBundle(source bundle.Source) {
	if f != nil && !slices.ContainsFunc(f.bundles, func(other bundle.Source) bool { return reflect.DeepEqual(other, source) }) {
		f.bundles = append(f.bundles, source)
		f.remember(stampBundle(source))
	}
}

func (f *Files) remember(now stamps) {
	maps.Copy(now, f.added) // A file that is added twice was first read as it was at first.
	f.added = now
}

// AwaitChange returns the path of a file that has changed, once all have been still for a moment, or "" when ctx ends.
func (f *Files) AwaitChange(ctx context.Context) string {
	for last, rest := f.added, Interval; Sleep(ctx, rest); {
		start, now := time.Now(), stamp(f.paths...)
		for _, source := range f.bundles {
			maps.Copy(now, stampBundle(source))
		}
		if changed := now.difference(f.added); changed != "" && now.difference(last) == "" {
			return changed
		}
		last, rest = now, max(Interval, restsPerLook*time.Since(start))
	}
	return ""
}

func stampBundle(source bundle.Source) stamps {
	listing, err := source.List()
	if err != nil {
		return stamp(filepath.Join(source.Root, source.Entries[0])) // A deploy says what cannot be listed, and mending that changes the list.
	}
	var paths []string
	for _, file := range listing.Files {
		paths = append(paths, file.Origin)
	}
	return stamp(paths...)
}

func stamp(paths ...string) stamps {
	s := stamps{}
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			s[path] = info
		}
	}
	return s
}

// difference returns the first path that is not the same in both, or "".
func (s stamps) difference(other stamps) string {
	for _, path := range slices.Concat(slices.Sorted(maps.Keys(s)), slices.Sorted(maps.Keys(other))) {
		a, b := s[path], other[path]
		if !os.SameFile(a, b) || a.Size() != b.Size() || a.Mode() != b.Mode() || !a.ModTime().Equal(b.ModTime()) {
			return path
		}
	}
	return ""
}
