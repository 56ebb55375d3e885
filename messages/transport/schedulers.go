package transport

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/internal/base/awake"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// schedulerPatience is how long requests wait for a scheduler once theirs has gone.
	schedulerPatience = 5 * time.Second
	// timeoutGrace is how long past a call's timeout its scheduler has to end it. Only the scheduler knows whether it had started.
	timeoutGrace = time.Second
)

// errOverdue ends a wait on behalf of a call whose timeout has passed.
var errOverdue = errors.New("the call's timeout has passed")

// Schedulers returns the scheduler tier as a client sees it. If notice is set, it gets each scheduler's Welcome, and then its notices.
func (n *Network) Schedulers(notice func(from *Peer, m *pb.Message), addresses ...string) *Remote {
	return n.Remote(schedulerService(notice), addresses...)
}

// SchedulersForFunctions returns the scheduler tier as running functions see it. A draining scheduler serves them if no other does.
func (n *Network) SchedulersForFunctions() *Remote {
	service := schedulerService(nil)
	service.LastResort = true
	return n.Remote(service)
}

func schedulerService(notice func(from *Peer, m *pb.Message)) Service {
	greet := func(ctx context.Context, scheduler *Peer, lastResort bool) error {
		response, err := scheduler.Request(ctx, &pb.Message{Body: &pb.Message_Hello{Hello: &pb.Hello{LastResort: lastResort}}})
		switch welcome := response.GetResponse().GetWelcome(); {
		case err == nil && welcome == nil:
			return pb.Errorf(pb.ErrInvalid, "that member is not a scheduler; clients connect to a scheduler, and members join a monitor")
		case err == nil && notice != nil:
			notice(scheduler, response)
		}
		return err
	}
	return Service{Tier: pb.Scheduler, Patience: schedulerPatience, Greet: greet, Notice: notice}
}

// Call sends a call to a scheduler and waits for its response, cancelling it if
// ctx ends first. If the scheduler goes before a chunk has come, the call is sent
// to another, with what is left of its timeout. Each chunk is passed to a function
// that must not block, and that calls taken, then or later, to make room for another.
func (r *Remote) Call(ctx context.Context, m *pb.Message, chunk func(values []*pb.Value, taken func())) (*pb.Message, error) {
	call := m.GetCall()
	timeout := call.Timeout.AsDuration()
	var deadline awake.Time
	connecting, answering := ctx, ctx
	if timeout > 0 { // A scheduler refuses any other.
		deadline = awake.Now().Add(timeout)
		var stopConnecting, stopAnswering func()
		connecting, stopConnecting = awake.WithTimeout(ctx, timeout, errOverdue)
		defer stopConnecting()
		answering, stopAnswering = awake.WithTimeout(ctx, min(timeout, math.MaxInt64-timeoutGrace)+timeoutGrace, errOverdue)
		defer stopAnswering()
	}
	for lost := error(nil); ; {
		last := r.Current()
		scheduler, err := r.Peer(connecting)
		if timeout > 0 && err == nil && (lost != nil || scheduler != last) { // It has waited for a scheduler, or been at another.
			call.Timeout, err = TimeoutAt(time.Now().Add(awake.Until(deadline))), context.Cause(connecting)
		}
		if errors.Is(err, errOverdue) {
			return nil, errUnanswered(call, timeout, call.Attempt > 0)
		} else if err != nil {
			return nil, errors.Join(lost, err)
		}
		var streamed atomic.Bool
		response, err := scheduler.request(answering, m, func(item *pb.Message) {
			streamed.Store(true)
			chunk(item.Values, func() { scheduler.Send(&pb.Message{Body: &pb.Message_More{More: &pb.More{Call: item.Id}}}) })
		})
		if err != nil && answering.Err() != nil {
			scheduler.Cancel(m)
		} else if !streamed.Load() && scheduler.FailOver(m, err) {
			lost = MoreSevere(lost, err)
			continue
		}
		if errors.Is(err, errOverdue) {
			err = errUnanswered(call, timeout, true)
		} else if failure := response.GetResponse().GetError(); errors.Is(err, pb.ErrCrashed) && pb.Interrupted(lost) {
			failure.Interrupted = true // The attempt that the stop cut used up its retries.
		}
		return response, err
	}
}

// TimeoutAt returns the timeout for a call that is sent now and must end at a deadline. It is
// rounded up to a millisecond, so that a context with that deadline gives its own error first.
func TimeoutAt(deadline time.Time) *durationpb.Duration {
	return durationpb.New(max(time.Until(deadline), 0).Truncate(time.Millisecond) + time.Millisecond)
}

func errUnanswered(call *pb.Call, timeout time.Duration, mayHaveStarted bool) error {
	fate := "it did not start"
	if mayHaveStarted {
		fate = "it may have started"
	}
	return pb.Errorf(pb.ErrTimedOut, "no scheduler answered the call of %s within its timeout of %s, and %s; check the schedulers with `hotpin status`", call.Function, timeout, fate)
}

// Cancel withdraws a call that was sent to the peer.
func (p *Peer) Cancel(call *pb.Message) {
	p.Send(&pb.Message{Body: &pb.Message_Cancel{Cancel: &pb.Cancel{Call: call.Id}}})
}

// FailOver reports whether a call that ended with err is to go to another
// scheduler. If it may have started, that scheduler is told, and spends a retry.
func (p *Peer) FailOver(call *pb.Message, err error) bool {
	if err == nil || pb.FailoverOf(err) == pb.NoFailover || !p.Spent() {
		return false
	}
	if pb.FailoverOf(err) == pb.FailoverMayRepeat {
		call.GetCall().Attempt++
	}
	return true
}

// MoreSevere returns the error to tell if no scheduler is left: that a call may have run outweighs that it did not.
func MoreSevere(earlier, later error) error {
	if pb.FailoverOf(earlier) == pb.FailoverMayRepeat {
		return earlier
	}
	return later
}
