package e2e

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/launcher"
	pb "github.com/hotpin/hotpin/messages"
)

// deployNeedy deploys the fixture "needy" with no retries, and the two functions that it calls.
func (c *cluster) deployNeedy() {
	c.deploy("needy", "--retries=0", "--max-replicas=1")
	c.deploy("echo")
	c.deploy("counted")
}

// startJob returns once a job is waiting at a new gate.
func (c *cluster) startJob(function string) (id string, g gate) {
	g = c.gate()
	id = c.submit(function, string(g))
	c.awaitStarted(g, 1)
	return id, g
}

func (c *cluster) awaitRefusal() {
	c.await("clients to be refused", func() bool { return c.command("status").Run() != nil })
}

func (c *cluster) killSupervisor() {
	supervisor, err := launcher.Supervisor(home.Dir(c.home))
	require.NoError(c.t, err)
	c.signal(uint32(supervisor), syscall.SIGKILL)
	c.await("the supervisor to go", func() bool { return !alive(supervisor) })
}

// beginUp starts `up -d`, and returns as soon as that has printed its first line.
func (c *cluster) beginUp() (up *exec.Cmd, said string) {
	up = c.command("up", "-d", "--port=0")
	output, err := up.StderrPipe()
	require.NoError(c.t, err)
	up.Stdout = up.Stderr
	require.NoError(c.t, up.Start())
	said, _ = bufio.NewReader(output).ReadString('\n')
	return up, said
}

func TestUpWaitsForAStoreThatIsSlowToOpen(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	store := home.Dir(c.home).Store()
	require.NoError(t, syscall.Mkfifo(store, 0o600)) // Opening it blocks until it has a writer.
	up, said := c.beginUp()
	assert.Contains(t, said, "Waiting for storage to open the store")
	require.NoError(t, os.Rename(store, store+".pipe")) // Otherwise the storage member would block again when it is restarted.
	require.NoError(t, os.WriteFile(store+".pipe", nil, 0))
	require.Error(t, up.Wait(), "an empty store ends the wait")
}

func TestARunningJobCanUseTheClusterWhileItStops(t *testing.T) {
	c := start(t, "--schedulers=2")
	c.deployNeedy()
	finishes := func(id string, g gate) {
		assert.Equal(t, "[1,2,3]\n", c.hotpin("result", id))
		assert.Len(t, g.started(), 1)
	}

	id, g := c.startJob("needy")
	down := c.command("down")
	require.NoError(t, down.Start())
	c.awaitRefusal()
	c.open(g)
	require.NoError(t, down.Wait())
	c.up() // The functions that it calls have no replica from now on.
	finishes(id, g)

	id, g = c.startJob("needy")
	c.killSupervisor() // Every member then gets SIGTERM at once.
	c.awaitRefusal()
	assert.Contains(t, c.refused("status"), "is stopping")
	up, said := c.beginUp()
	assert.Contains(t, said, "Waiting for its members (executor-1, monitor-1, scheduler-1, storage-1)")
	c.open(g)
	require.NoError(t, up.Wait())
	c.connectFromFile()
	finishes(id, g)

	c.startJob("needy")
	c.killSupervisor()
	assert.Contains(t, c.hotpin("down", "--timeout=0s"), "hotpin is down")
	assert.Empty(t, c.processes())
	assert.Contains(t, c.refused("status"), "no cluster is running")
}

func TestAStopThatCutsJobsSpendsNoRetry(t *testing.T) {
	c := start(t)
	c.deploy("work", "--retries=1", "--max-replicas=1")
	c.deploy("work", "--name=once", "--retries=0", "--max-replicas=1")
	again, g := c.startJob("work")
	cut, onceGate := c.startJob("once")
	waiting := c.submit("once", "7")
	c.deploy("echo", "--retries=0", "--min-replicas=1", "--max-replicas=1")
	c.signal(c.awaitReplicas("echo", 1)[0].Pid, syscall.SIGSTOP)
	inSocket := c.submit("echo", "8")
	c.await("the job to be sent to the frozen worker", func() bool { return c.function("echo").GetRunning() == 1 })

	forceDown := func() { c.hotpin("down", "--timeout=0s") }
	for i, stop := range []func(){forceDown, func() { c.signalAll(syscall.SIGTERM) }, func() { c.signalAll(syscall.SIGINT) }, forceDown} {
		stop()
		forceDown()
		c.up()
		c.awaitStarted(g, i+2)
	}
	c.open(g)
	c.hotpin("result", again)
	assert.Equal(t, "7\n", c.hotpin("result", waiting))
	assert.Equal(t, "8\n", c.hotpin("result", inSocket))
	_, err := c.Result(c.ctx, cut)
	require.ErrorIs(t, err, pb.ErrCrashed)
	assert.Len(t, onceGate.started(), 1)
}

// HOTPIN_TEST_FREEZE makes the freeze longer, to reach the limits that cannot be set.
func TestNothingNoticesAFreezeOfTheWholeCluster(t *testing.T) {
	freeze, _ := time.ParseDuration(os.Getenv("HOTPIN_TEST_FREEZE"))
	freeze = max(freeze, 5*time.Second)
	c := start(t, "--monitors=2", "--schedulers=2")
	c.deployNeedy()
	c.deploy("work", "--retries=0", "--timeout=4s", "--concurrency=2")
	c.deploy("work", "--name=serial", "--retries=0", "--timeout=4s")
	needy, needyGate := c.startJob("needy")
	jobs, g := []string{needy}, c.gate()
	for _, function := range []string{"work", "serial"} {
		id, err := c.Submit(c.ctx, client.Submission{Function: function, Timeout: 4 * time.Second}, g)
		require.NoError(t, err)
		jobs = append(jobs, id)
	}
	c.awaitStarted(g, 2)

	pids := c.processes()
	for _, pid := range pids {
		_ = syscall.Kill(pid, syscall.SIGSTOP) // A spare replica may have gone.
	}
	time.Sleep(freeze)
	c.open(g)
	c.open(needyGate)
	for _, pid := range pids {
		_ = syscall.Kill(pid, syscall.SIGCONT)
		time.Sleep(500 * time.Millisecond / time.Duration(len(pids)))
	}

	for _, id := range jobs {
		c.hotpin("result", id)
	}
	assert.Len(t, g.started(), 2)
	c.connectFromFile()
	assert.Empty(t, c.events("departure"))
	assert.Equal(t, 1, strings.Count(c.hotpin("events"), "holds the lease"))

	c.subtest("afterwards the only executor, as it drains, starts what its last job needs", func(_ *testing.T, c *cluster) {
		id, g := c.startJob("needy")
		c.signal(c.member("executor-1").Pid, syscall.SIGTERM)
		c.awaitReplicas("echo", 0)
		c.awaitReplicas("counted", 0)
		c.open(g)
		assert.Equal(c.t, "[1,2,3]\n", c.hotpin("result", id))
		c.awaitEvent("departure", "left")
	})
}
