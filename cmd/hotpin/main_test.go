package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A template can call any method by name. So if the binary can run one, the linker keeps every
// exported method of every type that may be in an interface, which adds about 20 MB.
//
// Two libraries import a template package. gRPC does not under the tag grpcnotrace, which
// releases are built with. Cobra runs a template only if one of its Set...Template methods is called.
func TestTheBinaryRunsNoTemplate(t *testing.T) {
	list := exec.CommandContext(t.Context(), "go", "list", "-tags=grpcnotrace", "-deps", "-f={{.ImportPath}} {{.Dir}} {{join .Imports ` `}}", ".")
	list.Stderr = os.Stderr
	output, err := list.Output()
	require.NoError(t, err)
	for line := range strings.Lines(string(output)) {
		fields := strings.Fields(line)
		name, dir, imports := fields[0], fields[1], fields[2:]
		if name != "github.com/spf13/cobra" {
			assert.False(t, slices.Contains(imports, "text/template") || slices.Contains(imports, "html/template"), "%s imports a template package", name)
		}
		if slices.Contains(imports, "github.com/spf13/cobra") {
			files, _ := filepath.Glob(filepath.Join(dir, "*.go"))
			for _, file := range files {
				source, err := os.ReadFile(file)
				require.NoError(t, err)
				assert.NotRegexp(t, `\.Set\w+Template\(`, string(source), file)
			}
		}
	}
}
