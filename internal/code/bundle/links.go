package bundle

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// excludingTarget takes a path that is a symbolic link, or is under one. It returns a rule if the path leads to
// something in the project that the rules leave out, unless an IgnoreFile brings the path itself back.
func (l *lister) excludingTarget(name string, isDir bool, inForce rules) (*rule, error) {
	top, _ := filepath.EvalSymlinks(l.top)
	target, _ := filepath.EvalSymlinks(filepath.Join(l.out.Root, name)) // A broken link leads to nothing in the project.
	target, inProject := strings.CutPrefix(target, top+"/")
	if !inProject || inForce.hasNegationFor(l.rulePath(name), isDir) {
		return nil, nil //nolint:nilnil // No rule leaves it out.
	}
	var excluded *rule
	atTarget, path := builtInRules("", Folder), ""
	for part := range strings.SplitSeq(target, "/") {
		var err error
		if atTarget, err = atTarget.read(l.top, path); err != nil {
			return nil, err
		}
		if path += "/" + part; l.isDeployed(path) {
			atTarget = atTarget.withoutExclusionOf(path)
		} else {
			excluded = atTarget.excluding(path, isDir || path != "/"+target, excluded)
		}
	}
	if excluded == nil || (isDir && atTarget.overridesInside(path, excluded)) {
		return nil, nil //nolint:nilnil // No rule leaves it out.
	}
	return &rule{name: fmt.Sprintf("%s, since it is a link to %s", excluded.name, target)}, nil
}

// isDeployed reports whether a path, as rules see it, is or holds the root or an entry.
func (l *lister) isDeployed(path string) bool {
	holds := func(name string) bool { return strings.HasPrefix(l.rulePath(name)+"/", path+"/") }
	return holds("") || slices.ContainsFunc(l.entries, holds)
}

// hasNegationFor reports whether an IgnoreFile has a "!" line for a path, for a folder that holds it, or for something in it.
func (rs rules) hasNegationFor(path string, isDir bool) bool {
	return slices.ContainsFunc(rs, func(r *rule) bool {
		if r.rank != rankHotpin || !r.pattern.negated {
			return false
		}
		for up := path; len(up) > len(r.folder); up = up[:strings.LastIndex(up, "/")] {
			if r.pattern.matches(up[len(r.folder):], isDir || up != path) {
				return true
			}
		}
		return isDir && r.reachesInto(path)
	})
}
