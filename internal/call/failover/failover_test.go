package failover

import (
	"context"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/hotpin/hotpin/messages"
)

// scheduler holds a call for some time, and then answers it. If it answers with a failure, it has gone.
type scheduler struct {
	holds   time.Duration
	failure error
}

func (s *scheduler) Call(ctx context.Context, _ *pb.Message, _ func(*pb.Message)) (*pb.Message, error) {
	select {
	case <-time.After(s.holds):
		return pb.Respond(0, s.failure), s.failure
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (s *scheduler) Send(*pb.Message)    {}
func (s *scheduler) LostOrLeaving() bool { return s.failure != nil }

// tier hands out its schedulers in order, and then waits.
type tier []*scheduler

func (*tier) Current() *scheduler { return nil }

func (t *tier) Peer(ctx context.Context) (next *scheduler, err error) {
	if len(*t) == 0 {
		<-ctx.Done()
		return nil, context.Cause(ctx)
	}
	next, *t = (*t)[0], (*t)[1:]
	return next, nil
}

func callWithinAMinute(ctx context.Context, schedulers ...*scheduler) (*pb.Call, error) {
	m, call := pb.NewCall(0, nil)
	call.Timeout = durationpb.New(time.Minute)
	_, err := Call(ctx, (*tier)(&schedulers), m, nil)
	return call, err
}

var dying = &scheduler{time.Second, pb.RetryElsewhere(pb.FailoverMayRepeat, "the connection was lost")}

func TestAFailoverDoesNotRestartACallsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		call, err := callWithinAMinute(t.Context(), dying, &scheduler{})
		require.NoError(t, err)
		assert.EqualValues(t, 1, call.Attempt)
		assert.InDelta(t, 59, call.Timeout.AsDuration().Seconds(), 0.01)
	})
}

func TestALostResultCountsTheRetriesThatItsSchedulerHadSpent(t *testing.T) {
	lost := pb.CutOff(io.ErrUnexpectedEOF, pb.FailoverMayRepeat)
	lost.Attempt = 2
	call, err := callWithinAMinute(t.Context(), &scheduler{failure: lost}, &scheduler{})
	require.NoError(t, err)
	assert.EqualValues(t, 3, call.Attempt)
}

func TestACallThatNoSchedulerAnswersTimesOut(t *testing.T) {
	for name, row := range map[string]struct {
		schedulers []*scheduler
		want       string
	}{
		"there is none":          {nil, "it did not start"},
		"the only one dies":      {[]*scheduler{dying}, "it may have started"},
		"the only one is silent": {[]*scheduler{{holds: time.Hour}}, "it may have started"},
	} {
		synctest.Test(t, func(t *testing.T) {
			_, err := callWithinAMinute(t.Context(), row.schedulers...)
			require.ErrorIs(t, err, pb.ErrTimedOut, name)
			require.ErrorContains(t, err, row.want, name)
		})
	}
}

func TestACallWhoseArgumentsAreAlwaysCutOffEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cuttingOff := &scheduler{failure: pb.CutOff(io.ErrUnexpectedEOF, pb.FailoverSafe)}
		_, err := callWithinAMinute(t.Context(), append(slices.Repeat([]*scheduler{cuttingOff}, maxCutOffs-1), &scheduler{})...)
		require.NoError(t, err)
		_, err = callWithinAMinute(t.Context(), append(slices.Repeat([]*scheduler{cuttingOff}, maxCutOffs), &scheduler{})...)
		assert.True(t, pb.IsCutOff(err), err)
	})
}
