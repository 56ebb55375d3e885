// Package project turns what a user names, such as src/shop/model.py:predict, into functions and the bundles that they run from.
package project

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/hotpin/hotpin/internal/base/textfile"
	"github.com/hotpin/hotpin/internal/code/bundle"
)

const (
	sourceFolder = "src"
	packageFile  = "__init__.py"
)

var (
	moduleName     = regexp.MustCompile(`^[\pL_][\pL\pN_]*(\.[\pL_][\pL\pN_]*)*$`)
	relativeImport = regexp.MustCompile(`(?m)(?:^|\r)[ \t]*from[ \t]+\.[\w.]*[ \t]+import\b`)
)

// Layout says where a function's file is, and which folder goes with it.
type Layout struct {
	// Root is the absolute path of the folder that is bundled.
	Root string
	// File is the function's file, from Root.
	File string
	// ImportRoot is the folder, from Root, that File's module is imported from.
	ImportRoot string
	Scope      bundle.Scope
	// AsModule is true if the user named the file's module, and not its path.
	AsModule bool
}

// IsPython reports whether a file is deployed as Python, and not as a program.
func IsPython(file string) bool { return strings.EqualFold(filepath.Ext(file), ".py") }

// IsModuleName reports whether text could be a dotted name that Python imports.
func IsModuleName(text string) bool { return moduleName.MatchString(text) && !IsPython(text) }

// Locate returns the layout around a Python file or a program.
func Locate(file string) (Layout, error) {
	switch info, err := os.Stat(file); {
	case err != nil:
		return Layout{}, fmt.Errorf("find the function's file: %w", err)
	case !info.Mode().IsRegular():
		return Layout{}, fmt.Errorf("%s is not a file; name a Python file or a program", file)
	case !IsPython(file) && info.Mode()&0o111 == 0:
		return Layout{}, fmt.Errorf("%s is neither a Python file, which ends in .py, nor an executable program; build it, or chmod +x it", file)
	}
	file, err := filepath.Abs(file)
	if err != nil {
		return Layout{}, fmt.Errorf("find the function's file: %w", err)
	}
	if !IsPython(file) {
		return Layout{Root: filepath.Dir(file), File: filepath.Base(file), Scope: bundle.Program}, nil
	}
	return layoutOf(file, importRoot(file)), nil
}

// FindModule returns the layout around a module, which it looks for in dir and in dir's project.
func FindModule(dir, module string) (Layout, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return Layout{}, fmt.Errorf("find the module %s: %w", module, err)
	}
	roots := []string{dir, filepath.Join(dir, sourceFolder)}
	if project := bundle.ProjectRoot(dir); project != "" {
		roots = append(roots, filepath.Join(project, sourceFolder), project)
		entries, _ := os.ReadDir(project) // A project may keep its packages in a folder of another name, such as lib.
		for _, entry := range entries {
			if folder := filepath.Join(project, entry.Name()); IsModuleName(entry.Name()) && !isPackage(folder) {
				roots = append(roots, folder)
			}
		}
	}
	for _, root := range roots {
		stem := filepath.Join(root, strings.ReplaceAll(module, ".", "/"))
		for _, file := range []string{filepath.Join(stem, packageFile), stem + ".py"} {
			if isFile(file) && isPackage(root) {
				l, err := Locate(file) // The name began in the middle of a package.
				l.AsModule = true
				return l, err
			} else if isFile(file) {
				l := layoutOf(file, root)
				l.AsModule = true
				return l, nil
			}
		}
	}
	return Layout{}, fmt.Errorf("%s: no such file, and no such module in %s or its project; name the file, or deploy from the project's folder", module, dir)
}

// layoutOf returns a file's layout, given the absolute paths of the file and of the folder that it is imported from.
func layoutOf(file, importRoot string) Layout {
	l := Layout{Root: importRoot}
	switch project := bundle.ProjectRoot(importRoot); {
	case importRoot == filepath.Dir(file): // It is in no package.
	case project != "":
		l.Root = project
	default:
		l.Scope = bundle.Package // The folder above a package may be anything, such as a home.
	}
	l.File, _ = within(l.Root, file)
	l.ImportRoot, _ = within(l.Root, importRoot)
	return l
}

// importRoot returns the folder above the outermost package that a file is part of, or else the file's own folder.
func importRoot(file string) string {
	dir := filepath.Dir(file)
	source, _ := textfile.Read(file) // Bundling the file reports that it cannot be read.
	project := bundle.ProjectRoot(dir)
	var folders []string // Those that could be its packages, outermost first.
	for up := dir; up != project && IsModuleName(filepath.Base(up)) && (project != "" || up == dir || isPackage(up)); up = filepath.Dir(up) {
		folders = slices.Insert(folders, 0, up)
	}
	for _, folder := range folders {
		if isImportedFrom(folder, source) || (project != "" && isPackage(folder) && filepath.Base(folder) != sourceFolder) {
			return filepath.Dir(folder)
		}
	}
	if len(folders) == 0 || !relativeImport.Match(source) {
		return dir
	}
	if filepath.Base(folders[0]) == sourceFolder && len(folders) > 1 && !isPackage(folders[0]) {
		return folders[0]
	}
	return filepath.Dir(folders[0])
}

// isImportedFrom reports whether Python source imports one of a folder's modules by the folder's name. A folder that
// is only named after a library, as examples/redis might be, has no such module.
func isImportedFrom(folder string, source []byte) bool {
	name := filepath.Base(folder)
	imports := regexp.MustCompile(`(?m)(?:^|\r)[ \t]*(?:from|import)[ \t]+` + name + `(?:\.|[ \t]+import[ \t(]+)(\w+)`)
	return !hasModule(folder, name) && slices.ContainsFunc(imports.FindAllSubmatch(source, -1), func(match [][]byte) bool {
		return hasModule(folder, string(match[1]))
	})
}

func hasModule(dir, name string) bool {
	info, err := os.Stat(filepath.Join(dir, name))
	return (err == nil && info.IsDir()) || isFile(filepath.Join(dir, name+".py"))
}

func isPackage(dir string) bool { return isFile(filepath.Join(dir, packageFile)) }

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// within returns a path from root, and whether it is root or inside root.
func within(root, path string) (string, bool) {
	relative, err := filepath.Rel(root, path)
	return relative, err == nil && filepath.IsLocal(relative)
}

// importPath returns the folders, from Root, that a worker puts first on sys.path.
func (l Layout) importPath() []string {
	path := []string{l.ImportRoot}
	if l.ImportRoot != "." {
		path = append(path, ".") // As `python -m` has it, when it is run at the project's root.
	}
	return path
}

// Source is the part of the function's bundle that is known before any of its code has been read.
func (l Layout) Source() bundle.Source {
	return bundle.Source{Root: l.Root, Entries: []string{l.File}, Scope: l.Scope}
}

// fallbackPath returns the folders that hold the packages of the file's project. They are searched for what nothing else provides.
func (l Layout) fallbackPath() []string {
	if project := bundle.ProjectRoot(l.Root); project != "" {
		return []string{filepath.Join(project, sourceFolder), project}
	}
	return []string{}
}
