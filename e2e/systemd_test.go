package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/testkit"
)

func TestSystemdHearsOfReadinessAndHealth(t *testing.T) {
	t.Parallel()
	c, manager := newCluster(t), testkit.NewServiceManager(t)
	c.env = []string{"NOTIFY_SOCKET=" + manager.Socket, "WATCHDOG_USEC=300000"}
	c.up("--executors=0")
	assert.Equal(t, []string{"READY=1", "WATCHDOG=1", "WATCHDOG=1"}, manager.Hear(3), "up speaks for its members")
	c.signal(c.member("storage-1").Pid, syscall.SIGKILL)
	c.awaitEvent("departure", "lost")
	assert.Len(t, manager.Hear(20), 20, "and goes on when it has restarted one")

	manager = testkit.NewServiceManager(t)
	c.env = []string{"NOTIFY_SOCKET=" + manager.Socket, "WATCHDOG_USEC=300000", "WATCHDOG_PID=1"}
	executor := c.command("executor")
	require.NoError(t, executor.Start())
	assert.Equal(t, []string{"READY=1", "WATCHDOG=1"}, manager.Hear(2))
	c.env = nil
	c.deployAs("f", "at_import")
	assert.NotContains(t, call[atImport](c, "f").Env, "NOTIFY_SOCKET")
	time.Sleep(2 * time.Second) // The manager reads no more, so its socket fills.
	require.NoError(t, executor.Process.Signal(syscall.SIGTERM))
	require.NoError(t, executor.Wait())
}
