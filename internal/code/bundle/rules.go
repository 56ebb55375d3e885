package bundle

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hotpin/hotpin/internal/base/textfile"
)

// IgnoreFile names what to leave out of a bundle, in the syntax of .gitignore. It overrides
// the .gitignore files and the rule on hidden files.
const IgnoreFile = ".hotpinignore"

// Precedence among rules: one of a later rank overrides one of an earlier rank.
const (
	rankGit = iota
	rankBuiltIn
	rankHotpin
)

// rule is a pattern and where it came from. A path that a rule takes begins with a
// slash, and is relative to the top folder whose ignore files count.
type rule struct {
	pattern pattern
	rank    int
	folder  string // The folder of its ignore file.
	name    string // How messages name the rule.
}

// rules are those in force in one folder. The last that matches a path decides.
type rules []*rule

// builtInRules are those that no file has to state, for a bundle of the folder root.
func builtInRules(root string, scope Scope) (all rules) {
	add := func(line, name string) {
		p, _ := parsePattern(line)
		all = append(all, &rule{p, rankBuiltIn, root, name})
	}
	if scope == Package {
		add("/*", "the rule that a package goes alone if its project has no pyproject.toml")
	}
	add(".*", "the rule on hidden files")
	add(pycache, "the rule on "+pycache)
	return all
}

// read returns the rules with those of a folder's own ignore files added.
func (rs rules) read(top, folder string) (rules, error) {
	rs = slices.Clone(rs)
	for rank, name := range map[int]string{rankGit: ".gitignore", rankHotpin: IgnoreFile} {
		text, err := textfile.Read(filepath.Join(top, folder, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("read the rules on what to bundle: %w", err)
		}
		for line := range strings.FieldsFuncSeq(string([]rune(string(text))), func(r rune) bool { return r == '\n' || r == '\r' }) {
			if p, ok := parsePattern(line); ok {
				rs = append(rs, &rule{p, rank, folder, fmt.Sprintf("`%s` in %s", strings.TrimSpace(line), path.Join("/", folder, name)[1:])})
			}
		}
	}
	slices.SortStableFunc(rs, func(a, b *rule) int { return a.rank - b.rank })
	return rs, nil
}

// excluding returns the rule that leaves a path out, or nil. inherited is the rule that left out the path's folder, or nil.
func (rs rules) excluding(path string, isDir bool, inherited *rule) *rule {
	for _, r := range slices.Backward(rs) {
		switch {
		case r == inherited:
			return r
		case !r.pattern.matches(path[len(r.folder):], isDir):
		case !r.pattern.negated:
			return r
		case inherited == nil || r.reachesInto(path[:strings.LastIndex(path, "/")]):
			return nil
		}
	}
	return nil
}

// overridesInside reports whether a rule overrides the one that left a folder out, for something inside that folder.
func (rs rules) overridesInside(folder string, excluded *rule) bool {
	return slices.ContainsFunc(rs[slices.Index(rs, excluded)+1:], func(r *rule) bool { return r.pattern.negated && r.reachesInto(folder) })
}

// reachesInto is never true for .gitignore, since git does not look inside a folder that it ignores.
func (r *rule) reachesInto(folder string) bool {
	return r.rank == rankHotpin && r.pattern.reachesInto(folder[len(r.folder):])
}

// withoutExclusionOf drops the ignore files' rules that leave out a folder. It is for a folder that the user has asked to deploy.
func (rs rules) withoutExclusionOf(folder string) rules {
	for {
		written := slices.DeleteFunc(slices.Clone(rs), func(r *rule) bool { return r.rank == rankBuiltIn })
		excluded := written.excluding(folder, true, nil)
		if excluded == nil {
			return rs
		}
		rs = slices.DeleteFunc(slices.Clone(rs), func(r *rule) bool { return r == excluded })
	}
}

// ProjectRoot returns the nearest folder, from dir upwards, that has a pyproject.toml or a setup.py, or "" if there is none.
func ProjectRoot(dir string) string { return nearest(dir, "pyproject.toml", "setup.py") }

// rulesTop returns the highest folder whose ignore files apply to dir: the root of its repository or of its project, or else dir.
func rulesTop(dir string) string { return cmp.Or(nearest(dir, ".git"), ProjectRoot(dir), dir) }

// nearest returns the first folder, from the absolute path dir upwards, that holds one of some names, or "".
func nearest(dir string, names ...string) string {
	for ; !slices.ContainsFunc(names, func(name string) bool { return exists(filepath.Join(dir, name)) }); dir = filepath.Dir(dir) {
		if dir == filepath.Dir(dir) {
			return ""
		}
	}
	return dir
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
