package client_test

import (
	"errors"
	"flag"
	"os"
	"os/exec"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/hotpin/hotpin/internal/cli"
)

// TestMain gives the examples a cluster, with this binary on PATH as hotpin.
func TestMain(m *testing.M) {
	testscript.Main(inCluster{m}, map[string]func(){"hotpin": func() { os.Exit(cli.Main()) }})
}

type inCluster struct{ *testing.M }

func (m inCluster) Run() int {
	if flag.Parse(); testing.Short() { // An example cannot skip itself.
		check(flag.Set("test.skip", "^Example"))
		return m.M.Run()
	}
	home, err := os.MkdirTemp("", "hotpin")
	check(errors.Join(err, os.Setenv("HOTPIN_HOME", home), os.Unsetenv("HOTPIN_ADDRESS"), os.Unsetenv("HOTPIN_TOKEN"), os.Unsetenv("HOTPIN_STORE")))
	defer func() { check(errors.Join(exec.Command("hotpin", "down").Run(), os.RemoveAll(home))) }()
	check(exec.Command("hotpin", "up", "-d", "--port=0").Run())
	return m.M.Run()
}
