// Package e2e tests whole clusters: real processes, sockets and Python workers.
package e2e

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/require"
)

// systemPython has the packages that the tests need, and no slow shim.
const systemPython = "/usr/bin/python3"

func TestMain(m *testing.M) {
	if flag.Parse(); testing.Short() { // Every test here starts processes.
		return
	}
	if err := preparePath(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	m.Run()
}

// preparePath puts on PATH the binary that $HOTPIN_BINARY names, or else one built as this test was, so
// that under the race detector every member is too. The system's Python goes there too.
func preparePath() error {
	binary := os.Getenv("HOTPIN_BINARY")
	if binary == "" {
		binary = "../bin/hotpin"
		build := exec.Command("go", "build", "-tags=grpcnotrace")
		if self, _ := debug.ReadBuildInfo(); slices.Contains(self.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
			binary, build.Args = "../bin/race/hotpin", append(build.Args, "-race")
		}
		build.Args = append(build.Args, "-o", binary, "../cmd/hotpin")
		if said, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("build hotpin: %w\n%s", err, said)
		}
	}
	folder, err := filepath.Abs(filepath.Dir(binary))
	if err != nil {
		return err
	}
	return os.Setenv("PATH", folder+":"+filepath.Dir(systemPython)+":"+os.Getenv("PATH"))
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
