package e2e

import (
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/bench"
	pb "github.com/hotpin/hotpin/messages"
)

var tiers = []string{"monitor-1", "scheduler-1", "executor-1", "storage-1"}

// The steps share one state folder, since to start a cluster costs more than most of them do.
func TestTheLifeOfALocalCluster(t *testing.T) {
	c := start(t)
	c.deploy("echo")
	c.deploy("echo", "--min-replicas=2", "--max-replicas=2")
	c.checkEachTierIsAProcessWithItsOwnLog()
	c.checkEveryListenerIsOnLoopback()
	c.checkAMemberOfAnotherProtocolIsToldSoAndExits()
	c.checkASecondClusterIsSeparate()
	c.checkCallsGoOnWhileTheMonitorIsFrozen()
	c.checkAnyMemberThatDiesIsRestarted()

	c.deploy("nap")
	c.hotpin("delete", "nap")
	token := c.file.Token
	c.checkDownLetsCallsEnd()
	assert.Empty(t, c.processes())
	assert.NoFileExists(t, filepath.Join(c.home, "cluster.json"))

	c.up("--drain-timeout=200ms")
	assert.Equal(t, token, c.file.Token)
	assert.Equal(t, 7, call[int](c, "echo", 7))
	c.awaitReplicas("echo", 2)
	assert.EqualValues(t, 2, c.function("echo").Version)
	assert.Nil(t, c.function("nap"))
	g := c.gate()
	cut := c.background(c.Client, "work", g)
	c.awaitStarted(g, 1)
	c.hotpin("down")

	// The client of the call that was cut looks for another scheduler for some seconds, so the next step runs meanwhile.
	c.up()
	c.checkMembersRotateTheirLogsAndDrainAfterTheSupervisorIsKilled()
	_, err := cut()
	require.ErrorIs(t, err, pb.ErrUnavailable)
	assert.ErrorContains(t, err, "drain-timeout", "down cuts calls at its deadline, and says so")
}

func (c *cluster) checkEachTierIsAProcessWithItsOwnLog() {
	pids := map[uint32]bool{}
	for _, name := range tiers {
		pids[c.member(name).GetPid()] = true
		assert.FileExists(c.t, filepath.Join(c.home, "logs", name+".log"))
	}
	assert.Len(c.t, pids, 4)
	for _, secret := range []string{"cluster.json", "token"} {
		info, err := os.Stat(filepath.Join(c.home, secret))
		require.NoError(c.t, err)
		assert.Equal(c.t, os.FileMode(0o600), info.Mode().Perm())
	}
}

func (c *cluster) checkASecondClusterIsSeparate() {
	second := newCluster(c.t)
	second.up("--executors=0")
	assert.Contains(c.t, second.refused("call", "echo"), "no function")
	second.hotpin("down")
	assert.Equal(c.t, 1, call[int](c, "echo", 1))
}

func (c *cluster) checkCallsGoOnWhileTheMonitorIsFrozen() {
	monitor := c.member("monitor-1").Pid
	c.signal(monitor, syscall.SIGSTOP)
	c.mapNumbers(c.Client, "echo", 500)
	c.signal(monitor, syscall.SIGCONT)
}

func (c *cluster) checkAnyMemberThatDiesIsRestarted() {
	for _, name := range tiers {
		before, killed := c.awaitReplicas("echo", 2), c.member(name).Pid
		c.signal(killed, syscall.SIGKILL)
		c.await(name+" to come back", func() bool {
			status, _ := c.Status(c.ctx)
			return len(status.GetMembers()) == 4 && c.member(name).GetPid() != killed
		})
		assert.Equal(c.t, name, call[string](c, "echo", name))
		if after := c.awaitReplicas("echo", 2); name != "executor-1" {
			assert.Equal(c.t, []uint32{before[0].Pid, before[1].Pid}, []uint32{after[0].Pid, after[1].Pid}, "replicas outlive %s", name)
		}
	}
}

func (c *cluster) checkDownLetsCallsEnd() {
	c.deploy("work", "--max-replicas=1")
	g := c.gate()
	running, queued := c.background(c.Client, "work", g), c.background(c.Client, "work", g)
	c.awaitStarted(g, 1)
	c.await("a queued call", func() bool { return c.function("work").GetQueued() == 1 })
	c.downLetsEnd(g, running, queued)
}

// downLetsEnd opens a gate once `down` refuses calls of "echo", and requires the calls behind it to succeed.
func (c *cluster) downLetsEnd(g gate, waits ...func() (string, error)) {
	down := c.command("down")
	require.NoError(c.t, down.Start())
	// A new client asks, since one that was connected would first wait for another scheduler.
	c.await("new calls to be refused", func() bool { return c.command("call", "echo").Run() != nil })
	c.open(g)
	for _, wait := range waits {
		_, err := wait()
		require.NoError(c.t, err)
	}
	require.NoError(c.t, down.Wait())
}

func TestATakenPortIsNamedAndLeavesNothingRunning(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	address, port := taken.Addr().String(), strconv.Itoa(taken.Addr().(*net.TCPAddr).Port)

	c := newCluster(t)
	for _, row := range []struct {
		args             []string
		address, setting string
	}{
		{[]string{"up", "-d", "--port", port, "--http-port=0"}, address, "--port"},
		{[]string{"up", "--port=0", "--http-port", port}, address, "--http-port"},
		{[]string{"scheduler", "--listen", "tcp://" + address, "--join", "tcp://" + address}, address, "--listen"},
		{[]string{"scheduler", "--listen=tcp://127.0.0.1:0", "--http", address, "--join", "tcp://" + address}, address, "--http"},
		{[]string{"executor", "--listen", "tcp://" + address, "--join", "tcp://" + address}, address, "--listen"},
		{[]string{"monitor", "--listen=curve://192.0.2.1:0"}, "192.0.2.1:0", "--listen"},
	} {
		said := c.refused(row.args...)
		assert.Contains(t, said, row.address)
		assert.Contains(t, said, "choose another with "+row.setting)
		assert.Empty(t, c.processes())
	}
}

// `make bench-calls` holds the figures to their targets. This only checks that the command takes each of them.
func TestBenchMeasuresEveryPath(t *testing.T) {
	t.Parallel()
	command, said := newCluster(t).command("bench", "--json", "--calls="+strconv.Itoa(bench.InFlight)), &strings.Builder{}
	command.Stderr = said
	output, err := command.Output()
	require.NoError(t, err, said.String())
	var report bench.Report
	require.NoError(t, json.Unmarshal(output, &report))
	for _, path := range []bench.Speed{report.BareEcho, report.Scheduler, report.Direct} {
		assert.Positive(t, min(path.P50Micros, path.CallsPerSecond), "%s", output)
	}
	assert.Positive(t, min(report.StartSeconds, report.Idle.PSSMiB, report.Idle.CPUPercent), "%s", output)
}
