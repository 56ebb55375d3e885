// Package layout_test checks that the source keeps to the layout that docs/architecture.md describes.
package layout_test

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/hotpin/hotpin/"

// layers lists the module's folders from the bottom up. A package may import others in its own folder and
// in lower layers. Two folders of one layer, such as two tiers, may not import each other.
var layers = [][]string{
	{"internal/base"},
	{"messages", "python"},
	{"internal/code", "internal/host"},
	{"internal/cluster"},
	{"internal/call"},
	{"client", "scheduler", "executor", "monitor", "storage"},
	{"internal/launcher", "internal/simulate"},
	{"internal/bench"},
	{"internal/cli"},
	{"cmd", "examples", "e2e", "internal/layout", "internal/testkit"},
}

// purePackages make decisions from their arguments alone, so tests and the simulator can run them in virtual time.
var purePackages = []string{
	"executor/cpu/allocate", "executor/cpu/lend", "executor/pipeline", "executor/pipeline/credit",
	"internal/call/credits", "internal/call/dag", "internal/call/kept", "internal/call/retry", "internal/cluster/canary", "internal/cluster/resources",
	"monitor/autoscale", "monitor/autoscale/policy", "monitor/nodepool", "monitor/placement",
}

func TestImportsPointDown(t *testing.T) {
	for name, p := range ownPackages(t) {
		layer, folder := layerOf(name)
		if !assert.NotEmpty(t, folder, "%s is in no layer; move it into one, or add its folder to the table", name) {
			continue
		}
		for _, imported := range p.Imports {
			if importedLayer, importedFolder := layerOf(imported); strings.HasPrefix(imported, module) && importedFolder != folder {
				assert.Less(t, importedLayer, layer, "%s imports %s, which is not in a lower layer", name, imported)
			}
		}
	}
}

func TestOnlyMessagesUsesZeroMQ(t *testing.T) {
	for name, p := range ownPackages(t) {
		if !within(name, "messages") {
			assert.NotContains(t, p.Imports, "github.com/pebbe/zmq4", name)
		}
	}
}

func TestAGoFunctionBuildsWithoutCgo(t *testing.T) {
	const needsCgo = "{{if and .CgoFiles (not .Standard)}}{{.ImportPath}} {{end}}"
	packages, err := exec.Command("go", "list", "-deps", "-f", needsCgo, module+"client/worker").Output()
	require.NoError(t, err)
	assert.Empty(t, string(packages))
}

func TestPurePackagesDoNoIO(t *testing.T) {
	effects := strings.Fields("os io net log syscall crypto/rand golang.org/x/sys github.com/sirupsen/logrus messages/transport internal/cluster/member")
	own := ownPackages(t)
	for _, name := range purePackages {
		require.Contains(t, own, name)
		for _, imported := range own[name].Imports {
			assert.False(t, within(imported, effects...), "%s imports %s", name, imported)
		}
	}
}

func TestNoTypeOwnsTooMuch(t *testing.T) {
	const maxMethods = 40
	for name, p := range ownPackages(t) {
		for receiver, methods := range countMethods(t, p) {
			assert.LessOrEqual(t, methods, maxMethods, "split %s.%s into types that have one job each", name, receiver)
		}
	}
}

func TestTheArchitecturePageNamesFilesThatExist(t *testing.T) {
	page, err := os.ReadFile("../../docs/architecture.md")
	require.NoError(t, err)
	paths := regexp.MustCompile("`(\\w+/[\\w/.]*)`").FindAllSubmatch(page, -1)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		_, err := os.Stat("../../" + string(path[1]))
		assert.NoError(t, err)
	}
}

// goPackage is what `go list` says of a package, without its tests.
type goPackage struct {
	ImportPath, Dir            string
	GoFiles, CgoFiles, Imports []string
}

var goList = sync.OnceValues(func() ([]byte, error) {
	list := exec.Command("go", "list", "-json=ImportPath,Dir,GoFiles,CgoFiles,Imports", module+"...")
	list.Stderr = os.Stderr
	return list.Output()
})

// ownPackages returns the module's packages by their folders.
func ownPackages(t *testing.T) map[string]goPackage {
	output, err := goList()
	require.NoError(t, err)
	own := map[string]goPackage{}
	for decoder := json.NewDecoder(bytes.NewReader(output)); decoder.More(); {
		var p goPackage
		require.NoError(t, decoder.Decode(&p))
		own[strings.TrimPrefix(p.ImportPath, module)] = p
	}
	return own
}

// layerOf returns a package's layer, and the folder in that layer that holds it. The folder is empty if there is none.
func layerOf(name string) (layer int, folder string) {
	for layer, folders := range layers {
		for _, folder := range folders {
			if within(name, folder) {
				return layer, folder
			}
		}
	}
	return 0, ""
}

// within reports whether a package is one of the folders, or is beneath one.
func within(name string, folders ...string) bool {
	name = strings.TrimPrefix(name, module)
	return slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(name+"/", folder+"/") })
}

// countMethods returns the number of hand-written methods of each type in a package.
func countMethods(t *testing.T, p goPackage) map[string]int {
	counts := map[string]int{}
	for _, name := range slices.Concat(p.GoFiles, p.CgoFiles) {
		if strings.HasSuffix(name, ".pb.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		for _, declaration := range file.Decls {
			if method, ok := declaration.(*ast.FuncDecl); ok && method.Recv != nil {
				counts[firstName(method.Recv.List[0].Type)]++
			}
		}
	}
	return counts
}

// firstName returns T for a receiver of type T, *T or *T[P].
func firstName(receiver ast.Expr) string {
	for node := range ast.Preorder(receiver) {
		if name, ok := node.(*ast.Ident); ok {
			return name.Name
		}
	}
	return ""
}
