// Package dispatch is the sending side of the call path: a bounded queue for
// each function, the credits that executors have granted, retries, and DAGs.
//
// Backlog waits here and not at a replica, so a new replica takes it at once.
// Every call that is submitted gets exactly one response. A [Dispatcher] does no
// I/O of its own and never blocks; it is safe from any goroutine.
package dispatch

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"go.opentelemetry.io/otel/trace"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/base/limit"
	"github.com/hotpin/hotpin/internal/cluster/callstats"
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

// Store stores a result under a key. It is called on a goroutine of its own.
type Store func(key string, result []*pb.Value) error

// Dispatcher routes calls to replicas.
type Dispatcher struct {
	monitor Monitor
	store   Store
	direct  bool         // It is a client's: see [NewDirect].
	tracer  trace.Tracer // Nil unless calls are traced.

	mu        sync.Mutex
	functions map[string]*function
	replicas  map[uint64]*replica
	links     map[uint64]Peer  // By the executor's incarnation.
	open      map[ticket]*call // Accepted, and not yet answered.
	running   map[uint64]*call // By the id of the attempt. One that was withdrawn stays until its executor answers.
	lastID    uint64
	kept      map[Peer]map[string]struct{} // The keys of the results that executors keep for each caller.
	copies    *copies
	recent    recentCalls
	clients   map[Peer]clientLoad
	deferred  []func() // What unlock has to do first.
	stage     stage
	stageDone chan struct{} // See checkDrained. It is nil if nobody waits.

	// backlogsReported is when the monitor last heard of a change in the stored jobs, or next will.
	backlogsReported time.Time
}

// ticket is a call as its caller knows it.
type ticket struct {
	caller Peer
	id     uint64
}

// call is an accepted call, which is queued, running, or a DAG's run.
type call struct {
	ticket
	*pb.Call
	function *function
	args     []*pb.Value
	job      *job   // Nil unless it is a job, or a step of one.
	excused  uint32 // How many of its earlier attempts spent no retry.
	arrived  time.Time
	deadline awake.Time // Zero for none.
	timer    *awake.Timer
	streamed bool // Its caller has had a chunk, so it cannot be run again.
	answered bool
	spans    *spans

	run       *run     // If it is a call of a DAG.
	replica   *replica // Of the current attempt, as are link and attemptID. Nil while it is queued.
	link      Peer
	attemptID uint64
}

// New returns a Dispatcher with no functions.
func New(monitor Monitor, store Store) *Dispatcher {
	return &Dispatcher{
		monitor:   monitor,
		store:     store,
		functions: map[string]*function{},
		replicas:  map[uint64]*replica{},
		links:     map[uint64]Peer{},
		open:      map[ticket]*call{},
		running:   map[uint64]*call{},
		kept:      map[Peer]map[string]struct{}{},
		clients:   map[Peer]clientLoad{},
		copies:    newMemory[[]string](),
	}
}

// unlock first does the work that could not be done where it arose, in the midst of a queue.
func (d *Dispatcher) unlock() {
	for i := 0; i < len(d.deferred); i++ {
		d.deferred[i]()
	}
	d.deferred = slices.Delete(d.deferred, 0, len(d.deferred))
	d.mu.Unlock()
}

// Submit starts the call in a message, which it keeps. Any chunks and then the response go to caller.
func (d *Dispatcher) Submit(caller Peer, m *pb.Message) {
	d.mu.Lock()
	defer d.unlock()
	d.submit(newCall(caller, m))
}

func newCall(caller Peer, m *pb.Message) *call {
	return &call{ticket: ticket{caller, m.Id}, Call: m.GetCall(), args: m.Values}
}

func (d *Dispatcher) submit(c *call) {
	if c.function = d.functions[c.Function]; c.function == nil {
		c.caller.Send(pb.Respond(c.id, d.notFound(c.Function)))
		return
	}
	refusal := d.refuse(c, c.function)
	if d.open[c.ticket] != nil {
		refusal = pb.Errorf(pb.ErrInvalid, "a call with the id %d has yet to be answered; give each its own", c.id)
	}
	if refusal == nil {
		d.accept(c)
		return
	}
	if refusal.Code != pb.ErrQueueFull { // That call will be offered again, and counted then.
		c.function.arrivals++
	}
	if !c.waitsAgain(refusal) {
		callstats.Count(c.function.tally(), refusal)
	}
	d.beginSpans(c)
	c.spans.end(refusal)
	c.caller.Send(pb.Respond(c.id, c.qualify(refusal)))
}

// refuse says why a call cannot be taken, as far as one function that it needs is concerned.
func (d *Dispatcher) refuse(c *call, f *function) *pb.Error {
	holder := f
	if c.function.held > f.held { // A DAG keeps its arguments while any step waits.
		holder = c.function
	}
	queued := len(f.queue.calls[plainLane])
	switch retries, longest := f.Options.RetriesOrDefault(), f.Options.MaxQueueOrDefault(); {
	case f.Dag == nil && !c.isJob() && int(c.Attempt) > retries:
		return pb.OutOfRetries(f.Name, c.Attempt, retries, "its scheduler was lost, or stopped, when the call may have started")
	case d.stage.refuses(c):
		return errStopping
	case f.failure != nil:
		return f.failure
	case f.Dag != nil:
		return d.refuseRun(c)
	case c.isJob():
	case queued > 0 && holder.held+pb.PayloadSize(c.args) > limit.QueueBytes:
		return pb.Errorf(pb.ErrQueueFull, "the calls of %s that have yet to end hold %s, and may hold %s; this call did not run, so a retry is safe",
			holder.Name, humanize.IBytes(uint64(holder.held)), humanize.IBytes(limit.QueueBytes))
	case c.Direct && queued < longest*(1+len(d.clients)): // It brings its place in its client's queue.
	case queued >= longest:
		return pb.Errorf(pb.ErrQueueFull,
			"%s has %d calls waiting, which is its max_queue; this call did not run, so a retry is safe", f.Name, longest)
	}
	return nil
}

func (d *Dispatcher) accept(c *call) {
	f := c.function
	c.arrived, d.open[c.ticket] = time.Now(), c
	f.arrive(c.arrived)
	f.held += pb.PayloadSize(c.args)
	if c.isJob() {
		f.jobs++
	} else if c.job == nil {
		f.plainAt = c.arrived
	}
	d.beginSpans(c)
	if c.StoreAs = cmp.Or(c.StoreAs, f.Dag.GetStoreAs()); c.StoreAs != "" {
		c.Stream, c.Keep = false, false
		if c.Accept == pb.AcceptPickle { // Whoever reads the key may not be Python.
			c.Accept = pb.AcceptEither
		}
	}
	if c.Timeout != nil && !c.isJob() {
		d.setDeadline(c)
	}
	if f.Dag != nil {
		d.startRun(c)
	} else {
		d.enqueue(c)
		d.pump(f)
	}
}

// enqueue queues a call, even if the queue is full.
func (d *Dispatcher) enqueue(c *call) {
	f := c.function
	c.spans.queued()
	switch {
	case f.failure != nil && !c.outlasts(f.failure):
		d.answer(c, pb.Respond(0, f.failure))
	case f.Dag != nil:
		d.answer(c, pb.Respond(0, f.errBecameDag()))
	case f.deadlock != nil && c.Nested:
		d.answer(c, pb.Respond(0, f.deadlock))
	default:
		f.queue.add(c)
	}
}

// failQueued ends the queued calls that match.
func (d *Dispatcher) failQueued(f *function, err *pb.Error, match func(*call) bool) {
	for _, c := range f.queue.removeAll(match) {
		d.answer(c, pb.Respond(0, err))
	}
}

// failUnserved ends the queued calls of a function that cannot run, except those that wait until it can.
func (d *Dispatcher) failUnserved(f *function, failure *pb.Error) {
	d.failQueued(f, failure, func(c *call) bool { return !c.outlasts(failure) })
}

// outlasts reports whether a call waits here for a failure of its function to pass. The step of a job does, except after a
// delete. But if its function does not load and none of the job has run, the job goes back to storage, where a purge finds it.
func (c *call) outlasts(failure *pb.Error) bool {
	return c.isStepOfJob() && failure.Code != pb.ErrNotFound && (failure.Code != pb.ErrLoadFailed || c.job.mayHaveBegun())
}

func (f *function) errBecameDag() *pb.Error {
	return pb.Errorf(pb.ErrUnavailable, "%s became a DAG before this call could run; call it again", f.Name)
}

func everyCall(*call) bool { return true }
