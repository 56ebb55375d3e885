package e2e

import (
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
)

func TestExecutorsDepart(t *testing.T) {
	c := start(t, "--executors=2", "--schedulers=2")
	const members = 6
	c.subtest("a killed executor's calls and replicas move", killedExecutor)
	c.awaitMembers(members)
	c.subtest("a call with no retries is not run again after its executor dies", killedExecutorWithNoRetries)
	c.awaitMembers(members)
	c.subtest("a silent executor is declared lost and may return", silentExecutor)
	c.subtest("a leaving executor finishes its calls and is not restarted", leavingExecutor)
	c.subtest("a drain cuts calls at its deadline", drainPastDeadline)
}

// busyNode returns an executor that has a call held at a gate.
func (c *cluster) busyNode(options ...string) (node *pb.MemberSummary, g gate, wait func() (string, error)) {
	c.deploy("work", append(options, "--max-replicas=1")...)
	node, g = c.member(c.awaitReplicas("work", 1)[0].Node), c.gate()
	wait = c.background(c.Client, "work", g)
	c.awaitStarted(g, 1)
	return node, g, wait
}

func (c *cluster) awaitAcknowledged(node *pb.MemberSummary, reason string) {
	c.t.Helper()
	c.await("every tier's ack", func() bool { return len(c.awaitEvent("departure", reason).AckedBy) == 4 })
	departure := c.awaitEvent("departure", reason)
	assert.Equal(c.t, node.Name, departure.Member)
	assert.ElementsMatch(c.t, []string{"monitor-1", "scheduler-1", "scheduler-2", "storage-1"}, departure.AckedBy)
	assert.Regexp(c.t, "departure .* acknowledged by .*storage-1", c.hotpin("events"))
}

func killedExecutor(t *testing.T, c *cluster) {
	node, g, wait := c.busyNode()
	c.signal(node.Pid, syscall.SIGKILL)
	c.awaitStarted(g, 2)
	c.open(g)
	_, err := wait()
	require.NoError(t, err)
	c.awaitAcknowledged(node, "lost: its connection closed")
}

func killedExecutorWithNoRetries(t *testing.T, c *cluster) {
	node, g, wait := c.busyNode("--retries=0")
	queued := c.background(c.Client, "work", 2)
	c.await("a queued call", func() bool { return c.function("work").GetQueued() == 1 })
	c.signal(node.Pid, syscall.SIGKILL)
	_, err := wait()
	require.ErrorIs(t, err, pb.ErrCrashed)
	require.ErrorContains(t, err, node.Name)
	_, err = queued()
	require.NoError(t, err, "a call that had not started spends no retry")
	assert.Len(t, g.started(), 1)
}

func silentExecutor(t *testing.T, c *cluster) {
	node, g, wait := c.busyNode()
	joins := func() int {
		return len(slices.DeleteFunc(c.events("join"), func(e *pb.Event) bool { return e.Member != node.Name }))
	}
	joinsBefore := joins()
	c.signal(node.Pid, syscall.SIGSTOP)
	c.awaitStarted(g, 2)
	c.open(g)
	_, err := wait()
	require.NoError(t, err)
	c.awaitAcknowledged(node, "silent for its heartbeat-timeout of 3s")

	c.signal(node.Pid, syscall.SIGCONT)
	c.await("it to join again", func() bool { return c.member(node.Name) != nil })
	c.awaitEvent("unpin", "max_replicas is 1 and it has 2")
	c.awaitReplicas("work", 1)
	assert.Equal(t, 1, call[int](c, "work", 1))
	assert.Equal(t, joinsBefore+1, joins())
}

func leavingExecutor(t *testing.T, c *cluster) {
	node, g, wait := c.busyNode("--retries=0")
	c.signal(node.Pid, syscall.SIGTERM)
	assert.Equal(t, 1, call[int](c, "work", 1), "a replica elsewhere takes new calls meanwhile")
	c.await("it to show as draining", func() bool { return c.member(node.Name).GetState() == "draining" })
	c.open(g)
	_, err := wait()
	require.NoError(t, err)
	c.awaitAcknowledged(node, "left")
	assert.NotEqual(t, node.Name, c.awaitReplicas("work", 1)[0].Node)
	c.awaitGone([]int{int(node.Pid)})
	assert.Nil(t, c.member(node.Name))
}

func drainPastDeadline(t *testing.T, c *cluster) {
	node, _, wait := c.busyNode("--retries=0")
	c.hotpin("drain", node.Name, "--timeout=300ms")
	_, err := wait()
	require.ErrorContains(t, err, "drain-timeout")
}
