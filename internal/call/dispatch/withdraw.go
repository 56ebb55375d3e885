package dispatch

import (
	"github.com/hotpin/hotpin/internal/base/awake"
	pb "github.com/hotpin/hotpin/messages"
)

var (
	errCancelledQueued  = pb.Errorf(pb.ErrCancelled, "the call was cancelled before it started")
	errCancelledRunning = pb.Errorf(pb.ErrCancelled, "the call was cancelled when it may have started")
)

// withdraw ends a call now, with one error if it is still queued and another if not.
func (d *Dispatcher) withdraw(c *call, queued, begun *pb.Error) {
	if c == nil || c.answered {
		return
	}
	failure := begun
	switch {
	case c.run != nil:
		c.run.stop()
	case c.replica != nil:
		c.link.Send(&pb.Message{Body: &pb.Message_Cancel{Cancel: &pb.Cancel{Call: c.attemptID, Replica: c.replica.id}}})
	default:
		if c.function.queue.remove(c) { // Otherwise its result, or its retry, is being stored.
			failure = queued
		}
	}
	d.answer(c, pb.Respond(0, failure))
}

func (d *Dispatcher) cancel(c *call) { d.withdraw(c, errCancelledQueued, errCancelledRunning) }

// Cancel ends a caller's call.
func (d *Dispatcher) Cancel(caller Peer, id uint64) {
	d.mu.Lock()
	defer d.unlock()
	d.cancel(d.open[ticket{caller, id}])
}

// Abandon ends the calls of a caller that has gone, and drops the results that were kept for it.
func (d *Dispatcher) Abandon(caller Peer) {
	d.mu.Lock()
	defer d.unlock()
	for ticket, c := range d.open {
		if ticket.caller == caller {
			d.cancel(c)
		}
	}
	if d.stage != serving { // It was sent to another scheduler, and may still want them.
		delete(d.kept, caller)
	}
	d.dropAll(caller)
	delete(d.clients, caller)
}

func (d *Dispatcher) setDeadline(c *call) {
	limit := c.Timeout.AsDuration()
	c.deadline = awake.Now().Add(limit)
	c.timer = awake.AfterFunc(limit, func() {
		d.mu.Lock()
		defer d.unlock()
		queued := pb.Errorf(pb.ErrTimedOut, "%s did not start within the call's timeout of %s; allow more, or give it more replicas", c.Function, limit)
		begun := pb.Errorf(pb.ErrTimedOut, "%s did not end within the call's timeout of %s, and was cancelled; allow more", c.Function, limit)
		if c.Attempt > 0 { // An earlier attempt may have started.
			queued = begun
		}
		d.withdraw(c, queued, begun)
	})
}
