// Package layout_test holds the module to the rules of docs/architecture.md on what may import what.
package layout_test

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/hotpin/hotpin/"

// graph has the imports of each package that the module builds from, tests apart. The module's own go by their folders.
type graph map[string][]string

func load(t *testing.T) (g graph, own []string) {
	list := exec.Command("go", "list", "-deps", "-json=ImportPath,Imports,Standard", module+"...")
	list.Stderr = os.Stderr
	output, err := list.Output()
	require.NoError(t, err)
	g = graph{}
	for decoder := json.NewDecoder(bytes.NewReader(output)); decoder.More(); {
		var p struct {
			ImportPath string
			Imports    []string
			Standard   bool
		}
		require.NoError(t, decoder.Decode(&p))
		name, isOwn := strings.CutPrefix(p.ImportPath, module)
		if isOwn {
			own = append(own, name)
		}
		if !p.Standard {
			for _, imported := range p.Imports {
				g[name] = append(g[name], strings.TrimPrefix(imported, module))
			}
		}
	}
	return g, own
}

// chain returns the imports that lead from a package to one of some folders, if any do.
func (g graph) chain(from string, to []string, seen map[string]bool) []string {
	if within(from, to) {
		return []string{from}
	}
	for _, next := range g[from] {
		if !seen[next] {
			seen[next] = true
			if rest := g.chain(next, to, seen); rest != nil {
				return append([]string{from}, rest...)
			}
		}
	}
	return nil
}

func within(name string, folders []string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(name+"/", folder+"/") })
}

func TestImports(t *testing.T) {
	g, own := load(t)
	under := func(folders string) []string {
		for folder := range strings.FieldsSeq(folders) {
			require.Contains(t, own, folder, "a rule names a package that has gone")
		}
		return slices.DeleteFunc(slices.Clone(own), func(name string) bool { return !within(name, strings.Fields(folders)) })
	}
	neverReach := func(rule string, packages []string, forbidden string) {
		for _, name := range packages {
			assert.Empty(t, strings.Join(g.chain(name, strings.Fields(forbidden), map[string]bool{}), " imports "), rule)
		}
	}
	neverImport := func(rule string, packages []string, forbidden string) {
		for _, name := range packages {
			for _, imported := range g[name] {
				assert.False(t, within(imported, strings.Fields(forbidden)), "%s, and %s imports %s", rule, name, imported)
			}
		}
	}

	const tiers = "scheduler executor monitor storage"
	for tier := range strings.FieldsSeq(tiers) {
		neverReach("no tier depends on another", under(tier), strings.Replace(tiers, tier, "", 1))
	}
	neverReach("what other programs import depends on no tier", under("client messages"), tiers)
	neverReach("a Go function builds without cgo", under("client/worker"), "C")

	outsideMessages := slices.DeleteFunc(slices.Clone(own), func(name string) bool { return within(name, []string{"messages"}) })
	neverImport("only messages/ uses ZeroMQ", outsideMessages, "github.com/pebbe/zmq4")

	policies := under("monitor/autoscale/policy monitor/placement monitor/nodepool executor/cpu/allocate executor/pipeline/credit executor/cpu/lend internal/cluster/resources")
	neverImport("a policy does no I/O", slices.DeleteFunc(policies, func(name string) bool { return name == "executor/cpu/allocate/remote" }),
		"os io net log syscall crypto/rand golang.org/x/sys github.com/sirupsen/logrus messages/transport internal/cluster/member")
}
