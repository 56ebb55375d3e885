package project

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hotpin/hotpin/internal/code/bundle"
)

// importScan is the answer of `survey` in hotpin/_analysis/survey.py.
type importScan struct {
	// Error says why the functions cannot be deployed as they are.
	Error    string
	Warnings []string
	// Modules has the names of local modules, by their files or folders.
	Modules map[string]string
	// Withheld has the folders and import hooks of editable installs, for the project file.
	Withheld []string
	// Imports has, for each local file, the local files that it imports. All the paths are absolute.
	Imports map[string][]string
}

// Warnings name what the functions import and the bundle lacks. The bundle must have been listed.
func (b *Bundle) Warnings() []string {
	warnings, root := slices.Clone(b.imports.Warnings), realPath(b.Source.Root)
	for _, importer := range slices.Sorted(maps.Keys(b.imports.Imports)) {
		if _, isLeftOut := b.Listing.WhyLeftOut(b.pathInBundle(importer, root)); isLeftOut {
			continue
		}
		for _, module := range b.imports.Imports[importer] {
			if left, ok := b.Listing.WhyLeftOut(b.pathInBundle(module, root)); ok {
				warnings = append(warnings, fmt.Sprintf("%s imports %s", path.Base(importer), describeLeftOut(left)))
			}
		}
	}
	return warnings
}

// pathInBundle returns the path that a file of this machine has, or would have, in the bundle.
func (b *Bundle) pathInBundle(file, root string) string {
	for _, extra := range b.Source.Extras {
		if inside, ok := within(extra.Origin, file); ok && strings.HasPrefix(extra.Path, modulesFolder) {
			return path.Join(extra.Path, inside)
		}
	}
	inside, _ := within(root, file)
	return inside
}

func describeLeftOut(left bundle.LeftOut) string {
	text := fmt.Sprintf("%s, which is left out of the bundle by %s", strings.TrimPrefix(left.Path, modulesFolder+"/"), left.Rule)
	if left.Line != "" {
		text += fmt.Sprintf("; to send it, add the line `%s` to %s", left.Line, left.IgnoreFile)
	}
	return text
}
