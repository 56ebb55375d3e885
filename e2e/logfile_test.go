package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/host/logfile"
	"github.com/hotpin/hotpin/internal/launcher"
)

func (c *cluster) fillLogs(names ...string) {
	for _, name := range names {
		require.NoError(c.t, os.Truncate(home.Dir(c.home).Log(name), logfile.Limit))
	}
}

// awaitFreshLog waits for a rotated log to say something.
func (c *cluster) awaitFreshLog(name, text string) {
	c.t.Helper()
	c.await(name+" to say "+text+" in a new file", func() bool {
		log, _ := os.ReadFile(home.Dir(c.home).Log(name))
		return len(log) < logfile.Limit && strings.Contains(string(log), text)
	})
}

func (c *cluster) checkMembersRotateTheirLogsAndDrainAfterTheSupervisorIsKilled() {
	c.deploy("spawn")
	call[[]int](c, "spawn") // Its descendants must go too.
	g := c.gate()
	result := c.background(c.Client, "work", g)
	c.awaitStarted(g, 1)

	c.fillLogs(launcher.LogName, "scheduler-1", "executor-1")
	supervisor, err := launcher.Supervisor(home.Dir(c.home))
	require.NoError(c.t, err)
	c.signal(uint32(supervisor), syscall.SIGTERM)
	c.awaitFreshLog(launcher.LogName, "stopping")
	c.signal(uint32(supervisor), syscall.SIGKILL)
	c.awaitFreshLog("executor-1", "draining")
	c.open(g)
	_, err = result()
	require.NoError(c.t, err)
	c.awaitFreshLog("scheduler-1", "left")
	c.awaitFreshLog("executor-1", "left")
	c.await("every process to go", func() bool { return len(c.processes()) == 0 })
}

func TestAPoolsExecutorsRotateTheirLog(t *testing.T) {
	c := startWithPool(t, brisk+", provider: process, max_nodes: 1, sizes: [{name: s, threads: 2}]")
	c.deploy("work", "--min-replicas=1")
	c.fillLogs("pool-p")
	c.hotpin("down")
	c.awaitFreshLog("pool-p", "draining")
}
