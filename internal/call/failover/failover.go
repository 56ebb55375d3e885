// Package failover sends a call to a scheduler, and sends it to another if that one goes.
// Clients use it, and so do executors, for the calls that their functions make.
package failover

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/call/retry"
	pb "github.com/hotpin/hotpin/messages"
)

// timeoutGrace is how long a caller waits past a call's timeout for the
// scheduler's own error. Only the scheduler knows whether the call had started.
const timeoutGrace = time.Second

// maxCutOffs ends a call whose large values can never be read. It would otherwise be sent for ever, since it never starts.
const maxCutOffs = 4

// errOverdue ends a wait on behalf of a call whose timeout has passed.
var errOverdue = errors.New("the call's timeout has passed")

// Scheduler is a connection to one scheduler, such as a *transport.Peer.
type Scheduler interface {
	comparable
	Call(ctx context.Context, call *pb.Message, chunk func(*pb.Message)) (*pb.Message, error)
	Send(*pb.Message)
	// LostOrLeaving reports whether the scheduler is lost, or has said that it is leaving.
	LostOrLeaving() bool
}

// Tier finds a scheduler that takes calls, as a *transport.Remote does.
type Tier[S Scheduler] interface {
	// Peer waits for a scheduler, and Current returns the last one that Peer found.
	Peer(context.Context) (S, error)
	Current() S
}

// Call sends a call to a scheduler and waits for its response, cancelling it if ctx ends first.
// If the scheduler goes before a chunk has come, the call is sent to another, with what is left of its timeout.
// Each chunk is passed to a function that must not block, and that calls taken, then or later, to make room for another.
func Call[S Scheduler](ctx context.Context, schedulers Tier[S], m *pb.Message, chunk func(values []*pb.Value, taken func())) (*pb.Message, error) {
	call := m.GetCall()
	timeout := call.Timeout.AsDuration()
	var deadline awake.Time
	connecting, answering := ctx, ctx
	if timeout > 0 { // A scheduler refuses a timeout that is not positive.
		deadline = awake.Now().Add(timeout)
		var stopConnecting, stopAnswering func()
		connecting, stopConnecting = awake.WithTimeout(ctx, timeout, errOverdue)
		defer stopConnecting()
		answering, stopAnswering = awake.WithTimeout(ctx, min(timeout, math.MaxInt64-timeoutGrace)+timeoutGrace, errOverdue)
		defer stopAnswering()
	}
	var resends Resends
	for lost := error(nil); ; {
		last := schedulers.Current()
		scheduler, err := schedulers.Peer(connecting)
		if timeout > 0 && err == nil && (lost != nil || scheduler != last) { // The call has waited for a scheduler, or been at another.
			call.Timeout, err = TimeoutIn(awake.Until(deadline)), context.Cause(connecting)
		}
		if errors.Is(err, errOverdue) {
			return nil, errUnanswered(call, timeout, call.Attempt > 0)
		} else if err != nil {
			return nil, errors.Join(lost, err)
		}
		var streamed atomic.Bool
		response, err := scheduler.Call(answering, m, func(item *pb.Message) {
			streamed.Store(true)
			chunk(item.Values, func() { scheduler.Send(&pb.Message{Body: &pb.Message_More{More: &pb.More{Call: item.Id}}}) })
		})
		switch {
		case err == nil:
		case answering.Err() == nil && resends.Again(m, err, scheduler.LostOrLeaving(), streamed.Load()):
			lost = MoreSevere(lost, err)
			continue
		case errors.Is(err, errOverdue):
			err = errUnanswered(call, timeout, true)
		case errors.Is(err, pb.ErrCrashed) && pb.Interrupted(lost):
			response.GetResponse().GetError().Interrupted = true // A planned stop cut the attempt that spent the last retry.
		}
		return response, err
	}
}

// Resends follows the times that one call is sent again. Its zero value is ready for use.
type Resends struct{ cutOffs int }

// Again reports whether a call that ended with err should be sent to a scheduler again.
// If the call may have started, Again counts the attempt in its message, so that the next scheduler spends a retry.
func (r *Resends) Again(m *pb.Message, err error, schedulerGone, streamed bool) bool {
	return r.again(m, err, retry.Call{Kind: retry.AtClient, Streamed: streamed, SchedulerGone: schedulerGone})
}

// AgainAfterSeries is Again for a call that was in a run or on a lease, which ended with err. No scheduler has retried such a call.
func (r *Resends) AgainAfterSeries(m *pb.Message, err error, schedulerGone bool) bool {
	if errors.Is(err, pb.ErrCrashed) {
		m.GetCall().LastFailure = pb.AsError(err).Message
	}
	return r.again(m, err, retry.Call{Kind: retry.InSeries, SchedulerGone: schedulerGone})
}

func (r *Resends) again(m *pb.Message, err error, ended retry.Call) bool {
	if pb.IsCutOff(err) {
		if r.cutOffs++; r.cutOffs >= maxCutOffs {
			return false
		}
	}
	call := m.GetCall()
	failure, _ := errors.AsType[*pb.Error](err)
	ended.Attempts.Started = max(call.Attempt, failure.GetAttempt())
	decision := retry.Decide(ended, failure)
	call.Attempt = decision.Attempts.Started
	return decision.Verdict.RunsAgain()
}

// MoreSevere returns the error to report if no scheduler is left. That a call may have run matters more than that it did not.
func MoreSevere(earlier, later error) error {
	if pb.FailoverOf(earlier) == pb.FailoverMayRepeat {
		return earlier
	}
	return later
}

// TimeoutAt returns the timeout for a call that is sent now and must end at a deadline. It is
// rounded up to a millisecond, so that a context with that deadline gives its own error first.
func TimeoutAt(deadline time.Time) *durationpb.Duration { return TimeoutIn(time.Until(deadline)) }

// TimeoutIn is [TimeoutAt] for a call that has so much time left.
func TimeoutIn(left time.Duration) *durationpb.Duration {
	return durationpb.New(max(left, 0).Truncate(time.Millisecond) + time.Millisecond)
}

func errUnanswered(call *pb.Call, timeout time.Duration, mayHaveStarted bool) error {
	progress := "it did not start"
	if mayHaveStarted {
		progress = "it may have started"
	}
	return pb.Errorf(pb.ErrTimedOut, "no scheduler answered the call of %s within its timeout of %s, and %s; check the schedulers with `hotpin status`", call.Function, timeout, progress)
}
