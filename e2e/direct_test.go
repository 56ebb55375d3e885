package e2e

import (
	"context"
	"fmt"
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

// The subtests run in order, since goDirect freezes the scheduler, and the last two end processes.
func TestTheDirectPath(t *testing.T) {
	c := start(t, "--executors=2")
	c.deploy("work", "--min-replicas=1", "--max-replicas=1")
	c.subtest("the scheduler counts its calls", directCallsAreCounted)
	c.subtest("a call ends with its timeout or its client", directCallEndsEarly)
	c.subtest("it follows deploys and deletes", directCallsFollowDeploys)
	c.subtest("calls leave a frozen executor", directCallsLeaveAFrozenExecutor)
	c.subtest("a backlog is still reported when the scheduler dies", directBacklogSurvivesItsScheduler)
	c.subtest("down lets its calls end", func(_ *testing.T, c *cluster) {
		c.deploy("echo")
		c.goDirect(c.Client, "work")
		g := c.gate()
		c.downLetsEnd(g, c.queueDirect("work", g)...)
	})
}

func directCallsAreCounted(t *testing.T, c *cluster) {
	c.goDirect(c.Client, "work")
	counts := func() (traced, counted int) {
		trace, err := c.Trace(c.ctx)
		require.NoError(t, err)
		_, value, _ := strings.Cut(c.get("/metrics"), `hotpin_calls_total{function="work",member="scheduler-1",outcome="ok"}`)
		_, err = fmt.Sscan(value, &counted)
		require.NoError(t, err)
		return len(trace.Functions[0].RunMicros), counted
	}
	tracedBefore, countedBefore := counts()

	c.mapNumbers(c.Client, "work", 300)

	traced, counted := counts()
	assert.Equal(t, 300, traced-tracedBefore)
	assert.Equal(t, 300, counted-countedBefore)
	assert.Zero(t, c.function("work").Running)
}

func directCallsLeaveAFrozenExecutor(t *testing.T, c *cluster) {
	c.goDirect(c.Client, "work")
	g := c.gate()
	wait := c.background(c.Client, "work", g)
	c.awaitStarted(g, 1)
	executor := c.member(c.awaitReplicas("work", 1)[0].Node).Pid

	c.signal(executor, syscall.SIGSTOP)
	defer c.signal(executor, syscall.SIGKILL) // If it woke, it might bring a second replica to the later subtests.

	c.awaitStarted(g, 2)
	c.open(g)
	pid, err := wait()
	require.NoError(t, err)
	assert.Equal(t, g.started()[1], pid)
}

func directCallEndsEarly(t *testing.T, c *cluster) {
	other := c.connect(c.file.Address)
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

func directCallsFollowDeploys(t *testing.T, c *cluster) {
	deploy := func(version int) {
		file := c.source("def f(x):\n    return %d if x == 'version' else x\n", version)
		_, err := c.Deploy(c.ctx, client.Deployment{File: file, Symbol: "f"})
		require.NoError(t, err)
	}
	for version := range 2 {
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

// queueDirect has one call wait at a gate, and another wait behind it.
func (c *cluster) queueDirect(function string, g gate) []func() (string, error) {
	running := c.background(c.Client, function, g)
	c.awaitStarted(g, 1)
	queued := c.background(c.Client, function, g)
	c.await("a queued call", func() bool { return c.function(function).GetQueued() == 1 })
	return []func() (string, error){running, queued}
}

func directBacklogSurvivesItsScheduler(t *testing.T, c *cluster) {
	c.goDirect(c.Client, "work")
	g := c.gate()
	waits := c.queueDirect("work", g)
	old := c.member("scheduler-1").Pid

	c.signal(old, syscall.SIGKILL)

	c.await("a new scheduler to have the queued call", func() bool {
		pid := c.member("scheduler-1").GetPid()
		return pid != 0 && pid != old && c.function("work").GetQueued() == 1
	})
	c.open(g)
	for _, wait := range waits {
		_, err := wait()
		require.NoError(t, err)
	}
}
