package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
)

// goDirect calls a function that returns a number as it is, until it answers while the scheduler is frozen.
func (c *cluster) goDirect(through *client.Client, function string) {
	c.t.Helper()
	scheduler := c.member("scheduler-1").Pid
	c.await("a call that needs no scheduler", func() bool {
		c.mapNumbers(through, function, 20)
		c.signal(scheduler, syscall.SIGSTOP)
		defer c.signal(scheduler, syscall.SIGCONT)
		ctx, cancel := context.WithTimeout(c.ctx, 200*time.Millisecond)
		defer cancel()
		_, err := through.Call(ctx, function, 0)
		return err == nil
	})
}

func TestDirectCallsAreCountedByTheScheduler(t *testing.T) {
	c := start(t)
	c.deploy("work", "--min-replicas=1", "--max-replicas=1")
	c.goDirect(c.Client, "work")
	counts := func() (traced, counted int) {
		trace, err := c.Trace(c.ctx)
		require.NoError(t, err)
		request, _ := http.NewRequestWithContext(c.ctx, http.MethodGet, c.doors.HTTP+"/metrics", nil)
		request.Header.Set("Authorization", "Bearer "+c.doors.Token)
		response, err := c.web.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		metrics, _ := io.ReadAll(response.Body)
		_, value, _ := strings.Cut(string(metrics), `hotpin_calls_total{function="work",member="scheduler-1",outcome="ok"}`)
		_, err = fmt.Sscan(value, &counted)
		require.NoError(t, err)
		return len(trace.Functions[0].RunMicros), counted
	}
	tracedBefore, countedBefore := counts()

	c.mapNumbers(c.Client, "work", 3000)

	traced, counted := counts()
	assert.Equal(t, 3000, traced-tracedBefore)
	assert.Equal(t, 3000, counted-countedBefore)
	assert.Zero(t, c.function("work").Running)
}

func TestADirectBacklogGetsReplicas(t *testing.T) {
	c := start(t)
	c.deploy("work")
	c.goDirect(c.Client, "work")
	g := c.gate()
	var waits []func() (string, error)
	for range 4 {
		waits = append(waits, c.background(c.Client, "work", g))
	}

	c.awaitStarted(g, 4)

	c.await("the status to show them", func() bool { return c.function("work").GetRunning() == 4 })
	c.open(g)
	for _, wait := range waits {
		_, err := wait()
		require.NoError(t, err)
	}
}

func TestDirectCallsKeepToTheirRetries(t *testing.T) {
	for retries := range 2 {
		t.Run(fmt.Sprint(retries), func(t *testing.T) {
			c := start(t)
			file := c.source("import os\ndef crash(x):\n    if isinstance(x, str):\n        open(x + '.started', 'a').write('run ')\n        os._exit(3)\n    return x\n")
			c.hotpin("deploy", file+":crash", "--max-replicas=1", fmt.Sprint("--retries=", retries))
			c.goDirect(c.Client, "crash")
			g := c.gate()

			_, err := c.Call(c.ctx, "crash", g) // Its one replica goes, so a retry is the scheduler's.

			require.ErrorIs(t, err, pb.ErrCrashed)
			assert.Len(t, g.started(), retries+1)
		})
	}
}

func TestDirectCallsLeaveAFrozenExecutor(t *testing.T) {
	c := start(t, "--executors=2")
	c.deploy("work", "--min-replicas=1", "--max-replicas=1")
	c.goDirect(c.Client, "work")
	g := c.gate()
	wait := c.background(c.Client, "work", g)
	c.awaitStarted(g, 1)
	executor := c.member(c.awaitReplicas("work", 1)[0].Node).Pid

	c.signal(executor, syscall.SIGSTOP)
	defer c.signal(executor, syscall.SIGCONT)

	c.awaitStarted(g, 2)
	c.open(g)
	pid, err := wait()
	require.NoError(t, err)
	assert.Equal(t, g.started()[1], pid)
}

func TestADirectCallEndsWithItsTimeoutOrItsClient(t *testing.T) {
	c := start(t)
	c.deploy("work", "--min-replicas=1", "--max-replicas=1")
	other := c.connect(c.doors.Address)
	c.goDirect(other, "work")

	_, err := other.Do(c.ctx, client.Request{Function: "work", Timeout: 300 * time.Millisecond}, c.gate())
	require.ErrorIs(t, err, pb.ErrTimedOut)

	g := c.gate()
	wait := c.background(other, "work", g)
	c.awaitStarted(g, 1)
	other.Close()
	_, err = wait()
	require.Error(t, err)
	assert.Equal(t, 7, call[int](c, "work", 7), "the one replica is free again, though the gate never opened")
	assert.Len(t, g.started(), 1)
}

func TestDirectCallsFollowDeploysAndDeletes(t *testing.T) {
	c := start(t)
	deploy := func(version int) {
		file := c.source("def f(x):\n    return %d if x == 'version' else x\n", version)
		_, err := c.Deploy(c.ctx, client.Deployment{File: file, Symbol: "f"})
		require.NoError(t, err)
	}
	for version := range 3 {
		deploy(version)
		assert.Equal(t, version, call[int](c, "f", "version"))
		c.goDirect(c.Client, "f")
	}

	require.NoError(t, c.Delete(c.ctx, "f"))
	_, err := c.Call(c.ctx, "f", 1)
	require.ErrorIs(t, err, pb.ErrNotFound)

	deploy(9)
	c.goDirect(c.Client, "f")
	assert.Equal(t, 9, call[int](c, "f", "version"))
}

func TestDownLetsDirectCallsEnd(t *testing.T) {
	c := start(t)
	c.deploy("work", "--min-replicas=1", "--max-replicas=1")
	c.deploy("echo")
	c.goDirect(c.Client, "work")
	g := c.gate()
	waits := c.queueDirect("work", g, 3)

	c.downLetsEnd(g, waits...)
}

// queueDirect has one call wait at a gate, and others behind it.
func (c *cluster) queueDirect(function string, g gate, queued uint32) (waits []func() (string, error)) {
	waits = append(waits, c.background(c.Client, function, g))
	c.awaitStarted(g, 1)
	for n := range queued {
		waits = append(waits, c.background(c.Client, function, g))
		c.await("it to be queued", func() bool { return c.function(function).GetQueued() == n+1 })
	}
	return waits
}

func TestCallsThatAreHandedBackAreNotRefused(t *testing.T) {
	c := start(t)
	source, err := os.ReadFile(fixtures)
	require.NoError(t, err)
	slowToLoad := c.source("%s\nimport time\ntime.sleep(0.5)\n", source)
	c.hotpin("deploy", slowToLoad+":work", "--min-replicas=1", "--max-replicas=1", "--max-queue=3")
	c.goDirect(c.Client, "work")
	g := c.gate()
	waits := c.queueDirect("work", g, 3)

	c.signal(c.replicaPids("work", 1)[0], syscall.SIGKILL)
	c.awaitStarted(g, 2)
	c.open(g)

	for _, wait := range waits {
		_, err := wait()
		require.NoError(t, err)
	}
}

func TestADirectBacklogIsStillHeardOfWhenItsSchedulerDies(t *testing.T) {
	c := start(t)
	c.deploy("work", "--min-replicas=1", "--max-replicas=1")
	other := c.connect(c.doors.Address)
	c.goDirect(other, "work")
	g := c.gate()
	waits := []func() (string, error){c.background(other, "work", g)}
	c.awaitStarted(g, 1)
	waits = append(waits, c.background(other, "work", g))
	c.await("a queued call", func() bool { return c.function("work").GetQueued() == 1 })
	old := c.member("scheduler-1").Pid

	c.signal(old, syscall.SIGKILL)

	c.await("a new scheduler to have it", func() bool {
		pid := c.member("scheduler-1").GetPid()
		return pid != 0 && pid != old && c.function("work").GetQueued() == 1
	})
	c.open(g)
	for _, wait := range waits {
		_, err := wait()
		require.NoError(t, err)
	}
}
