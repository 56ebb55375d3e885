package e2e

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
)

func (c *cluster) leader() (leader *pb.MemberSummary) {
	c.t.Helper()
	c.await("a leader", func() bool {
		status, _ := c.Status(c.ctx)
		return slices.ContainsFunc(status.GetMembers(), func(m *pb.MemberSummary) bool {
			leader = m
			return m.Leader
		})
	})
	return leader
}

func (c *cluster) awaitMembers(n int) {
	c.t.Helper()
	c.await("every member to join", func() bool {
		status, _ := c.Status(c.ctx)
		return len(status.GetMembers()) == n
	})
}

func (c *cluster) replicaPids(function string, n int) (pids []uint32) {
	c.t.Helper()
	for _, r := range c.awaitReplicas(function, n) {
		pids = append(pids, r.Pid)
	}
	slices.Sort(pids)
	return pids
}

// awaitDeparture waits until a member's latest departure has been acknowledged by these, among others.
func (c *cluster) awaitDeparture(member string, ackers ...string) (departure *pb.Event) {
	c.t.Helper()
	c.await("the departure of "+member+" to be acknowledged", func() bool {
		for _, departure = range slices.Backward(c.events("departure")) {
			if departure.Member == member {
				return !slices.ContainsFunc(ackers, func(name string) bool { return !slices.Contains(departure.AckedBy, name) })
			}
		}
		return false
	})
	return departure
}

// awaitRepeats waits until the leader has had n sendings of changes that it knew of.
func (c *cluster) awaitRepeats(n int) {
	c.t.Helper()
	c.await("requests to reach the leader again", func() bool {
		log, _ := os.ReadFile(home.Dir(c.home).Log("monitor-1"))
		return strings.Count(string(log), "a request came again") >= n
	})
}

// alone starts a member that nothing restarts.
func (c *cluster) alone(args ...string) *exec.Cmd {
	c.t.Helper()
	cmd := c.command(args...)
	cmd.Stderr = c.logFile()
	require.NoError(c.t, cmd.Start())
	c.t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Process.Signal(syscall.SIGINT)
		_ = cmd.Wait()
	})
	return cmd
}

func TestANewLeaderAdoptsTheReplicasAndTheHistory(t *testing.T) {
	for name, signal := range map[string]syscall.Signal{"killed": syscall.SIGKILL, "frozen": syscall.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			c := start(t, "--monitors=2", "--executors=2")
			c.deploy("steady", "--min-replicas=2", "--max-replicas=2")
			c.hotpin("deploy", c.source("print('loaded')\ndef chatty(): pass")+":chatty", "--min-replicas=1")
			pids, load, old := c.replicaPids("steady", 2), c.startLoad(), c.leader()

			c.signal(old.Pid, signal)
			c.deploy("nap", "--min-replicas=1")
			assert.NotEqual(t, old.Pid, c.leader().Pid)
			c.awaitDeparture(old.Name, "scheduler-1", "storage-1")
			if signal == syscall.SIGSTOP {
				c.signal(old.Pid, syscall.SIGCONT)
			}
			c.awaitMembers(6)
			load.stop()

			assert.NotEqual(t, old.Pid, c.leader().Pid, "a deposed leader comes back as a standby")
			assert.Equal(t, pids, c.replicaPids("steady", 2))
			assert.Len(t, c.events("pin"), 4)
			assert.Len(t, c.events("deploy"), 3)
			assert.Empty(t, c.events("unpin"))
			assert.Equal(t, "loaded\n", c.hotpin("logs", "chatty"))
		})
	}
}

func TestAnyMemberDrainsUnderLoadAndFailsNoCall(t *testing.T) {
	c := start(t, "--monitors=2", "--schedulers=2", "--executors=2")
	c.deploy("steady", "--retries=0", "--max-replicas=1")
	load := c.startLoad()
	for _, name := range []string{c.awaitReplicas("steady", 1)[0].Node, "scheduler-1", c.leader().Name} {
		pid := c.member(name).Pid
		assert.Contains(t, c.hotpin("drain", name), name+" has left")
		assert.Contains(t, c.awaitDeparture(name, c.leader().Name, "scheduler-2", "storage-1").Reason, "left")
		c.awaitGone([]int{int(pid)})
		load.goesOn()
	}
	load.stop()
	c.awaitMembers(4)
	c.awaitEvent("departure", "all 8 of its threads acknowledged")
	assert.Contains(t, c.refused("drain", "scheduler-2"), "the last scheduler")
	assert.Equal(t, "1\n", c.hotpin("call", "steady", "1"))
}

func TestADrainCutsCallsAtItsDeadline(t *testing.T) {
	c, node, _, wait := busyNode(t, "--retries=0")
	c.hotpin("drain", node.Name, "--timeout=300ms")
	_, err := wait()
	require.ErrorContains(t, err, "drain-timeout")
}

func TestCallsMoveFromASchedulerThatDiesOrFreezes(t *testing.T) {
	for name, signal := range map[string]syscall.Signal{"killed": syscall.SIGKILL, "frozen": syscall.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			c := start(t, "--schedulers=2")
			c.deploy("steady", "--max-replicas=2", "--min-replicas=2")
			load, first := c.startLoad(), c.member("scheduler-1")
			c.signal(first.Pid, signal)
			c.awaitDeparture(first.Name, "monitor-1", "scheduler-2", "storage-1")
			load.stop()
			if signal == syscall.SIGSTOP {
				c.signal(first.Pid, syscall.SIGCONT)
			}
			c.awaitMembers(5)
			c.mapNumbers(c.connect(first.Address), "steady", 10)
		})
	}
}

func TestWhatAFrozenSchedulerHeldDoesNotUndoLaterChanges(t *testing.T) {
	c := start(t, "--schedulers=2")
	deploy := func(through *client.Client, name, symbol string) error {
		_, err := through.Deploy(c.ctx, client.Deployment{Name: name, File: fixtures, Symbol: symbol})
		return err
	}
	require.NoError(t, deploy(c.Client, "revived", "echo"))
	lastHeard, frozen := time.Now(), c.member("scheduler-1")
	c.signal(frozen.Pid, syscall.SIGSTOP)
	var held errgroup.Group // Each is sent to it, and then to the other.
	held.Go(func() error { return c.Store().Set(c.ctx, "overwritten", "old", 0) })
	held.Go(func() error { return c.Store().Delete(c.ctx, "restored") })
	held.Go(func() error { return deploy(c.Client, "replaced", "fail") })
	held.Go(func() error { return c.Delete(c.ctx, "revived") })
	require.NoError(t, held.Wait())
	assert.NotEqual(t, frozen.Address, c.Scheduler())
	require.NoError(t, errors.Join(c.Store().Set(c.ctx, "overwritten", "new", 0), c.Store().Set(c.ctx, "restored", "new", 0),
		deploy(c.Client, "replaced", "echo"), deploy(c.Client, "revived", "echo")))

	c.signal(frozen.Pid, syscall.SIGCONT)
	if time.Since(lastHeard) < 14*time.Second { // From 15 s it may drop the client's connection, and what that held, unread.
		c.awaitRepeats(2)
	}
	thawed := c.connect(frozen.Address)
	for _, key := range []string{"overwritten", "restored"} {
		value, err := thawed.Store().Get(c.ctx, key)
		require.NoError(t, err)
		assert.JSONEq(t, `"new"`, string(value.Data))
	}
	assert.Equal(t, 1, call[int](c, "replaced", 1))
	assert.Equal(t, 1, call[int](c, "revived", 1))
}

func TestADeployOutlivesTheSchedulerThatPassedItOn(t *testing.T) {
	c := start(t, "--schedulers=2")
	g := c.gate()
	c.deploy("echo", "--name=f")
	slow := c.source(`import os, time
with open(%[1]q + ".started", "a") as notes:
    print(os.getpid(), file=notes)
while not os.path.exists(%[1]q):
    time.sleep(0.01)
def f(n): return -n`, g)
	var deploying errgroup.Group
	deploying.Go(func() error {
		_, err := c.Deploy(c.ctx, client.Deployment{File: slow, Symbol: "f"})
		return err
	})
	c.awaitStarted(g, 1)
	c.signal(c.member("scheduler-1").Pid, syscall.SIGKILL)
	c.awaitRepeats(1)
	c.open(g)

	require.NoError(t, deploying.Wait())
	assert.Equal(t, -1, call[int](c, "f", 1))
	assert.Len(t, c.events("deploy"), 2)
	_, err := c.Rollback(c.ctx, "f")
	require.NoError(t, err)
	assert.Equal(t, 1, call[int](c, "f", 1))
}

func TestARestartedSchedulerIsRejoinedAndEndsEveryCall(t *testing.T) {
	c := start(t)
	c.deploy("work", "--name=again", "--max-replicas=1", "--min-replicas=1")
	c.deploy("work", "--name=once", "--max-replicas=1", "--min-replicas=1", "--retries=0")
	pids, g := slices.Concat(c.replicaPids("again", 1), c.replicaPids("once", 1)), c.gate()
	again, once := c.background(c.Client, "again", g), c.background(c.Client, "once", g)
	c.awaitStarted(g, 2)

	c.signal(c.member("scheduler-1").Pid, syscall.SIGKILL)
	_, err := once()
	require.ErrorIs(t, err, pb.ErrCrashed)
	require.ErrorContains(t, err, "its scheduler was lost")
	c.open(g)
	_, err = again()
	require.NoError(t, err)
	assert.Len(t, g.started(), 3)
	assert.Equal(t, pids, slices.Concat(c.replicaPids("again", 1), c.replicaPids("once", 1)))
}

// Members that run alone, on CURVE and Redis, as they would on several machines.
func TestPinnedFunctionsOutliveTheMonitorsAndStorage(t *testing.T) {
	t.Parallel()
	c, redis := newCluster(t), testkit.StartRedis(t)
	monitorAt, schedulerAt := "curve://127.0.0.1:"+testkit.FreePort(t), "curve://127.0.0.1:"+testkit.FreePort(t)
	c.doors.Token = "a token that is long enough"
	c.env = []string{"HOTPIN_ADDRESS=" + schedulerAt, "HOTPIN_TOKEN=" + c.doors.Token, "HOTPIN_STORE=" + redis.URL()}
	run := func(tier, name string, flags ...string) *exec.Cmd {
		return c.alone(append([]string{tier, "--name=" + name, "--join=" + monitorAt, "--listen=curve://127.0.0.1:0"}, flags...)...)
	}
	kill := func(member *exec.Cmd) {
		require.NoError(t, member.Process.Kill())
		require.Error(t, member.Wait())
	}
	monitor, storageA, storageB := run("monitor", "monitor", "--listen="+monitorAt), run("storage", "a"), run("storage", "b")
	run("scheduler", "scheduler", "--listen="+schedulerAt, "--http=127.0.0.1:0")
	run("executor", "stays", "--threads=2")
	c.await("the scheduler", func() bool { return c.command("ping", schedulerAt).Run() == nil })
	c.Client = c.connect(schedulerAt)
	c.awaitMembers(5)
	c.deploy("steady", "--min-replicas=1", "--max-replicas=1")
	goes := run("executor", "goes", "--threads=2")
	c.awaitMembers(6)
	pids, load := c.replicaPids("steady", 1), c.startLoad()

	kill(monitor)
	require.NoError(t, goes.Process.Signal(syscall.SIGTERM))
	require.NoError(t, goes.Wait())
	assert.Contains(t, c.refused("status"), "pinned functions still answer")
	load.goesOn()
	run("monitor", "monitor", "--listen="+monitorAt)
	assert.Contains(t, c.awaitDeparture("goes", "a", "b", "scheduler").Reason, "lists it, but it does not report")
	assert.Equal(t, pids, c.replicaPids("steady", 1))

	kill(storageA)
	c.deploy("echo")
	redis.Kill()
	assert.Regexp(t, "storage cannot take its code: the store redis://127.0.0.1:\\d+ failed", c.refused("deploy", fixtures+":nap"))
	redis.Start()
	c.await("a deploy to work", func() bool { return c.command("deploy", fixtures+":echo").Run() == nil })
	kill(storageB)
	c.awaitDeparture("b", "scheduler")
	assert.Contains(t, c.refused("deploy", fixtures+":nap"), "no storage member is up")
	_, err := c.Submit(c.ctx, client.Submission{Function: "steady"}, 1)
	require.ErrorIs(t, err, pb.ErrUnavailable)
	load.stop()

	c.signal(pids[0], syscall.SIGKILL)
	c.awaitEvent("crash", "SIGKILL")
	assert.Equal(t, 1, call[int](c, "steady", 1), "the leader still pins a bundle that an executor has")
}

func TestAClusterFollowsRedisThroughASentinelFailover(t *testing.T) {
	t.Parallel()
	url, primary := testkit.StartSentinel(t)
	c := newCluster(t)
	c.up("--store="+url, "--monitors=2")
	c.deploy("steady", "--max-replicas=1")
	id, load := c.submit("--delay=1s", "steady", "7"), c.startLoad()
	primary.Kill()
	c.await("the new primary to refuse a deploy, as it has no replica", func() bool {
		said, _ := c.command("deploy", fixtures+":echo").CombinedOutput()
		return strings.Contains(string(said), "it has no replica")
	})
	old := c.leader()
	c.signal(old.Pid, syscall.SIGKILL)
	c.await("another monitor to lead all the same", func() bool { return c.leader().Pid != old.Pid })
	c.awaitStore("without a replica", (*pb.StoreSummary).GetLacksReplica)
	load.goesOn()

	primary.Replicas[0].StartReplica()
	c.await("a deploy to work", func() bool { return c.command("deploy", fixtures+":echo").Run() == nil })
	assert.Equal(t, "7\n", c.hotpin("result", id))
	load.stop()
}
