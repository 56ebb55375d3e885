package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/coreos/go-systemd/v22/unit"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/testkit"
)

const units = "../deploy/systemd/"

func TestSystemdAcceptsTheUnits(t *testing.T) {
	t.Parallel()
	binary, err := exec.LookPath("hotpin")
	require.NoError(t, err)
	dir := t.TempDir()
	for _, name := range []string{"hotpin.service", "hotpin@.service"} {
		text, err := os.ReadFile(units + name)
		require.NoError(t, err)
		testkit.WriteFiles(t, dir, map[string]string{name: strings.Replace(string(text), "ExecStart=hotpin", "ExecStart="+binary, 1)})
	}
	said, err := exec.Command("systemd-analyze", "verify", filepath.Join(dir, "hotpin.service"), filepath.Join(dir, "hotpin@executor.service")).CombinedOutput()
	require.NoError(t, err, "%s", said)
	assert.NotContains(t, string(said), "hotpin", "it only warns of a line that it does not understand")

	users, err := filepath.Abs(units + "hotpin.conf")
	require.NoError(t, err)
	said, err = exec.Command("systemd-sysusers", "--dry-run", "--root="+dir, users).CombinedOutput()
	require.NoError(t, err, "%s", said)
	assert.Regexp(t, "Creating user '?hotpin", string(said))
}

// service is a unit's ExecStart, run as systemd would run it.
type service struct {
	*exec.Cmd
	manager *testkit.ServiceManager
}

// startUnit runs a unit's command. The environment stands for the lines of the unit's EnvironmentFile.
func (c *cluster) startUnit(t *testing.T, template, instance string, environment ...string) service {
	file, err := os.Open(units + template)
	require.NoError(t, err)
	defer file.Close()
	options, err := unit.DeserializeOptions(file)
	require.NoError(t, err)
	values := map[string]string{}
	for _, option := range options {
		values[option.Name] = strings.NewReplacer("%i", instance, "%H", "host").Replace(option.Value)
	}
	require.Equal(t, "on-failure", values["Restart"], "what was drained must stay down")

	s := service{c.command(strings.Fields(values["ExecStart"])[1:]...), testkit.NewServiceManager(t)}
	s.Env = append(append(s.Env, environment...), "NOTIFY_SOCKET="+s.manager.Socket, "WATCHDOG_USEC=150000")
	s.Stderr = c.logFile()
	require.NoError(t, s.Start())
	t.Cleanup(func() { _, _ = s.Process.Signal(syscall.SIGTERM), s.Wait() })
	return s
}

func TestSystemdHearsOfReadinessAndHealthUntilTheClusterHasDrained(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	const moreThanWereWaiting = 15 // A socket holds 10 notices, or 11 with one being sent.
	up := c.startUnit(t, "hotpin.service", "", "HOTPIN_PORT=0", "HOTPIN_DRAIN_TIMEOUT=5m", "HOTPIN_EXECUTORS=0")
	require.Equal(t, []string{"READY=1", "WATCHDOG=1", "WATCHDOG=1"}, up.manager.Hear(3), "up speaks for its members")
	c.connectFromFile()
	c.signal(c.member("storage-1").Pid, syscall.SIGKILL)
	c.awaitEvent("departure", "lost")
	assert.Len(t, up.manager.Hear(moreThanWereWaiting), moreThanWereWaiting, "and goes on when it has restarted one")

	executor := c.startUnit(t, "hotpin@.service", "executor", "WATCHDOG_PID=1", "HOTPIN_THREADS=2")
	require.Equal(t, []string{"READY=1", "WATCHDOG=1"}, executor.manager.Hear(2))
	executor.manager.Fill() // A manager that reads no more must not keep the executor from stopping.
	c.await("storage to be back", func() bool { return c.member("storage-1") != nil })
	c.deployAs("f", "at_import")
	assert.NotContains(t, call[atImport](c, "f").Env, "NOTIFY_SOCKET")

	c.deploy("work")
	g := c.gate()
	result := c.background(c.Client, "work", g)
	c.awaitStarted(g, 1)

	require.NoError(t, up.Process.Signal(syscall.SIGTERM))
	assert.Len(t, up.manager.Hear(moreThanWereWaiting), moreThanWereWaiting)
	c.open(g)
	_, err := result()
	require.NoError(t, err)
	require.NoError(t, up.Wait())
	require.NoError(t, executor.Process.Signal(syscall.SIGTERM))
	require.NoError(t, executor.Wait())
}

func TestTheMembersUnitsMakeAClusterAndLeaveWithSuccess(t *testing.T) {
	t.Parallel()
	c, monitorAt, schedulerAt := newCluster(t), "tcp://127.0.0.1:"+testkit.FreePort(t), "tcp://127.0.0.1:"+testkit.FreePort(t)
	member := func(tier string, environment ...string) service {
		return c.startUnit(t, "hotpin@.service", tier, append(environment, "HOTPIN_JOIN="+monitorAt)...)
	}
	executor := member("executor")
	others := []service{member("scheduler", "HOTPIN_LISTEN="+schedulerAt, "HOTPIN_HTTP=127.0.0.1:0"), member("monitor", "HOTPIN_LISTEN="+monitorAt), member("storage")}
	for _, s := range append(others, executor) {
		require.Equal(t, []string{"READY=1", "WATCHDOG=1"}, s.manager.Hear(2), s.Args)
	}
	token, err := home.Dir(c.home).Token()
	require.NoError(t, err)
	c.env = []string{"HOTPIN_ADDRESS=" + schedulerAt, "HOTPIN_TOKEN=" + token}
	c.deploy("work")
	assert.Equal(t, "7\n", c.hotpin("call", "work", "7"))

	c.hotpin("drain", "executor-host")
	require.NoError(t, executor.Wait())
	for _, s := range others {
		require.NoError(t, s.Process.Signal(syscall.SIGTERM))
		require.NoError(t, s.Wait(), s.Args)
	}
}
