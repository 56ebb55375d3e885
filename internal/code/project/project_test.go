package project

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/code/bundle"
	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
)

// tree makes empty files, and returns their folder.
func tree(t *testing.T, names string) string {
	dir, files := t.TempDir(), map[string]string{}
	for name := range strings.FieldsSeq(names) {
		files[name] = ""
	}
	testkit.WriteFiles(t, dir, files)
	return dir
}

func TestWhichFolderGoesWithAFile(t *testing.T) {
	for _, c := range []struct {
		name, others, file, source string
		root, importRoot           string
		scope                      bundle.Scope
	}{
		{name: "a script takes its folder", others: "pyproject.toml", file: "scripts/f.py", root: "scripts", importRoot: "."},
		{name: "a module of a src layout takes the project", others: "pyproject.toml src/a/__init__.py", file: "src/a/f.py", importRoot: "src"},
		{name: "setup.py marks a project too", others: "setup.py a/__init__.py", file: "a/b/f.py", importRoot: "."},
		{name: "a stray src/__init__.py makes no package", others: "pyproject.toml src/__init__.py src/a/__init__.py", file: "src/a/f.py", importRoot: "src"},
		{name: "src is a package if it is imported as one", others: "pyproject.toml src/a/__init__.py", file: "src/a/f.py", source: "from src.a import g", importRoot: "."},
		{name: "a relative import shows a namespace package", others: "pyproject.toml", file: "src/a/b/f.py", source: "x = 1\r\nfrom ..c import g", importRoot: "src"},
		{name: "so does an import by its own name", others: "pyproject.toml a/b/__init__.py", file: "a/b/f.py", source: "import a.b.g", importRoot: "."},
		{name: "a folder that is named after a library is no package", others: "pyproject.toml", file: "redis/f.py", source: "from redis import Redis", root: "redis", importRoot: "."},
		{name: "with no project, a package goes alone", others: "a/__init__.py a/b/__init__.py", file: "a/b/f.py", source: "from . import g", importRoot: ".", scope: bundle.Package},
		{name: "with no project and no such import, __init__.py changes nothing", others: "a/__init__.py", file: "a/f.py", root: "a", importRoot: "."},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := tree(t, c.others)
			testkit.WriteFiles(t, dir, map[string]string{c.file: c.source})
			layout, err := Locate(filepath.Join(dir, c.file))
			require.NoError(t, err)
			assert.Equal(t, Layout{filepath.Join(dir, c.root), strings.TrimPrefix(c.file, c.root+"/"), c.importRoot, c.scope, false}, layout)
		})
	}
}

func TestAModuleIsFoundFromAnyFolderOfItsProject(t *testing.T) {
	dir := tree(t, "pyproject.toml src/a/__init__.py src/a/f.py tests/test_f.py")
	for from, module := range map[string]string{".": "a.f", "src": "a.f", "tests": "a.f", "src/a": "f"} {
		layout, err := FindModule(filepath.Join(dir, from), module)
		require.NoError(t, err)
		assert.Equal(t, Layout{Root: dir, File: "src/a/f.py", ImportRoot: "src", AsModule: true}, layout, from)
	}
}

func planWith(t *testing.T, file string, requirements ...string) (*Plan, error) {
	reader := Reader{interpreters: map[string]func() (string, error){"": func() (string, error) { return "", nil }}} // No Python is run.
	layout, err := Locate(file)
	require.NoError(t, err)
	f := &Function{Definition: &pb.Function{Name: "f", File: layout.File, Symbol: "f", Options: &pb.Options{Requirements: requirements}}, layout: layout}
	plan, err := reader.Plan(t.Context(), []*Function{f}, false)
	require.NoError(t, err)
	return plan, plan.List()
}

func TestLocalRequirementsPointIntoTheBundle(t *testing.T) {
	dir := tree(t, "app/pyproject.toml app/f.py app/libs/a/setup.py app/dist/b.whl app/numpy/setup.py other/pyproject.toml")
	for given, want := range map[string]string{
		".":                                   ".",
		"-e .[gpu]":                           "-e .[gpu]",
		"--editable=" + dir + "/app":          "-e .",
		"-e file://" + dir + "/app#egg=app":   "-e .",
		"libs/a ; python_version > '3'":       "./libs/a ; python_version > '3'",
		"dist/b.whl":                          "./.hotpin-packages/b.whl",
		"-e ../other":                         "-e ./.hotpin-packages/other",
		"other[x] @ file://" + dir + "/other": "./.hotpin-packages/other[x]",
		"numpy":                               "numpy",
		"-e git+https://example.com/a.git":    "-e git+https://example.com/a.git",
	} {
		plan, err := planWith(t, filepath.Join(dir, "app/f.py"), given)
		require.NoError(t, err)
		assert.Equal(t, []string{want}, plan.Deploy.Functions[0].Options.Requirements)
		if strings.Contains(want, "other") {
			files := plan.Bundles[0].Listing.Files
			assert.Equal(t, ".hotpin-packages/other/pyproject.toml", files[len(files)-1].Path)
		}
	}
}

func TestARequirementThatWouldBeLeftOutIsRefused(t *testing.T) {
	dir := tree(t, "f.py build/wheels/a.whl")
	testkit.WriteFiles(t, dir, map[string]string{".gitignore": "build/"})
	_, err := planWith(t, filepath.Join(dir, "f.py"), "--find-links build/wheels")
	assert.ErrorContains(t, err, "by `build/` in .gitignore; to send it, add the line `!build/wheels` to .hotpinignore")
}
