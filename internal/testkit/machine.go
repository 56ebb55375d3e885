package testkit

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

// Shared returns the path of public data that is kept beside the checkout, and skips the test without it.
func Shared(t testing.TB, name string) string {
	t.Helper()
	_, here, _, _ := runtime.Caller(0)
	path := filepath.Join(filepath.Dir(here), "../../../shared", name)
	if _, err := os.Stat(path); err != nil {
		t.Skipf("the public data in ../shared/%s is not here", name)
	}
	return path
}

// RealMachine unpacks the sysfs of one of the shared machines, and returns the folder that stands for /.
func RealMachine(t testing.TB, name string) string {
	t.Helper()
	root := t.TempDir()
	output, err := exec.Command("tar", "-xzf", Shared(t, "topologies/"+name+".tar.gz"), "-C", root).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return root
}

// WriteFiles writes files under a folder, by path.
func WriteFiles(t testing.TB, root string, files map[string]string) {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(root, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, fmt.Appendln(nil, content), 0o600))
	}
}
