// Package e2e tests whole clusters: real processes, sockets and Python workers.
package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/cli"
)

// TestMain puts this binary on PATH as hotpin, so every member runs under the race detector too.
func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"hotpin": func() { os.Exit(cli.Main()) }})
}

// TestScripts checks what a user types and reads.
func TestScripts(t *testing.T) {
	t.Parallel()
	examples, err := filepath.Abs("../examples")
	require.NoError(t, err)
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/scripts",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			home := filepath.Join(env.WorkDir, "state")
			env.Vars = append(env.Vars, "HOTPIN_HOME="+home, "EXAMPLES="+examples, "HOME="+os.Getenv("HOME"), noGPUs, raceOptions)
			env.Defer(func() {
				down := exec.Command("hotpin", "down", "--timeout=0s")
				down.Env = append(env.Vars, "HOTPIN_HOME="+home) //nolint:gocritic // A copy is meant.
				require.NoError(t, down.Run())
				checkLogs(t, home)
			})
			return nil
		},
	})
}
