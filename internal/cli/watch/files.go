// Package watch notices what is new: a change to the files of a deploy, a function's next lines, the next events.
//
// It polls. For files, polling handles an editor that saves by renaming, a symbolic link, a folder that
// is replaced, and a network or container mount. inotify reports each of those differently, or not at all.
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
	// Interval is the usual time between polls.
	Interval = 250 * time.Millisecond
	// sleepFactor is how many times longer than a poll the sleep after it is, at least. It limits the CPU that a huge folder costs.
	sleepFactor = 10
)

// Sleep waits for length or until ctx ends. It returns false if ctx ended.
func Sleep(ctx context.Context, length time.Duration) bool {
	select {
	case <-time.After(length):
		return true
	case <-ctx.Done():
		return false
	}
}

// Files remembers how files were when they were added. Add each before reading it, and no change is missed.
// A nil *Files remembers nothing.
type Files struct {
	paths   []string
	bundles []bundle.Source
	added   snapshot
}

// snapshot has the metadata of files by path. A missing file has no entry.
type snapshot map[string]os.FileInfo

// Add watches one file, which need not exist.
func (f *Files) Add(path string) {
	if f != nil {
		f.paths = append(f.paths, path)
		f.remember(statFiles(path))
	}
}

// AddBundle watches what a bundle holds, and any file that is added to it later.
func (f *Files) AddBundle(source bundle.Source) {
	if f != nil && !slices.ContainsFunc(f.bundles, func(other bundle.Source) bool { return reflect.DeepEqual(other, source) }) {
		f.bundles = append(f.bundles, source)
		f.remember(statBundle(source))
	}
}

func (f *Files) remember(now snapshot) {
	maps.Copy(now, f.added) // For a file that is added twice, keep the earlier metadata.
	f.added = now
}

// AwaitChange returns the path of a file that has changed, once no file has changed for one poll. It returns "" when ctx ends.
func (f *Files) AwaitChange(ctx context.Context) string {
	for last, pause := f.added, Interval; Sleep(ctx, pause); {
		start, now := time.Now(), statFiles(f.paths...)
		for _, source := range f.bundles {
			maps.Copy(now, statBundle(source))
		}
		if changed := now.difference(f.added); changed != "" && now.difference(last) == "" {
			return changed
		}
		last, pause = now, max(Interval, sleepFactor*time.Since(start))
	}
	return ""
}

func statBundle(source bundle.Source) snapshot {
	listing, err := source.List()
	if err != nil {
		return statFiles(filepath.Join(source.Root, source.Entries[0])) // The deploy reports this error. Once it is fixed, the snapshot differs.
	}
	var paths []string
	for _, file := range listing.Files {
		paths = append(paths, file.Origin)
	}
	return statFiles(paths...)
}

func statFiles(paths ...string) snapshot {
	s := snapshot{}
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			s[path] = info
		}
	}
	return s
}

// difference returns the first path that differs between two snapshots, or "".
func (s snapshot) difference(other snapshot) string {
	for _, path := range slices.Concat(slices.Sorted(maps.Keys(s)), slices.Sorted(maps.Keys(other))) {
		a, b := s[path], other[path]
		if !os.SameFile(a, b) || a.Size() != b.Size() || a.Mode() != b.Mode() || !a.ModTime().Equal(b.ModTime()) {
			return path
		}
	}
	return ""
}
