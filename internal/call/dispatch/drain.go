package dispatch

import (
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	pb "github.com/hotpin/hotpin/messages"
)

// interruptTimeout is how long executors have to say which of the interrupted jobs had started.
const interruptTimeout = time.Second

var (
	errStopping = pb.RetryElsewhere(pb.FailoverSafe, "the scheduler is stopping; this call did not run, so a retry elsewhere is safe")
	errAborted  = pb.RetryElsewhere(pb.FailoverMayRepeat, "the call was cut short: the scheduler stopped, and its drain-timeout ran out before the call ended").Interrupt()
)

// stage is how far a Dispatcher has got with stopping. It only moves forward.
type stage int

const (
	serving  stage = iota
	draining       // It accepts only what running calls need: the calls that they make, and the jobs that they wait for.
	closed         // It accepts no call.
	aborting       // It sends no call to a replica either.
)

// shutdown holds the stage, and tells whoever entered it when its work is done.
type shutdown struct {
	stage  stage
	isDone func() bool
	done   chan struct{} // Nil if nobody waits.
}

func (s *shutdown) refuses(c *call) bool {
	return s.stage >= closed || (s.stage == draining && !c.request.Nested && !c.isJob())
}

// enter moves to a stage, and returns a channel that is closed once isDone reports true.
func (s *shutdown) enter(next stage, isDone func() bool) <-chan struct{} {
	done := make(chan struct{})
	s.stage, s.isDone, s.done = max(s.stage, next), isDone, done
	s.check()
	return done
}

// check must be called whenever a call or an attempt has ended.
func (s *shutdown) check() {
	if s.done != nil && s.isDone() {
		close(s.done)
		s.done = nil
	}
}

// Drain refuses new calls from clients, and returns a channel that is closed once no call is open.
// It gives the queued jobs back to storage, since they could otherwise start too late to end.
func (d *Dispatcher) Drain() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, c := range d.router.open {
		if c.isJob() && !c.job.mayHaveStarted() {
			d.router.withdraw(c, errStopping, errStopping)
		}
	}
	for _, f := range d.functions {
		f.recallLeases(anyReplica)
	}
	return d.shutdown.enter(draining, d.isDrained)
}

// Close refuses every new call, and returns a channel that is closed once the accepted ones have ended.
func (d *Dispatcher) Close() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.shutdown.enter(closed, d.isDrained)
}

// isDrained counts the direct calls of clients too, since executors are stopped as soon as the schedulers have.
func (d *Dispatcher) isDrained() bool {
	if len(d.router.open) > 0 {
		return false
	}
	if len(d.clients.Demand()) == 0 {
		return true
	}
	time.AfterFunc(reportInterval, func() { // No event says that a client's report has become too old to count.
		d.mu.Lock()
		defer d.mu.Unlock()
		d.shutdown.check()
	})
	return false
}

// Abort ends every open call, with an error that says whether it may have started.
//
// It first interrupts the jobs at replicas, and waits briefly for their executors to reply. Only the executor knows
// whether a job is still in its worker's socket. And a job that saw its own calls fail would take that for its outcome.
func (d *Dispatcher) Abort() {
	interrupted := d.interruptJobs()
	overdue := make(chan struct{})
	defer awake.AfterFunc(interruptTimeout, func() { close(overdue) }).Stop()
	select {
	case <-interrupted:
	case <-overdue:
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, c := range d.router.open {
		switch {
		case c.stepOf() != nil: // It ends with its DAG's call.
		case c.isJob() && !c.job.mayHaveStarted():
			d.router.withdraw(c, errStopping, errStopping)
		default:
			d.router.withdraw(c, errStopping, errAborted)
		}
	}
}

// interruptJobs returns a channel that is closed once no executor has a job or a step of one.
func (d *Dispatcher) interruptJobs() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, c := range d.router.running {
		if c.job != nil && c.state != answered {
			c.attempt.cancel(true)
		}
	}
	return d.shutdown.enter(aborting, func() bool {
		for _, c := range d.router.running {
			if c.job != nil && c.state != answered {
				return false
			}
		}
		return true
	})
}
