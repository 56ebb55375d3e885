package transport

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
)

// named serves a member that answers with its name, after calling first.
func named(t *testing.T, name string, first func(*Peer)) (*Network, string) {
	return serve(t, Handler{Message: func(from *Peer, m *pb.Message) {
		first(from)
		from.Send(pb.Succeed(m.Id, &pb.Value{Data: []byte(name)}))
	}})
}

func answerer(t *testing.T, r *Remote) string {
	response, err := r.Request(t.Context(), hello())
	require.NoError(t, err)
	return string(response.Values[0].Data)
}

func TestARemotePassesOverMembersThatAreFrozenLeavingOrLost(t *testing.T) {
	frozen, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer frozen.Close()
	_, leaving := named(t, "leaving", func(p *Peer) { p.Send(&pb.Message{Body: &pb.Message_Departure{Departure: &pb.Departure{}}}) })
	heard := make(chan struct{})
	server, dying := serve(t, Handler{Message: func(*Peer, *pb.Message) { close(heard) }})
	_, sound := named(t, "sound", func(*Peer) {})
	go func() {
		<-heard
		server.Close()
	}()

	r := newNetwork(t, token).Remote(pb.Storage, 0, BoundAddress(Plain, frozen).String(), leaving, dying, sound)
	assert.Equal(t, "leaving", answerer(t, r))
	assert.Equal(t, "sound", answerer(t, r))

	r.SetAddresses(nil)
	<-r.current.Load().Done()
	_, err = r.Request(t.Context(), hello())
	require.ErrorContains(t, err, "no storage member is up")
}
