package e2e

import (
	"archive/zip"
	"bytes"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"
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

func TestLeadersAndMembersAreReplaced(t *testing.T) {
	c := start(t, "--monitors=2", "--schedulers=2", "--executors=2")
	c.deploy("steady", "--min-replicas=2", "--max-replicas=2")
	c.hotpin("deploy", c.source("print('loaded')\ndef chatty(): pass")+":chatty", "--min-replicas=1")
	// The freeze comes first, because a monitor that has been killed and restarted has none of the earlier output.
	c.subtest("a frozen leader's successor adopts the replicas and the history", replaceLeader(syscall.SIGSTOP))
	c.subtest("so does a killed leader's", replaceLeader(syscall.SIGKILL))
	c.subtest("any member drains under load and fails no call", drainUnderLoad)
}

func replaceLeader(signal syscall.Signal) func(*testing.T, *cluster) {
	return func(t *testing.T, c *cluster) {
		pids, load, old := c.replicaPids("steady", 2), c.startLoad(), c.leader()
		pins, deploys := len(c.events("pin")), len(c.events("deploy"))

		c.signal(old.Pid, signal)
		c.deploy("nap", "--name=after-"+old.Name, "--min-replicas=1")
		assert.NotEqual(t, old.Pid, c.leader().Pid)
		c.awaitDeparture(old.Name, "scheduler-1", "storage-1")
		if signal == syscall.SIGSTOP {
			c.signal(old.Pid, syscall.SIGCONT)
		}
		c.awaitMembers(7)
		load.stop()

		assert.NotEqual(t, old.Pid, c.leader().Pid, "a deposed leader comes back as a standby")
		assert.Equal(t, pids, c.replicaPids("steady", 2))
		assert.Len(t, c.events("pin"), pins+1)
		assert.Len(t, c.events("deploy"), deploys+1)
		assert.Empty(t, c.events("unpin"))
		assert.Equal(t, "loaded\n", c.hotpin("logs", "chatty"))
		assert.Contains(t, c.hotpin("explain", "steady"), "a replica starts in", "what was learned has come through storage")
	}
}

func drainUnderLoad(t *testing.T, c *cluster) {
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

func TestCallsAndChangesMoveToAnotherScheduler(t *testing.T) {
	c := start(t, "--schedulers=2")
	c.deploy("steady", "--max-replicas=2", "--min-replicas=2")
	c.subtest("a deploy outlives the killed scheduler that passed it on", killedScheduler)
	c.connectFromFile()
	c.subtest("what a frozen scheduler held does not undo later changes", frozenScheduler)
}

// repeats counts the changes that have reached the leader more than once.
func (c *cluster) repeats() int {
	log, _ := os.ReadFile(home.Dir(c.home).Log("monitor-1"))
	return strings.Count(string(log), "a request came again")
}

func killedScheduler(t *testing.T, c *cluster) {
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
	load, killed := c.startLoad(), c.member("scheduler-1")
	c.signal(killed.Pid, syscall.SIGKILL)
	c.awaitDeparture(killed.Name, "monitor-1", "scheduler-2", "storage-1")
	load.stop()
	c.await("the deploy to reach the leader again", func() bool { return c.repeats() > 0 })
	c.open(g)

	require.NoError(t, deploying.Wait())
	assert.Equal(t, -1, call[int](c, "f", 1))
	assert.Len(t, c.events("deploy"), 3, "one of steady and two of f")
	_, err := c.Rollback(c.ctx, "f")
	require.NoError(t, err)
	assert.Equal(t, 1, call[int](c, "f", 1))
	c.awaitMembers(5)
	c.mapNumbers(c.connect(killed.Address), "steady", 10)
}

func zipOf(t *testing.T, name, content string) []byte {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	require.NoError(t, errors.Join(w.AddFS(fstest.MapFS{name: {Data: []byte(content)}}), w.Close()))
	return archive.Bytes()
}

func frozenScheduler(t *testing.T, c *cluster) {
	deploy := func(name, symbol string) error {
		_, err := c.Deploy(c.ctx, client.Deployment{Name: name, File: fixtures, Symbol: symbol})
		return err
	}
	require.NoError(t, deploy("revived", "echo"))
	archive := zipOf(t, "f.py", "def f(x): return 'old'")
	load, repeats := c.startLoad(), c.repeats()
	lastHeard, frozen := time.Now(), c.member("scheduler-1")
	c.signal(frozen.Pid, syscall.SIGSTOP)
	var held errgroup.Group // Each change is sent to the frozen scheduler, and then to the other.
	held.Go(func() error { return c.Store().Set(c.ctx, "overwritten", "old", 0) })
	held.Go(func() error { return c.Store().Delete(c.ctx, "restored") })
	held.Go(func() error { // A deploy of an archive is one request. Any other would first wait to hear which files are missing.
		f := &pb.Function{Name: "replaced", File: "f.py", Symbol: "f"}
		_, err := c.DeployBundles(c.ctx, &pb.Deploy{Functions: []*pb.Function{f}}, [][]byte{archive})
		return err
	})
	held.Go(func() error { return c.Delete(c.ctx, "revived") })
	require.NoError(t, held.Wait())
	c.await("its departure", func() bool {
		return strings.Contains(c.awaitDeparture(frozen.Name, "monitor-1", "scheduler-2", "storage-1").Reason, "silent")
	})
	load.stop()
	assert.NotEqual(t, frozen.Address, c.Scheduler())
	require.NoError(t, errors.Join(c.Store().Set(c.ctx, "overwritten", "new", 0), c.Store().Set(c.ctx, "restored", "new", 0),
		deploy("replaced", "echo"), deploy("revived", "echo")))

	c.signal(frozen.Pid, syscall.SIGCONT)
	if time.Since(lastHeard) < 14*time.Second { // From 15 s it may drop the client's connection, and what that held, unread.
		c.await("its changes to reach the leader", func() bool { return c.repeats() >= repeats+2 })
	}
	c.awaitMembers(5)
	thawed := c.connect(frozen.Address)
	c.mapNumbers(thawed, "steady", 10)
	for _, key := range []string{"overwritten", "restored"} {
		value, err := thawed.Store().Get(c.ctx, key)
		require.NoError(t, err)
		assert.JSONEq(t, `"new"`, string(value.Data))
	}
	assert.Equal(t, 1, call[int](c, "replaced", 1))
	assert.Equal(t, 1, call[int](c, "revived", 1))
}

func TestARestartedSchedulerIsRejoinedAndEndsEveryCall(t *testing.T) {
	c := start(t, "--policy=threshold")
	c.deploy("work", "--name=again", "--max-replicas=1", "--min-replicas=1")
	c.deploy("work", "--name=once", "--max-replicas=1", "--min-replicas=1", "--retries=0")
	pids, g := slices.Concat(c.replicaPids("again", 1), c.replicaPids("once", 1)), c.gate()
	assert.Contains(t, c.hotpin("explain", "once"), "under the threshold policy")
	again, once := c.background(c.Client, "again", g), c.background(c.Client, "once", g)
	c.awaitStarted(g, 2)

	c.signal(c.member("scheduler-1").Pid, syscall.SIGKILL)
	_, err := once()
	require.ErrorIs(t, err, pb.ErrCrashed)
	require.ErrorContains(t, err, "its scheduler was lost")
	c.awaitStarted(g, 3) // The retry needs the only replica, so the first attempt must have been cancelled.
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
	c.file.Token = "a token that is long enough"
	c.env = []string{"HOTPIN_ADDRESS=" + schedulerAt, "HOTPIN_TOKEN=" + c.file.Token, "HOTPIN_STORE=" + redis.URL()}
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
	assert.Regexp(t, "cannot take its code: the store redis://127.0.0.1:\\d+ failed", c.refused("deploy", fixtures+":nap"))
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
