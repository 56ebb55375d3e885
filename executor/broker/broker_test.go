package broker

import (
	"context"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/base/limit"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	"github.com/hotpin/hotpin/internal/host/shutdown"
	pb "github.com/hotpin/hotpin/messages"
)

var nestedCall = &pb.Message{Body: &pb.Message_Call{Call: &pb.Call{Function: "inner", Keep: true}}}

// serve gives a new broker one request of call 1. Each nested call goes to calls, and is answered from responses.
func serve(t *testing.T, m *pb.Message, depth uint32) (b *Broker, calls chan *pb.Call, responses chan *pb.Error, answers chan *pb.Error) {
	calls, responses, answers = make(chan *pb.Call, 1), make(chan *pb.Error), make(chan *pb.Error, 1)
	_, drain := shutdown.New(t.Context(), time.Hour)
	node := Node{Drain: drain, ReportSoon: func() {}, Call: func(ctx context.Context, m *pb.Message, _ func([]*pb.Value, func())) (*pb.Message, error) {
		calls <- m.GetCall()
		select {
		case err := <-responses:
			return pb.Respond(0, err), err
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}}
	b = New(node, "f", func(frame workerproto.Frame) {
		answer, _ := frame.DecodeMessage()
		answers <- answer.GetResponse().GetError()
	}, func(uint64) {})
	t.Cleanup(b.Close)
	values, err := workerproto.EncodeMessage(m)
	require.NoError(t, err)
	b.Serve(workerproto.Frame{Kind: workerproto.Request, Extra: 1, Values: values}, depth, "span")
	return b, calls, responses, answers
}

func TestANestedCallIsReportedWhileItWaitsAndEndsWithItsParent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, calls, _, answers := serve(t, nestedCall, 3)
		call := <-calls
		assert.Equal(t, []any{uint32(4), "span", true, false}, []any{call.Depth, call.Traceparent, call.Nested, call.Keep})
		assert.Empty(t, maps.Collect(b.Waits()))
		time.Sleep(longWait)
		assert.Equal(t, map[uint64]string{1: "inner"}, maps.Collect(b.Waits()))
		b.Cancel(1)
		require.ErrorIs(t, <-answers, pb.ErrCancelled)
	})
}

func TestACallWithNowhereToRunIsMadeAgainOnlyInADrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, _, responses, answers := serve(t, nestedCall, 0)
		responses <- pb.Errorf(pb.ErrNoCapacity, "")
		require.ErrorIs(t, <-answers, pb.ErrNoCapacity)

		b, calls, responses, answers := serve(t, nestedCall, 0)
		b.node.Drain.Begin()
		for _, code := range []pb.ErrorCode{pb.ErrNoCapacity, pb.ErrRaised} {
			<-calls
			responses <- pb.Errorf(code, "")
		}
		require.ErrorIs(t, <-answers, pb.ErrRaised)
	})
}

func TestAFunctionMayNotAdministerOrNestWithoutEnd(t *testing.T) {
	_, _, _, answers := serve(t, &pb.Message{Body: &pb.Message_DeleteFunction{DeleteFunction: &pb.DeleteFunction{}}}, 0)
	require.ErrorIs(t, <-answers, pb.ErrUnauthorized)
	_, _, _, answers = serve(t, nestedCall, limit.CallDepth)
	require.ErrorContains(t, <-answers, "nested 100 deep")
}

func TestAReplicasRequestsAreBounded(t *testing.T) {
	b, _, _, answers := serve(t, nestedCall, 0)
	b.mu.Lock()
	require.Equal(t, 1, b.active)
	b.active = limit.WorkerRequests
	b.mu.Unlock()
	values, err := workerproto.EncodeMessage(nestedCall)
	require.NoError(t, err)
	b.Serve(workerproto.Frame{Kind: workerproto.Request, ID: 1, Values: values}, 0, "")
	require.ErrorContains(t, <-answers, "this replica has 20000 requests under way")
}
