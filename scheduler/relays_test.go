package scheduler

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/base/limit"
	pb "github.com/hotpin/hotpin/messages"
)

// relayClient is a client that keeps what it is sent.
type relayClient chan *pb.Message

func (c relayClient) Send(m *pb.Message) { c <- m }

func TestAConnectionsRequestsAreBounded(t *testing.T) {
	var r relays
	busy, other := make(relayClient, 1), make(relayClient, 1)
	r.count(busy, limit.ClientRequests)

	r.start(busy, 7, nil)
	refusal := (<-busy).Err()
	require.ErrorIs(t, refusal, pb.ErrQueueFull)
	require.ErrorContains(t, refusal, "this connection has 50000 requests under way")
	assert.Equal(t, limit.ClientRequests, r.count(busy, 0), "one that is refused takes no place")

	r.start(other, 8, func() *pb.Message { return pb.Succeed(1) })
	assert.EqualValues(t, 8, (<-other).Id)
	assert.Len(t, r.byClient, 1, "a client with no request is forgotten")
}
