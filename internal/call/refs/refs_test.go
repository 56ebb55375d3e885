package refs

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

func TestAHolderIsCheckedBeforeEveryDial(t *testing.T) {
	network, err := transport.New("token", nil)
	require.NoError(t, err)
	defer network.Close()
	serve := func(value string) string {
		port, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		require.NoError(t, err)
		address := transport.BoundAddress(transport.Plain, port)
		require.NoError(t, network.Serve(port, transport.Plain, transport.Handler{Message: func(from *transport.Peer, m *pb.Message) {
			from.Send(pb.Succeed(m.Id, &pb.Value{Codec: pb.Bytes, Data: []byte(value)}))
		}}))
		return address.String()
	}
	holder, storage := serve("kept"), network.Remote(pb.Storage, 0, serve("stored"))
	var checks atomic.Int32
	f := NewFetcher(network, storage, func(context.Context, string) error {
		if checks.Add(1) > 1 {
			return errors.New("it has left")
		}
		return nil
	})
	get := func() string {
		response, err := f.Get(t.Context(), &pb.Message{Body: &pb.Message_Get{Get: &pb.Get{Key: "k", Holder: holder}}})
		require.NoError(t, err)
		return string(response.Values[0].Data)
	}

	assert.Equal(t, []string{"kept", "kept"}, []string{get(), get()}, "an open connection needs no second check")
	connection, _ := f.holders.Get(holder)
	connection.Close()
	<-connection.Done()
	assert.Equal(t, "stored", get(), "whatever has the port now is not dialled")
}
