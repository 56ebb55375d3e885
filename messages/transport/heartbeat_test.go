package transport

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	pb "github.com/hotpin/hotpin/messages"
)

const shortTimeout = 100 * time.Millisecond

func TestADialerGivesUpOnAListenerThatAnswersNoPing(t *testing.T) {
	stuck := make(chan struct{})
	defer close(stuck)
	_, address := serve(t, Handler{Message: func(*Peer, *pb.Message) { <-stuck }})
	p, err := newNetwork(t, token).dial(t.Context(), address, Handler{}, shortTimeout)
	require.NoError(t, err)
	_, err = p.Request(t.Context(), hello())
	require.ErrorContains(t, err, "the connection was lost")
}

func TestAListenerGivesUpOnlyOnAPeerThatHasStoppedPinging(t *testing.T) {
	bound, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	n, address, dropped := newNetwork(t, token), BoundAddress(Plain, bound).String(), make(chan *Peer, 2)
	n.silenceTimeout = shortTimeout
	require.NoError(t, n.Serve(bound, Plain, Handler{Message: echo, Disconnect: func(p *Peer) { dropped <- p }}))
	for _, first := range []*pb.Message{hello(), {Id: 1, Body: &pb.Message_Ping{Ping: &pb.Ping{}}}} {
		s := rawDealer(t, address, plain("u", token))
		frame, _ := proto.Marshal(&pb.Envelope{Messages: []*pb.Message{first}})
		_, err = s.SendBytes(frame, 0)
		require.NoError(t, err)
		require.NoError(t, firstMessage(t, s).Err())
	}
	assert.True(t, (<-dropped).pings)
	assert.Empty(t, dropped)
}
