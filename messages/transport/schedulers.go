package transport

import (
	"context"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// schedulerTimeout is how long requests wait for a scheduler once theirs has gone.
const schedulerTimeout = 5 * time.Second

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
	return Service{Tier: pb.Scheduler, ReconnectTimeout: schedulerTimeout, Greet: greet, Notice: notice}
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
func (p *Peer) Cancel(call *pb.Message) {
	p.Send(&pb.Message{Body: &pb.Message_Cancel{Cancel: &pb.Cancel{Call: call.Id}}})
}
