package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
)

func TestAReplicaIsRecycledNearItsMemoryLimitAndKilledOverIt(t *testing.T) {
	c := newDedicatingCluster(t, 0)
	c.upDelegated()
	c.deployAs("near", "leak", "--memory=150MiB", "--retries=0", "--max-replicas=1")
	pids := map[int]bool{}
	for range 9 {
		pids[call[int](c, "near", 30)] = true
	}
	assert.GreaterOrEqual(t, len(pids), 3)
	c.awaitEvent("recycle", "near its memory limit of 150 MiB")

	for _, symbol := range []string{"leak", "spike", "delegate"} {
		c.deployAs(symbol, symbol, "--memory=64MiB", "--retries=0")
		_, err := c.Call(c.ctx, symbol, 100)
		require.ErrorIs(t, err, pb.ErrCrashed, symbol)
		require.ErrorContains(t, err, "its memory limit of 64 MiB; raise it with --memory", symbol)
	}
	assert.Equal(t, 1<<20, call[int](c, "spike", 1))
	assert.Regexp(t, "failed to load: .* its memory limit of 64 MiB", c.refused("deploy", resourceFixtures+":Heavy", "--memory=64MiB", "--init=100"))
}
