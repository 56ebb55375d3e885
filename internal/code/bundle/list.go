package bundle

import (
	"cmp"
	"encoding/json"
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

	"github.com/hotpin/hotpin/internal/base/limit"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	pycache = "__pycache__"
	// These two are for the worker. They are in a folder that Python makes anyway, so a function that lists its files finds only its own.
	recordFile  = pycache + "/hotpin-left-out.json"
	projectFile = pycache + "/hotpin-project.json"
	// recordedPerRule keeps the record small when one rule leaves out thousands of files.
	recordedPerRule = 50
)

// Listing is what a bundle holds and what it leaves out. Its paths are from Root, with slashes.
type Listing struct {
	Root    string
	Files   []File
	LeftOut []LeftOut
	// Links are the symbolic links that were followed out of Root.
	Links []Link

	project        []byte
	takesWholeRoot bool // It is true if the bundle has all of Root that no rule leaves out.
}

// File is a file in a bundle.
type File struct {
	Path string
	// Origin is the path from which the file is read. A file that hotpin generates has Content instead.
	Origin     string
	Content    []byte
	Size       int64
	Executable bool
}

// LeftOut is a file, or a whole folder, that a rule keeps out of a bundle.
type LeftOut struct {
	Path string `json:"path"`
	Rule string `json:"rule"`
	// Adding Line to IgnoreFile brings the path back. Both are empty if nothing does.
	Line       string `json:"line"`
	IgnoreFile string `json:"ignore_file"`
}

// Link is a symbolic link, and the absolute path that it leads to.
type Link struct{ Path, Target string }

// lister builds a Listing by walking a folder.
type lister struct {
	out      Listing
	entries  []string // Paths from Root that are listed whatever the rules say.
	only     string   // If set, it is the one name in Root that is looked at.
	top      string   // The highest folder whose ignore files count.
	base     string   // Root as a rule's path. It is "" if Root is top.
	realRoot string
}

// list returns the files of a folder in a fixed order.
func (l *lister) list(root string, scope Scope) (*Listing, error) {
	root, err := filepath.Abs(root)
	if err != nil {
		return nil, Unreadable(err)
	}
	l.out.Root, l.top = root, rulesTop(root)
	info, err := os.Stat(root)
	if err != nil {
		return nil, Unreadable(err)
	}
	l.realRoot, _ = filepath.EvalSymlinks(root) // Stat has just followed the same links.
	var inForce rules
	for name := range strings.FieldsFuncSeq(root[len(l.top):], func(r rune) bool { return r == '/' }) {
		if inForce, err = inForce.read(l.top, l.base); err != nil {
			return nil, err
		}
		l.base += "/" + name
		inForce = inForce.withoutExclusionOf(l.base)
	}
	return &l.out, l.walk("", append(inForce, builtInRules(l.base, scope)...), nil, []fs.FileInfo{info})
}

// walk lists a folder. It follows symbolic links, since a model is often a link into a
// download cache, and uses the folders above to detect a loop. If a rule left this folder out,
// inherited is that rule, and walk looks only for what is brought back.
func (l *lister) walk(dir string, inForce rules, inherited *rule, above []fs.FileInfo) error {
	entries, err := os.ReadDir(filepath.Join(l.out.Root, dir))
	if err != nil {
		return Unreadable(err)
	}
	if inForce, err = inForce.read(l.top, l.rulePath(dir)); err != nil {
		return err
	}
	realDir, _ := filepath.EvalSymlinks(filepath.Join(l.out.Root, dir)) // ReadDir has just followed the same links.
	underLink := realDir != filepath.Join(l.realRoot, dir)
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		if dir == "" && l.only != "" && name != l.only {
			continue
		}
		origin := filepath.Join(l.out.Root, name)
		info, err := os.Stat(origin)
		isDir := err == nil && info.IsDir()
		wanted := slices.ContainsFunc(l.entries, func(file string) bool { return strings.HasPrefix(file+"/", name+"/") })
		var excluded *rule
		if !wanted {
			excluded = inForce.excluding(l.rulePath(name), isDir, inherited)
		}
		switch {
		case excluded != nil && (!isDir || !inForce.overridesInside(l.rulePath(name), excluded)):
			l.leaveOut(name, excluded)
			continue
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ELOOP): // A broken link, which nothing can be reading.
			continue
		case err != nil:
			return Unreadable(err)
		case !utf8.ValidString(name):
			return Unreadable(fmt.Errorf("the name %q is not UTF-8", name))
		}
		if !wanted && (underLink || entry.Type()&fs.ModeSymlink != 0) {
			if by, err := l.excludingTarget(name, isDir, inForce); err != nil {
				return err
			} else if by != nil && forbiddenBy(origin, info) == "" {
				l.leaveOut(name, by)
				continue
			}
		}
		switch rule := forbiddenBy(origin, info); {
		case rule != "" && !wanted:
			l.out.LeftOut = append(l.out.LeftOut, LeftOut{Path: name, Rule: rule})
		case info.Mode().IsRegular():
			l.noteLink(name, entry)
			err = l.add(File{Path: name, Origin: origin, Size: info.Size(), Executable: isExecutable(info)})
		case isDir && !slices.ContainsFunc(above, func(a fs.FileInfo) bool { return os.SameFile(a, info) }):
			l.noteLink(name, entry)
			inside := inForce
			if wanted {
				inside = inForce.withoutExclusionOf(l.rulePath(name))
			}
			err = l.walk(name, inside, excluded, append(above, info))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *lister) rulePath(name string) string { return strings.TrimSuffix(l.base+"/"+name, "/") }

func (l *lister) add(f File) error {
	if l.out.Files = append(l.out.Files, f); len(l.out.Files) > limit.BundleFiles-2 { // The generated files take the last places.
		return pb.Errorf(pb.ErrTooLarge, "%s holds over %d files (the count passed that in %s); name what the function does not need in %s, or move it to a folder of its own",
			l.out.Root, limit.BundleFiles-2, path.Dir(f.Path), IgnoreFile)
	}
	return nil
}

func (l *lister) leaveOut(name string, by *rule) {
	if path.Base(name) == pycache { // Nobody misses it, and a bundle's digest should not change when Python makes one.
		return
	}
	folder := l.base
	if by.rank == rankHotpin && len(by.folder) > len(folder) {
		folder = by.folder
	}
	line := "!" + escape(l.rulePath(name)[len(folder)+1:])
	l.out.LeftOut = append(l.out.LeftOut, LeftOut{Path: name, Rule: by.name, Line: line, IgnoreFile: (folder + "/" + IgnoreFile)[1:]})
}

func (l *lister) noteLink(name string, entry fs.DirEntry) {
	if entry.Type()&fs.ModeSymlink == 0 {
		return
	}
	if target, err := filepath.EvalSymlinks(filepath.Join(l.out.Root, name)); err == nil && !strings.HasPrefix(target, l.realRoot+"/") {
		l.out.Links = append(l.out.Links, Link{name, target})
	}
}

// WhyLeftOut reports whether a path, or a folder that holds it, is left out. The answer's Path and Line are for the path itself.
func (l *Listing) WhyLeftOut(path string) (LeftOut, bool) {
	for _, left := range l.LeftOut {
		if strings.HasPrefix(path+"/", left.Path+"/") {
			if left.Line != "" {
				left.Line += path[len(left.Path):]
			}
			left.Path = path
			return left, true
		}
	}
	return LeftOut{}, false
}

// record returns the content of recordFile, or nil if nothing was left out. Of each rule's paths, it keeps those nearest the root.
func (l *Listing) record() []byte {
	var recorded []LeftOut
	counts := map[string]int{}
	byDepth := func(a, b LeftOut) int { return cmp.Compare(strings.Count(a.Path, "/"), strings.Count(b.Path, "/")) }
	for _, left := range slices.SortedStableFunc(slices.Values(l.LeftOut), byDepth) {
		if counts[left.Rule]++; counts[left.Rule] <= recordedPerRule {
			recorded = append(recorded, left)
		}
	}
	if recorded == nil {
		return nil
	}
	text, _ := json.Marshal(recorded) // Strings cannot fail.
	return text
}

// Unreadable adds the remedy to a failure to read a file that is to go in a bundle.
func Unreadable(err error) error {
	return fmt.Errorf("bundle the function's folder: %w; if the function does not need it, name it in %s", err, IgnoreFile)
}
