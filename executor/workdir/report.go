package workdir

import (
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// maxNamed is how many of one folder's new files, and how many of its changed files, are reported by name.
const maxNamed = 20

// reported has the paths in one folder that the function's log already mentions.
type reported struct {
	created, changed map[string]bool
}

// inspect finds out whether the function has changed the bundle's files, and reports the
// writes that it has not reported before. If touched is not nil, it looks only at those paths.
func (f *folder) inspect(touched map[string]bool) {
	own, created := maps.Keys(f.tree.manifest.Files), f.tree.created()
	if touched != nil {
		own, created = maps.Keys(touched), f.createdAmong(touched)
	}
	var changed []string
	for name := range own {
		if _, inBundle := f.tree.manifest.Files[name]; inBundle && !f.tree.isUnchanged(name) {
			changed, f.bundleChanged = append(changed, name), true
		}
	}
	if names := f.listNew(slices.Values(changed), f.reported.changed); names != "" {
		f.version.Report(fmt.Sprintf("changed or removed %s of its bundle in %s on %s. The changes are kept there for as long as that node has its disk. Later replicas get a fresh folder",
			names, f.tree.dir, f.node))
	}
	if names := f.listNew(created, f.reported.created); names != "" {
		f.version.Report(fmt.Sprintf("wrote %s in %s on %s. Such files are kept there for as long as that node has its disk", names, f.tree.dir, f.node))
	}
}

func (f *folder) createdAmong(names map[string]bool) iter.Seq[string] {
	return func(yield func(string) bool) {
		for name := range names {
			if _, err := os.Lstat(f.tree.path(name)); err == nil && f.tree.isCreated(name) && !yield(name) {
				return
			}
		}
	}
}

// listNew returns a list of the names that are not in known, and adds them to it.
// When known overflows, the list ends by saying so, and every later list is empty.
func (f *folder) listNew(names iter.Seq[string], known map[string]bool) string {
	if len(known) > maxNamed {
		return ""
	}
	var list []string
	for name := range names {
		if known[name] {
			continue
		}
		if known[name] = true; len(known) > maxNamed {
			list = append(list, "more files (which will not be listed)")
			break
		}
		list = append(list, f.describe(name))
	}
	slices.Sort(list) // The quoted names come first.
	return strings.Join(list, ", ")
}

// describe quotes a path. For a folder, it also names a file inside.
func (f *folder) describe(name string) string {
	if !f.tree.isDir(name) {
		return strconv.Quote(name)
	}
	description := strconv.Quote(name + "/")
	_ = filepath.WalkDir(f.tree.path(name), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			description += fmt.Sprintf(" (with %q)", strings.TrimPrefix(path, f.tree.dir+"/"))
			return fs.SkipAll
		}
		return nil
	})
	return description
}
