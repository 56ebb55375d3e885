package state

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/engine"
)

// A repeat may find a change that only the primary has, and then has nothing to write.
func TestWithNoReplicaARepeatIsNotAcknowledged(t *testing.T) {
	t.Parallel()
	url, primary := testkit.StartSentinel(t)
	s := open(t, url)
	s.deploy("f", "code")
	submit := func() (*pb.DurableCall, error) {
		return s.Jobs.Submit(t.Context(), nil, &pb.Submit{Function: "f", Key: "key"}, nil)
	}
	job, err := submit()
	require.NoError(t, err)
	_, err = s.Jobs.Cancel(t.Context(), nil, &pb.CancelSubmitted{Id: job.Id})
	require.NoError(t, err)
	primary.Replicas[0].Kill()

	_, err = submit()
	require.ErrorIs(t, err, engine.ErrNoReplica)
	require.ErrorContains(t, err, "start a Redis replica")
	_, err = s.Jobs.Cancel(t.Context(), nil, &pb.CancelSubmitted{Id: job.Id})
	require.ErrorIs(t, err, engine.ErrNoReplica)
	require.ErrorIs(t, s.Delete(t.Context(), nil, "absent"), engine.ErrNoReplica)

	_, err = s.Jobs.Result(t.Context(), &pb.GetResult{Id: job.Id})
	assert.NoError(t, err, "reads go on")
}
