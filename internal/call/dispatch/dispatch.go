// Package dispatch is the sending side of the call path. Each scheduler has a [Dispatcher], and so has
// each Go client that calls executors directly. Calls wait here and not at a replica, so a new replica
// takes its share of a backlog at once. Every call that is submitted gets exactly one response.
//
// A Dispatcher holds the one lock, admits calls, and passes each event to the part that owns it:
//
//   - router, in router.go, moves an accepted call from its queue to a replica, and answers it.
//   - [credits.Table] knows the replicas, and how many calls each will take.
//   - [dag.Run] submits the steps of a DAG to the router, as any caller would.
//   - [kept.Results] decides when a result that stayed on an executor is freed.
//   - Package meter counts calls for the monitor, and package spans traces them.
//
// A Dispatcher does no I/O of its own, and is safe from any goroutine. Only [Dispatcher.Abort] blocks.
package dispatch

import (
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/hotpin/hotpin/internal/call/credits"
	"github.com/hotpin/hotpin/internal/call/kept"
	"github.com/hotpin/hotpin/internal/call/meter"
	pb "github.com/hotpin/hotpin/messages"
)

// Peer is a caller or an executor. Its Send must not block or call the Dispatcher.
type Peer = credits.Link

// Monitor is the tier that adds replicas. Its functions must not block or call the Dispatcher.
type Monitor struct {
	// ReportSoon is called when the monitor should hear of a queue without delay.
	ReportSoon func()
	// HasLeader reports whether a monitor leads, and so can start a replica.
	HasLeader func() bool
}

// Store stores a result under a key. It is called on a goroutine of its own.
type Store func(key string, result []*pb.Value) error

// Dispatcher queues calls and sends them to replicas.
type Dispatcher struct {
	monitor Monitor

	mu               sync.Mutex // Guards the fields below, and all that they point to.
	functions        functions
	router           *router
	replicas         *credits.Table
	kept             *kept.Results
	shutdown         shutdown
	clients          meter.Clients[Peer]
	trace            meter.Trace
	backlogsReported time.Time // When the monitor last heard of a change in the stored jobs, or next will.
}

// New returns a Dispatcher with no functions.
func New(monitor Monitor, store Store) *Dispatcher {
	d := &Dispatcher{monitor: monitor, functions: functions{}, replicas: credits.NewTable()}
	d.kept = kept.New(d.replicas.Broadcast)
	d.router = &router{
		lock:     &d.mu,
		monitor:  monitor,
		store:    store,
		replicas: d.replicas,
		kept:     d.kept,
		trace:    &d.trace,
		shutdown: &d.shutdown,
		open:     map[callID]*call{},
		maps:     mapTotals{},
		running:  map[uint64]*call{},
	}
	return d
}

// UseTracer has every call traced. It must be called before the first call is submitted.
func (d *Dispatcher) UseTracer(tracer trace.Tracer) { d.router.tracer = tracer }

// Submit starts the call in a message, which it keeps. Any chunks and then the response go to caller.
func (d *Dispatcher) Submit(caller Peer, m *pb.Message) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.admit(newCall(caller, m))
}

// Handle takes a response, a chunk or a credit from an executor.
func (d *Dispatcher) Handle(from Peer, m *pb.Message) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if credit := m.GetCredit(); credit == nil {
		d.router.receive(m)
	} else {
		d.replicas.Grant(from, credit, func(function string) {
			if f := d.functions[function]; f != nil {
				for version := range f.versions {
					d.router.sendQueued(version)
				}
			}
		})
	}
}

// More tells a stream's worker that the caller has taken a chunk.
func (d *Dispatcher) More(caller Peer, id uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.router.find(caller, id).requestMore()
}

// Cancel ends a caller's call.
func (d *Dispatcher) Cancel(caller Peer, id uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.router.cancel(d.router.find(caller, id))
}

// Drop frees every executor's copy of a result or a stored value that a caller has deleted.
func (d *Dispatcher) Drop(caller Peer, key string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.kept.Dropped(caller, key)
}

// Abandon cancels the calls of a caller that has gone, and frees the results that were kept for it.
// It looks at every open call, so a caller that makes just one should use [Dispatcher.Cancel].
func (d *Dispatcher) Abandon(caller Peer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, c := range d.router.open {
		if c.caller == caller {
			d.router.cancel(c)
		}
	}
	if d.shutdown.stage == serving {
		d.kept.OwnerEnded(caller, nil)
	} else { // A scheduler that stops has sent its clients to another.
		d.kept.OwnerMoved(caller)
	}
	d.clients.Remove(caller)
}
