package scheduler

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/base/limit"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

func TestAConnectionsRequestsAreBounded(t *testing.T) {
	network, err := transport.New("token", nil)
	require.NoError(t, err)
	defer network.Close()
	port, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	address := transport.BoundAddress(transport.Plain, port)
	s, underWay := &scheduler{relaying: map[*transport.Peer]int{}}, make(chan int, 1)
	require.NoError(t, network.Serve(port, transport.Plain, transport.Handler{Message: func(client *transport.Peer, m *pb.Message) {
		s.countRelays(client, limit.ClientRequests)
		s.relay(t.Context(), client, m, nil)
		underWay <- s.countRelays(client, 0)
	}}))
	client, err := network.Dial(t.Context(), address.String(), transport.Handler{})
	require.NoError(t, err)

	_, err = client.Request(t.Context(), &pb.Message{Body: &pb.Message_ListKeys{ListKeys: &pb.ListKeys{}}})

	require.ErrorIs(t, err, pb.ErrQueueFull)
	require.ErrorContains(t, err, "this connection has 50000 requests under way")
	assert.Equal(t, limit.ClientRequests, <-underWay, "one that is refused takes no place")
}
