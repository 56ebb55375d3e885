package transport

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// schedulerPatience is how long requests wait for a scheduler once theirs has gone.
const schedulerPatience = 5 * time.Second

// Schedulers returns the scheduler tier as a client sees it. If notice is set, it gets each scheduler's Welcome, and then its notices.
func (n *Network) Schedulers(notice func(from *Peer, m *pb.Message), addresses ...string) *Remote {
	greet := func(ctx context.Context, scheduler *Peer) error {
		response, err := scheduler.Request(ctx, &pb.Message{Body: &pb.Message_Hello{Hello: &pb.Hello{}}})
		switch welcome := response.GetResponse().GetWelcome(); {
		case err == nil && welcome == nil:
			return pb.Errorf(pb.ErrInvalid, "that member is not a scheduler; clients connect to a scheduler, and members join a monitor")
		case err == nil && notice != nil:
			notice(scheduler, response)
		}
		return err
	}
	return n.Remote(Service{Tier: pb.Scheduler, Patience: schedulerPatience, Greet: greet, Notice: notice}, addresses...)
}

// Call sends a call to a scheduler and waits for its response, cancelling it if
// ctx ends first. If the scheduler goes before a chunk has come, the call is sent
// to another. Each chunk is passed to a function that must not block, and that
// calls taken, then or later, to make room for another.
func (r *Remote) Call(ctx context.Context, call *pb.Message, chunk func(values []*pb.Value, taken func())) (*pb.Message, error) {
	for lost := error(nil); ; {
		scheduler, err := r.Peer(ctx)
		if err != nil {
			return nil, errors.Join(lost, err)
		}
		var streamed atomic.Bool
		response, err := scheduler.request(ctx, call, func(m *pb.Message) {
			streamed.Store(true)
			chunk(m.Values, func() { scheduler.Send(&pb.Message{Body: &pb.Message_More{More: &pb.More{Call: m.Id}}}) })
		})
		if err != nil && ctx.Err() != nil {
			scheduler.Cancel(call)
		} else if !streamed.Load() && scheduler.FailOver(call, err) {
			lost = Graver(lost, err)
			continue
		}
		return response, err
	}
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

// Graver returns the error to tell if no scheduler is left: that a call may have run outweighs that it did not.
func Graver(earlier, later error) error {
	if pb.FailoverOf(earlier) == pb.FailoverMayRepeat {
		return earlier
	}
	return later
}
