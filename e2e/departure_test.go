package e2e

import (
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
)

// busyNode returns a cluster of two executors, with a call held at a gate on one of them.
func busyNode(t *testing.T, options ...string) (c *cluster, node *pb.MemberSummary, g gate, wait func() (string, error)) {
	c = start(t, "--executors=2", "--schedulers=2")
	c.deploy("work", append(options, "--max-replicas=1")...)
	node, g = c.member(c.awaitReplicas("work", 1)[0].Node), c.gate()
	wait = c.background(c.Client, "work", g)
	c.awaitStarted(g, 1)
	return c, node, g, wait
}

func (c *cluster) awaitAcknowledged(node *pb.MemberSummary, reason string) {
	c.t.Helper()
	c.await("every tier's ack", func() bool { return len(c.awaitEvent("departure", reason).AckedBy) == 4 })
	departure := c.awaitEvent("departure", reason)
	assert.Equal(c.t, node.Name, departure.Member)
	assert.ElementsMatch(c.t, []string{"monitor-1", "scheduler-1", "scheduler-2", "storage-1"}, departure.AckedBy)
	assert.Regexp(c.t, "departure .* acknowledged by .*storage-1", c.hotpin("events"))
}

func TestAKilledExecutorsCallsAndReplicasMove(t *testing.T) {
	c, node, g, wait := busyNode(t)
	c.signal(node.Pid, syscall.SIGKILL)
	c.awaitStarted(g, 2)
	c.open(g)
	_, err := wait()
	require.NoError(t, err)
	c.awaitAcknowledged(node, "lost: its connection closed")
}

func TestACallWithNoRetriesIsNotRunAgainAfterItsExecutorDies(t *testing.T) {
	c, node, g, wait := busyNode(t, "--retries=0")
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

func TestALeavingExecutorFinishesItsCallsAndIsNotRestarted(t *testing.T) {
	c, node, g, wait := busyNode(t, "--retries=0")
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

func TestASilentExecutorIsDeclaredLostAndMayReturn(t *testing.T) {
	c, node, g, wait := busyNode(t)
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
	assert.Len(t, slices.DeleteFunc(c.events("join"), func(e *pb.Event) bool { return e.Member != node.Name }), 2)
}
