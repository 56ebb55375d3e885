package transport

import (
	"context"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

// schedulerTimeout is how long requests wait for a scheduler once theirs has gone.
const schedulerTimeout = 5 * time.Second

// Schedulers returns the scheduler tier as a client sees it. If notice is set, it gets each scheduler's Welcome, and then its notices.
func (n *Network) Schedulers(notice func(from *Peer, m *pb.Message), addresses ...string) *Remote {
	r := n.Remote(pb.Scheduler, schedulerTimeout, addresses...)
	r.notice = notice
	return r
}

// SchedulersForFunctions returns the scheduler tier as running functions see it. A draining
// scheduler serves them if no other does. Large values are read into shared memory, which workers can map.
func (n *Network) SchedulersForFunctions() *Remote {
	r := n.Schedulers(nil)
	r.lastResort, r.load = true, bulk.Share
	return r
}

// SchedulersForStreaming returns the scheduler tier for a client that reads large values itself, from their handles.
func (n *Network) SchedulersForStreaming(addresses ...string) *Remote {
	r := n.Schedulers(nil, addresses...)
	r.load = func(_ context.Context, values []*pb.Value) ([]*pb.Value, error) { return values, nil }
	return r
}

// greet must succeed before a connection to a scheduler is used.
func (r *Remote) greet(ctx context.Context, scheduler *Peer) error {
	response, err := scheduler.Request(ctx, &pb.Message{Body: &pb.Message_Hello{Hello: &pb.Hello{LastResort: scheduler.lastResort}}})
	switch {
	case err != nil:
		return err
	case response.GetResponse().GetWelcome() == nil:
		return pb.Errorf(pb.ErrInvalid, "that member is not a scheduler; clients connect to a scheduler, and members join a monitor")
	}
	scheduler.values.accepted.Store(response.GetResponse().GetWelcome().AcceptsHandles) // An older scheduler would take a handle for an empty value.
	if r.notice != nil {
		r.notice(scheduler, response)
	}
	return nil
}

// Call is [Peer.Request] for a call to a scheduler. It passes each chunk of a stream
// to a function that must not block, and it cancels the call if ctx ends first.
func (p *Peer) Call(ctx context.Context, call *pb.Message, chunk func(*pb.Message)) (*pb.Message, error) {
	response, err := p.request(ctx, call, chunk)
	if response == nil {
		p.Cancel(call)
	}
	return response, err
}

// Cancel withdraws a call that was sent to the peer.
func (p *Peer) Cancel(call *pb.Message) { p.Send(cancelOf(call.Id)) }
