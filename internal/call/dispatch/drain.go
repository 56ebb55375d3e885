package dispatch

import (
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	pb "github.com/hotpin/hotpin/messages"
)

// interruptWait is how long executors have to say which of the interrupted jobs had begun.
const interruptWait = time.Second

var (
	errStopping = pb.RetryElsewhere(pb.FailoverSafe, "the scheduler is stopping; this call did not run, so a retry elsewhere is safe")
	errCut      = pb.RetryElsewhere(pb.FailoverMayRepeat, "the call was cut short: the scheduler stopped, and its drain-timeout ran out before the call ended").Interrupt()
)

// stage is how far a Dispatcher has got with stopping.
type stage int

const (
	serving  stage = iota
	draining       // It takes only what running calls need: their own calls, and the jobs that they wait for.
	closed         // It takes no call.
	cut            // It hands out no call either.
)

func (s stage) refuses(c *call) bool {
	return s >= closed || (s == draining && !c.Nested && !c.isJob())
}

// Drain refuses new calls from clients, and returns a channel that is closed once no call is open.
// It gives back the jobs that are queued, which could otherwise begin too late to end.
func (d *Dispatcher) Drain() <-chan struct{} {
	d.mu.Lock()
	defer d.unlock()
	for _, c := range d.open {
		if c.isJob() && !c.job.mayHaveBegun() {
			d.withdraw(c, errStopping, errStopping)
		}
	}
	return d.enter(draining)
}

// Close refuses every new call, and returns a channel that is closed once the accepted ones have ended.
func (d *Dispatcher) Close() <-chan struct{} {
	d.mu.Lock()
	defer d.unlock()
	return d.enter(closed)
}

// Cut ends every accepted call with an error that says whether it may have begun. It waits briefly for executors.
//
// The jobs go first. One may be waiting in its worker's socket, which only its executor knows, and
// one that saw its own calls fail would take that for its outcome.
func (d *Dispatcher) Cut() {
	ended := d.interruptJobs()
	overdue := make(chan struct{})
	defer awake.AfterFunc(interruptWait, func() { close(overdue) }).Stop()
	select {
	case <-ended:
	case <-overdue:
	}
	d.mu.Lock()
	defer d.unlock()
	for _, c := range d.open {
		switch _, isStep := c.caller.(*run); {
		case isStep:
		case c.isJob() && !c.job.mayHaveBegun():
			d.withdraw(c, errStopping, errStopping)
		default:
			d.withdraw(c, errStopping, errCut)
		}
	}
}

// interruptJobs returns a channel that is closed once no executor has a job or a step of one.
func (d *Dispatcher) interruptJobs() <-chan struct{} {
	d.mu.Lock()
	defer d.unlock()
	for _, c := range d.running {
		if c.isJobsWork() {
			c.link.Send(&pb.Message{Body: &pb.Message_Cancel{Cancel: &pb.Cancel{Call: c.attemptID, Replica: c.replica.id, Interrupt: true}}})
		}
	}
	return d.enter(cut)
}

func (c *call) isJobsWork() bool { return c.job != nil && !c.answered }

func (d *Dispatcher) enter(s stage) <-chan struct{} {
	done := make(chan struct{})
	d.stage, d.stageDone = max(d.stage, s), done
	d.checkDrained()
	return done
}

// checkDrained closes the channel of the present stage if its work is done.
// It counts clients' direct calls too, since executors are stopped once schedulers have.
func (d *Dispatcher) checkDrained() {
	switch {
	case d.stageDone == nil:
		return
	case d.stage == cut:
		for _, c := range d.running {
			if c.isJobsWork() {
				return
			}
		}
	case len(d.open) > 0:
		return
	case len(d.clientDemand()) > 0:
		time.AfterFunc(waitingUpdate, func() { // No event tells that a report has gone stale.
			d.mu.Lock()
			defer d.unlock()
			d.checkDrained()
		})
		return
	}
	close(d.stageDone)
	d.stageDone = nil
}
