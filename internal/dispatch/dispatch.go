// Package dispatch is the sending side of the call path: a bounded queue for
// each function, the credits that executors have granted, and retries.
//
// Backlog waits here and not at a replica, so a new replica takes it at once.
// Every call that is submitted gets exactly one response. A [Dispatcher] does no
// I/O of its own and never blocks; it is safe from any goroutine.
package dispatch

import (
	"maps"
	"slices"
	"sync"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// Peer is a caller or an executor. Send must not block or call the Dispatcher.
type Peer interface{ Send(*pb.Message) }

// Monitor is the tier that adds replicas. Its methods must not block or call the Dispatcher.
type Monitor interface {
	// ReportSoon is called when it should hear of a queue without delay.
	ReportSoon()
	// Led reports whether it is there to hear.
	Led() bool
}

// Call is a call to submit.
type Call struct {
	Function string
	Args     []*pb.Value
	// Attempt is how many earlier attempts may have started.
	Attempt uint32
	// Durable says that storage queues the call and counts its retries, so neither limit applies here.
	Durable bool
}

// Dispatcher routes calls to replicas.
type Dispatcher struct {
	monitor Monitor

	mu        sync.Mutex
	functions map[string]*function
	replicas  map[uint64]*replica
	links     map[uint64]Peer  // By the executor's incarnation.
	running   map[uint64]*call // By the id of the attempt.
	lastID    uint64
	open      int           // Calls accepted and not yet answered.
	refusal   *pb.Error     // Set once draining.
	drained   chan struct{} // Closed when draining and open is zero.
}

// call is an accepted call, which is either in its function's queue or running.
type call struct {
	caller   Peer
	callerID uint64
	function *function
	args     []*pb.Value
	arrived  time.Time
	attempt  uint32
	durable  bool
	replica  *replica // Of the current attempt, as is link.
	link     Peer
}

// New returns a Dispatcher with no functions.
func New(monitor Monitor) *Dispatcher {
	return &Dispatcher{
		monitor:   monitor,
		functions: map[string]*function{},
		replicas:  map[uint64]*replica{},
		links:     map[uint64]Peer{},
		running:   map[uint64]*call{},
		drained:   make(chan struct{}),
	}
}

// Submit starts a call. Its response goes to caller, under id.
func (d *Dispatcher) Submit(caller Peer, id uint64, c Call) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f := d.functions[c.Function]
	if f == nil {
		caller.Send(pb.Respond(id, pb.NotFound(c.Function, slices.Collect(maps.Keys(d.functions)))))
		return
	}
	refusal := d.refuse(f, c)
	if refusal.GetCode() != pb.ErrQueueFull { // That call will be offered again, and counted then.
		f.arrivals++
	}
	if refusal != nil {
		f.outcomes[refusal.Code]++
		caller.Send(pb.Respond(id, refusal))
		return
	}
	d.open++
	f.queue = append(f.queue, &call{caller: caller, callerID: id, function: f, args: c.Args, arrived: time.Now(), attempt: c.Attempt, durable: c.Durable})
	d.pump(f)
}

func (d *Dispatcher) refuse(f *function, c Call) *pb.Error {
	switch retries, limit := f.Options.RetriesOrDefault(), f.Options.MaxQueueOrDefault(); {
	case !c.Durable && int(c.Attempt) > retries:
		return pb.OutOfRetries(f.Name, c.Attempt, retries, "its scheduler was lost, or stopped, when the call may have started")
	case d.refusal != nil:
		return d.refusal
	case f.failure != nil:
		return f.failure
	case !c.Durable && len(f.queue) >= limit:
		return pb.Errorf(pb.ErrQueueFull,
			"%s has %d calls waiting, which is its max_queue; this call did not run, so a retry is safe", f.Name, limit)
	}
	return nil
}

// Handle takes a response or a credit from an executor.
func (d *Dispatcher) Handle(from Peer, m *pb.Message) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch body := m.Body.(type) {
	case *pb.Message_Credit:
		d.credit(from, body.Credit)
	case *pb.Message_Response:
		if c := d.running[m.Id]; c != nil {
			d.endAttempt(m.Id, c, m)
			d.pump(c.function)
		}
	}
}

// endAttempt answers the caller or, where that is safe, queues the call again.
func (d *Dispatcher) endAttempt(id uint64, c *call, response *pb.Message) {
	delete(d.running, id)
	c.function.running--
	d.release(c.replica)

	switch failure := response.GetResponse().GetError(); {
	case failure.GetCode() == pb.ErrNotStarted:
		d.requeue(c)
	case failure.GetCode() == pb.ErrCrashed && !c.durable:
		retries := c.function.Options.RetriesOrDefault()
		if c.attempt++; int(c.attempt) <= retries {
			c.function.retries++
			d.requeue(c)
			return
		}
		d.answer(c, pb.Respond(0, pb.OutOfRetries(c.function.Name, c.attempt, retries, failure.Message)))
	default:
		d.answer(c, response)
	}
}

// requeue puts a call back in its place by age, even if the queue is full.
func (d *Dispatcher) requeue(c *call) {
	f := c.function
	if f.failure != nil {
		d.answer(c, pb.Respond(0, f.failure))
		return
	}
	place, _ := slices.BinarySearchFunc(f.queue, c.arrived, func(other *call, t time.Time) int { return other.arrived.Compare(t) })
	f.queue = slices.Insert(f.queue, place, c)
}

func (d *Dispatcher) answer(c *call, response *pb.Message) {
	c.function.outcomes[response.GetResponse().GetError().GetCode()]++
	response.Id = c.callerID
	c.caller.Send(response)
	if d.open--; d.open == 0 && d.refusal != nil {
		close(d.drained)
	}
}

// failQueued ends the queued calls that match.
func (d *Dispatcher) failQueued(f *function, err *pb.Error, match func(*call) bool) {
	f.queue = slices.DeleteFunc(f.queue, func(c *call) bool {
		if !match(c) {
			return false
		}
		d.answer(c, pb.Respond(0, err))
		return true
	})
}

func everyCall(*call) bool { return true }

// Cancel ends a caller's call if it is still queued.
func (d *Dispatcher) Cancel(caller Peer, id uint64) {
	d.withdraw(func(c *call) bool { return c.caller == caller && c.callerID == id })
}

// Abandon ends the queued calls of a caller that has gone.
func (d *Dispatcher) Abandon(caller Peer) {
	d.withdraw(func(c *call) bool { return c.caller == caller })
}

func (d *Dispatcher) withdraw(match func(*call) bool) {
	cancelled := pb.Errorf(pb.ErrCancelled, "the call was cancelled before it started")
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, f := range d.functions {
		d.failQueued(f, cancelled, match)
	}
}

// Drain refuses new calls, and returns a channel that is closed once every accepted one has ended.
func (d *Dispatcher) Drain() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.refusal == nil {
		d.refusal = pb.Elsewhere(pb.FailoverSafe, "the scheduler is stopping; this call did not run, so a retry elsewhere is safe")
		if d.open == 0 {
			close(d.drained)
		}
	}
	return d.drained
}

// Cut drains, and ends every accepted call now with an error that says so.
func (d *Dispatcher) Cut() {
	d.Drain()
	d.mu.Lock()
	defer d.mu.Unlock()
	cut := pb.Elsewhere(pb.FailoverMayRepeat, "the call was cut short: the scheduler stopped, and its drain-timeout ran out before the call ended")
	for id, c := range d.running {
		d.endAttempt(id, c, pb.Respond(0, cut))
	}
	for _, f := range d.functions {
		d.failQueued(f, d.refusal, everyCall)
	}
}
