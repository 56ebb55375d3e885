package transport

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
)

func TestACallIsCancelledWhenItsContextEnds(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	received := make(chan *pb.Message, 2)
	_, silent := serve(t, Handler{Message: func(_ *Peer, m *pb.Message) {
		received <- m
		cancel()
	}})
	call, _ := pb.NewCall(0, nil)

	_, err := dial(t, silent).Call(ctx, call, nil)

	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, (<-received).Id, (<-received).GetCancel().GetCall())
}
