package bundle

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/go-git/go-git/v5/plumbing/format/gitignore"

	"github.com/hotpin/hotpin/internal/limit"
	"github.com/hotpin/hotpin/internal/textfile"
	pb "github.com/hotpin/hotpin/messages"
)

// IgnoreFile is beside the function's file, and names what to leave out, in the syntax
// of .gitignore. Hidden files, __pycache__ and virtual environments are left out
// without it, and a line that starts with "!" brings back the first two.
const IgnoreFile = ".hotpinignore"

// Folders that hold one of these are never part of a function: two kinds of
// virtual environment, and a cluster's own state, where the token is.
var foreignMarks = []string{"pyvenv.cfg", "conda-meta", "hotpin.lock"}

type file struct {
	path   string // From the root, with slashes.
	origin string // Where it is read from.
	size   int64
	mode   fs.FileMode
}

type lister struct {
	root, entry string
	ignore      gitignore.Matcher
	files       []file
}

// list returns the bundle's files in a fixed order. Entry is among them whatever the rules say.
func list(root, entry string, alone bool) ([]file, error) {
	rules, err := textfile.Read(filepath.Join(root, IgnoreFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	} else if err != nil && alone {
		rules = []byte("*")
	}
	var patterns []gitignore.Pattern
	for line := range strings.FieldsFuncSeq(".*\n__pycache__\n"+string(rules), func(r rune) bool { return r == '\n' || r == '\r' }) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "#") {
			patterns = append(patterns, gitignore.ParsePattern(strings.TrimPrefix(line, "./"), nil))
		}
	}
	top, err := os.Stat(root)
	if err != nil {
		return nil, unreadable(err)
	}
	l := &lister{root: root, entry: entry, ignore: gitignore.NewMatcher(patterns)}
	err = l.walk(".", []fs.FileInfo{top})
	return l.files, err
}

// walk follows symbolic links, since a model is often a link into a download
// cache, and uses the folders above to stop at a loop.
func (l *lister) walk(dir string, above []fs.FileInfo) error {
	entries, err := os.ReadDir(filepath.Join(l.root, dir))
	if err != nil {
		return unreadable(err)
	}
	if dir != "." && slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return slices.Contains(foreignMarks, e.Name()) }) {
		return nil
	}
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		info, err := os.Stat(filepath.Join(l.root, name))
		switch {
		case name != l.entry && l.ignore.Match(strings.Split(name, "/"), err == nil && info.IsDir()):
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ELOOP): // A broken link, which nothing can be reading.
		case err != nil:
			return unreadable(err)
		case !utf8.ValidString(name):
			return unreadable(fmt.Errorf("the name %q is not UTF-8", name))
		case info.Mode().IsRegular():
			if l.files = append(l.files, file{name, filepath.Join(l.root, name), info.Size(), info.Mode()}); len(l.files) > limit.BundleFiles {
				return pb.Errorf(pb.ErrTooLarge, "%s holds over %d files (the count passed that in %s); name what the function does not need in %s, or move it to a folder of its own",
					l.root, limit.BundleFiles, dir, IgnoreFile)
			}
		case info.IsDir() && !slices.ContainsFunc(above, func(a fs.FileInfo) bool { return os.SameFile(a, info) }):
			if err := l.walk(name, append(above, info)); err != nil {
				return err
			}
		}
	}
	return nil
}

func unreadable(err error) error {
	return fmt.Errorf("bundle the function's folder: %w; if the function does not need it, name it in %s", err, IgnoreFile)
}

// Paths returns where the files that [Source.Pack] would take from the entry's folder are.
func (s *Source) Paths() (paths []string, err error) {
	files, err := list(filepath.Dir(s.Entry), filepath.Base(s.Entry), s.Alone)
	for _, f := range files {
		paths = append(paths, f.origin)
	}
	return paths, err
}
