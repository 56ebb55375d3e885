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

// mostNamed is how many of one folder's new files are reported by name, and how many changed ones.
const mostNamed = 20

// reported is what a function's log has been told of one folder.
type reported struct {
	created, changed map[string]bool
}

// inspect finds out whether the function has changed the bundle's files, and reports the writes that are news.
// If touched is not nil, it looks only at those paths.
func (f *folder) inspect(touched map[string]bool) {
	candidates := maps.Keys(touched)
	if touched == nil {
		candidates = maps.Keys(f.Files)
	}
	changed := func(yield func(string) bool) {
		for name := range candidates {
			if _, isOwn := f.Files[name]; isOwn && !f.isUnchanged(name) {
				if f.spoiled = true; !yield(name) {
					return
				}
			}
		}
	}
	if names := f.news(changed, f.reported.changed); names != "" {
		f.version.Report(fmt.Sprintf("changed or removed %s of its bundle in %s on %s. hotpin leaves those changes there, and gives later replicas a fresh folder",
			names, f.dir, f.node))
	}

	created := f.created()
	if touched != nil {
		created = func(yield func(string) bool) {
			for name := range touched {
				if _, err := os.Lstat(f.path(name)); err == nil && f.isCreated(name) && !yield(name) {
					return
				}
			}
		}
	}
	if len(f.reported.created) > mostNamed {
		return
	}
	if names := f.news(created, f.reported.created); names != "" {
		f.version.Report(fmt.Sprintf("wrote %s in %s on %s. hotpin never removes them, but they last only as long as that node's disk, which a container or a rented machine takes with it",
			names, f.dir, f.node))
	}
}

// news returns a list of the names that are not in known, and adds them to it. Once known is full, it says so once.
func (f *folder) news(names iter.Seq[string], known map[string]bool) string {
	var fresh []string
	for name := range names {
		if len(known) > mostNamed {
			break
		}
		if !known[name] {
			known[name] = true
			fresh = append(fresh, f.describe(name))
		}
	}
	if len(fresh) > 0 && len(known) > mostNamed {
		fresh[len(fresh)-1] = "more files, which will not be listed,"
	}
	slices.Sort(fresh) // The quoted names come first.
	return strings.Join(fresh, ", ")
}

// describe quotes a path. For a folder, it also names a file inside.
func (f *folder) describe(name string) string {
	if !f.isDir(name) {
		return strconv.Quote(name)
	}
	description := strconv.Quote(name + "/")
	_ = filepath.WalkDir(f.path(name), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return nil
		}
		description += fmt.Sprintf(" (such as %q)", strings.TrimPrefix(path, f.dir+"/"))
		return fs.SkipAll
	})
	return description
}
