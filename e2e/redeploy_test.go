package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// soleUser fails to load while another process has its lock, as a second model on a full GPU would. It notes each call in the locked file.
const soleUser = `import fcntl, time
device = open(%q, "a")
fcntl.flock(device, fcntl.LOCK_EX | fcntl.LOCK_NB)
VERSION = %s
def steady(n):
    time.sleep(0.002)
    if n == "version":
        return VERSION
    print(n, file=device, flush=True)
    return n
`

func TestDeploys(t *testing.T) {
	c := start(t, "--gpus=0")
	c.subtest("the old version finishes its calls", oldVersionFinishes)
	c.subtest("the values of env are never shown", envIsNeverShown)
	c.subtest("a redeploy with no room for both holds calls and can go back", redeployWithNoRoom)
}

func oldVersionFinishes(t *testing.T, c *cluster) {
	c.deploy("work")
	g := c.gate()
	old := c.background(c.Client, "work", g)
	c.awaitStarted(g, 1)
	c.hotpin("deploy", c.source("def work(task): return 'new'")+":work")
	assert.Equal(t, "new", call[string](c, "work", g))
	c.open(g)
	pid, err := old()
	require.NoError(t, err)
	assert.Equal(t, g.started()[0], pid)
}

func envIsNeverShown(t *testing.T, c *cluster) {
	const secret = "s3cret-value"
	c.env = []string{"API_KEY=" + secret}
	source := `import os
print("using", os.environ["API_KEY"])
def f(): return os.environ["API_KEY"]
%s`
	shown := c.hotpin("deploy", c.source(source, "")+":f", "--env=API_KEY")
	assert.Equal(t, secret, call[string](c, "f"))
	shown += c.refused("deploy", c.source(source, "raise ValueError(f())")+":f", "--name=g", "--env=API_KEY")
	assert.Contains(t, shown, "ValueError: [$API_KEY]")
	assert.Contains(t, c.hotpin("logs", "f"), "using [$API_KEY]")
	shown += c.hotpin("status", "--json") + c.hotpin("events", "--json") + c.hotpin("logs", "f") + c.hotpin("logs", "g")
	logs, _ := filepath.Glob(filepath.Join(c.home, "logs", "*"))
	for _, log := range logs {
		text, err := os.ReadFile(log)
		shown += fmt.Sprint(string(text), err)
	}
	assert.NotContains(t, shown, secret)
}

// The only replica is unpinned twice under a steady load, so some calls reach it as it goes. Each must run once.
func redeployWithNoRoom(t *testing.T, c *cluster) {
	device := filepath.Join(t.TempDir(), "device")
	deploy := func(version string) []string {
		return []string{"deploy", c.source(soleUser, device, version) + ":steady", "--gpus=1", "--retries=0"}
	}
	c.hotpin(deploy("1")...)
	assert.Contains(t, c.refused("rollback", "steady"), "no earlier version")
	load := c.startLoad()

	said := c.refused(deploy("1/0")...)
	assert.Contains(t, said, "ZeroDivisionError")
	assert.Contains(t, said, "version 1 was unpinned for this one. It is being started again")
	load.goesOn()
	assert.Equal(t, 1, call[int](c, "steady", "version"))

	assert.Contains(t, c.hotpin(deploy("2")...), "no room for both versions of steady")
	assert.Equal(t, 2, call[int](c, "steady", "version"))
	load.stop()
	runs, err := os.ReadFile(device)
	require.NoError(t, err)
	assert.EqualValues(t, load.called.Load()+load.mapped.Load(), bytes.Count(runs, []byte("\n")))

	c.hotpin("down")
	c.up("--gpus=0")
	assert.Contains(t, c.hotpin("rollback", "steady"), "version 4 of steady is version 1 again")
	assert.Equal(t, 1, call[int](c, "steady", "version"))

	assert.Contains(t, c.refused("rollback", "steady", "--to=2"), "no version 2 to return to; choose 1 or 3")
	assert.Contains(t, c.hotpin("rollback", "steady", "--to=3"), "version 5 of steady is version 3 again")
	assert.Equal(t, 2, call[int](c, "steady", "version"))
	assert.Regexp(t, `\n5 +100% .* function.py:steady +\w{12} +3\n4 +- .* 1\n3 .*\n1 .*\n$`, c.hotpin("versions", "steady"))
}
