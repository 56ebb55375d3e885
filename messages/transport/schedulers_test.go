package transport

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/hotpin/hotpin/messages"
)

// brief is a time that a test lets pass, so that a call's timeout is partly or wholly spent.
const brief = 10 * time.Millisecond

func callWithin(t *testing.T, timeout time.Duration, schedulers ...string) error {
	m, call := pb.NewCall(0, nil)
	call.Function, call.Timeout = "f", durationpb.New(timeout)
	_, err := newNetwork(t, token).Remote(Service{Tier: pb.Scheduler, Patience: time.Hour}, schedulers...).Call(t.Context(), m, nil)
	return err
}

// dying serves a scheduler that holds a call briefly and then goes.
func dying(t *testing.T) string {
	heard := make(chan struct{}, 2)
	server, address := serve(t, Handler{Message: func(*Peer, *pb.Message) { heard <- struct{}{} }})
	go func() {
		<-heard
		time.AfterFunc(brief, server.Close)
	}()
	return address
}

func TestAFailoverDoesNotRestartACallsTimeout(t *testing.T) {
	received := make(chan *pb.Call, 1)
	_, next := serve(t, Handler{Message: func(from *Peer, m *pb.Message) {
		received <- m.GetCall()
		from.Send(pb.Succeed(m.Id))
	}})
	require.NoError(t, callWithin(t, time.Hour, dying(t), next))
	call := <-received
	assert.EqualValues(t, 1, call.Attempt)
	assert.Less(t, call.Timeout.AsDuration(), time.Hour)
}

func TestACallTimesOutWhileItWaitsForAnotherScheduler(t *testing.T) {
	err := callWithin(t, 30*brief, dying(t))
	require.ErrorIs(t, err, pb.ErrTimedOut)
}

func TestACallTimesOutAndIsCancelledThoughItsSchedulerIsSilent(t *testing.T) {
	t.Parallel()
	received := make(chan *pb.Message, 2)
	_, silent := serve(t, Handler{Message: func(_ *Peer, m *pb.Message) { received <- m }})
	schedulers := newNetwork(t, token).Remote(Service{Tier: pb.Scheduler}, silent)
	_, err := schedulers.Peer(t.Context())
	require.NoError(t, err)
	m, call := pb.NewCall(0, nil)
	call.Timeout = durationpb.New(brief)

	_, err = schedulers.Call(t.Context(), m, nil)
	require.ErrorIs(t, err, pb.ErrTimedOut)
	require.ErrorContains(t, err, "it may have started")
	assert.Equal(t, (<-received).Id, (<-received).GetCancel().GetCall())
}
