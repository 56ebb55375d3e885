package e2e

import (
	"bytes"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
)

func TestThePythonWorker(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.env = []string{"HOTPIN_TOKEN=chosen-by-the-user", "HOTPIN_CALL_TOKEN=for-calls", "HOTPIN_STORE=" + c.home + "/chosen.db", "SETTING=kept"}
	c.up()
	c.subtest("functions and classes run in each interpreter", eachInterpreterRuns)
	c.subtest("the active interpreter is the default", activeInterpreterIsTheDefault)
	c.subtest("payloads arrive byte for byte", payloadsArriveIntact)
	c.subtest("a map's inputs may reuse a buffer", mapInputsMayReuseABuffer)
	c.subtest("output cannot block or corrupt calls", outputIsHarmless)
	c.subtest("a forked child cannot answer calls", forkedChildCannotAnswer)
	c.subtest("a function is not given the token", tokenIsWithheld)
	c.subtest("a worker that stops serving is replaced", stoppedWorkerIsReplaced)
	c.subtest("a file that shadows a standard module does not turn an exception into a crash", shadowedModuleIsHarmless)
}

func eachInterpreterRuns(t *testing.T, c *cluster) {
	for python, implementation := range map[string]string{"python3": "cpython", "pypy3": "pypy"} {
		for _, symbol := range []string{"Counter", "echo", "later", "fail"} {
			c.deploy(symbol, "--python", python, "--max-replicas=1")
		}
		assert.Equal(t, []any{1.0, implementation}, call[[]any](c, "Counter"))
		assert.Equal(t, []any{2.0, implementation}, call[[]any](c, "Counter"), "a class is built once")
		assert.Equal(t, "é", call[string](c, "later", "é"))
		_, err := c.Call(c.ctx, "fail", "no")
		require.ErrorContains(t, err, "ValueError: no")
		c.mapNumbers(c.Client, "echo", 2000)
		large := strings.Repeat("x", 1<<20)
		assert.Equal(t, large, call[string](c, "echo", large))
	}
}

func activeInterpreterIsTheDefault(t *testing.T, c *cluster) {
	venv := filepath.Join(t.TempDir(), "venv")
	require.NoError(t, exec.Command("python3", "-m", "venv", "--without-pip", venv).Run())
	deploy := c.command("deploy", c.source("import sys\ndef prefix(): return sys.prefix")+":prefix")
	deploy.Env = append(deploy.Env, "PATH="+filepath.Join(venv, "bin")+":"+os.Getenv("PATH"))
	require.NoError(t, deploy.Run())
	assert.Equal(t, venv, call[string](c, "prefix"))
}

func payloadsArriveIntact(t *testing.T, c *cluster) {
	const largest = 8 << 20
	c.deploy("echo")
	// Either side of each size at which a payload changes its way of travel.
	for _, size := range []int{0, 483, 484, 16379, 16380, 65535, 65536, largest} {
		payload := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(payload)
		for result, err := range c.Map(c.ctx, "echo", func(yield func(any) bool) {
			for i := 0; i < min(200, largest/(size+1)+1) && yield(payload); {
				i++
			}
		}) {
			require.NoError(t, err)
			require.True(t, bytes.Equal(payload, result.Data), "%d bytes", size)
		}
	}
}

func outputIsHarmless(t *testing.T, c *cluster) {
	c.deploy("shout")
	assert.Equal(t, "still here", call[string](c, "shout", 16))
	assert.Equal(t, "still here", call[string](c, "shout", 0))
	c.await("a note of the skipped lines", func() bool { return strings.Contains(c.hotpin("logs", "shout"), "[hotpin skipped") })
	assert.Empty(t, c.events("departure"))
}

func forkedChildCannotAnswer(_ *testing.T, c *cluster) {
	c.deploy("fork_and_return", "--max-replicas=1")
	c.mapNumbers(c.Client, "fork_and_return", 50)
}

func tokenIsWithheld(t *testing.T, c *cluster) {
	c.deploy("environment")
	for _, secret := range []string{"HOTPIN_TOKEN", "HOTPIN_CALL_TOKEN", "HOTPIN_STORE"} {
		assert.Equal(t, "null\n", c.hotpin("call", "environment", secret), secret)
	}
	assert.Equal(t, "\"kept\"\n", c.hotpin("call", "environment", "SETTING"))
}

const raisesBetweenCalls = `import os, signal, threading, time
def ring(*_):
    raise TimeoutError("a leftover alarm")
def f():
    threading.Thread(target=time.sleep, args=[600]).start()
    signal.signal(signal.SIGALRM, ring)
    return os.getpid()
`

func stoppedWorkerIsReplaced(t *testing.T, c *cluster) {
	c.hotpin("deploy", c.source(raisesBetweenCalls)+":f", "--max-replicas=1")
	first := call[uint32](c, "f")
	c.signal(first, syscall.SIGALRM)
	c.awaitEvent("crash", "exited with code 1")
	assert.Contains(t, c.hotpin("logs", "f"), "a leftover alarm")
	assert.NotEqual(t, first, call[uint32](c, "f"))
}

func shadowedModuleIsHarmless(t *testing.T, c *cluster) {
	file := c.source("def f(): raise KeyError(7)")
	require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(file), "traceback.py"), nil, 0o600))
	c.hotpin("deploy", file+":f")
	_, err := c.Call(c.ctx, "f")
	require.ErrorIs(t, err, pb.ErrRaised)
	require.ErrorContains(t, err, "KeyError: 7")
}
