package project

import (
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/hotpin/hotpin/internal/code/bundle"
)

// requirement splits a line of a requirements file into -e, a name before "@", a place, and the extras and markers after it.
var requirement = regexp.MustCompile(`^(-e\s*|--editable[\s=]+)?(?:[\w.-]+(\[[^\]]*\])?\s*@\s*)?(.+?)(?:#egg=[\w.-]+)?(\[[^\]]*\])?(\s*;.*)?$`)

// pathInLine finds the file or folder of -r, -c and --find-links, and a path from the bundle's root.
var pathInLine = regexp.MustCompile(`^(?:-[rcf]|--requirement|--constraint|--find-links)[\s=]*(\S+)|^(?:-e )?"?(\./[^"\[;]+)`)

// Requirement is a line of a requirements file that names a package on this machine.
type Requirement struct {
	// Path is absolute. It is a wheel, a source archive or a project's folder.
	Path          string
	before, after string
}

// FindRequirement reports whether a line names a local package, by an absolute path or one from the first of dirs that has it.
func FindRequirement(line string, dirs ...string) (Requirement, bool) {
	match := requirement.FindStringSubmatch(strings.TrimSpace(line))
	if match == nil {
		return Requirement{}, false
	}
	r, place := Requirement{after: match[2] + match[4] + match[5]}, strings.Trim(match[3], `"'`)
	if match[1] != "" {
		r.before = "-e "
	}
	if link, err := url.Parse(place); err == nil && link.Scheme == "file" {
		place = link.Opaque + link.Path
	}
	// As for pip, a bare word is a name in the index even if there is a folder of that name.
	mayBeFolder := r.before != "" || strings.HasPrefix(place, ".") || strings.Contains(place, "/")
	for _, dir := range dirs {
		if r.Path = filepath.Clean(place); !filepath.IsAbs(place) {
			r.Path = filepath.Join(dir, place)
		}
		if isFile(r.Path) && slices.Contains([]string{".whl", ".gz", ".zip"}, filepath.Ext(r.Path)) {
			return r, true
		}
		if mayBeFolder && bundle.ProjectRoot(r.Path) == r.Path {
			return r, true
		}
	}
	return Requirement{}, false
}

// Line returns the requirement with another path in place of its own.
func (r Requirement) Line(path string) string {
	if r.before != "" && strings.Contains(path, " ") { // pip splits a line with options as a shell would.
		return r.before + `"` + path + r.after + `"`
	}
	return r.before + path + r.after
}

// checkBundled returns an error if a line needs a file that the bundle leaves out. pip's own error could not name the rule.
func checkBundled(lines []string, listing *bundle.Listing) error {
	for _, line := range lines {
		match := pathInLine.FindStringSubmatch(line)
		if match == nil || strings.Contains(line, packagesFolder) {
			continue
		}
		if left, ok := listing.WhyLeftOut(filepath.Clean(match[1] + match[2])); ok && left.Line != "" {
			return fmt.Errorf("the requirements need %s", describeLeftOut(left))
		}
	}
	return nil
}
