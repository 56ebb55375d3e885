package state

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/hotpin/hotpin/messages"
)

func TestTheRegistryOnlyMovesForward(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		lease, err := s.TakeLease(t.Context(), &pb.TakeLease{Monitor: &pb.Member{Incarnation: 1}, Above: 4, Ttl: durationpb.New(time.Minute)})
		require.NoError(t, err)
		require.NoError(t, s.PutRegistry(t.Context(), lease.Epoch, &pb.Registry{Cluster: "latest", Revision: 2}))
		require.NoError(t, s.PutRegistry(t.Context(), lease.Epoch, &pb.Registry{Cluster: "held up", Revision: 1}))
		require.ErrorContains(t, s.PutRegistry(t.Context(), lease.Epoch-1, &pb.Registry{Cluster: "deposed", Revision: 3}), "has been replaced")
		registry, err := s.Registry(t.Context())
		require.NoError(t, err)
		assert.Equal(t, "latest", registry.Cluster)
	})
}
