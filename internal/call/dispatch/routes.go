package dispatch

import (
	"maps"
	"slices"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// function is a queue and the replicas that serve it.
type function struct {
	*pb.Function
	given    *pb.Route
	replicas []*replica // Oldest first.
	failure  *pb.Error  // While set, calls end with it.
	deadlock *pb.Error  // While set, nested calls do.
	queue    queue
	homes    *homes // Nil until a call has a routing key.
	plan     *plan  // Nil until a DAG is called.
	running  int
	held     int // The bytes of its open calls' arguments.

	jobs    int // How many of its open calls are jobs.
	storing int // How many of those have run, and wait for their results to be stored.
	stored  stored
	plainAt time.Time // When a plain call last came, here or at a client.

	arrivals uint64      // Since the last Demand.
	arrived  []time.Time // When the first of them came, and the last.
	watch    *time.Timer
	ended    *pb.Tally // Since the last Tallies, and nil if none has.
	earlier  pb.Tally
}

// Update applies the monitor's routes.
func (d *Dispatcher) Update(routes *pb.Routes) {
	d.mu.Lock()
	defer d.unlock()
	deleted := routes.Deleted
	if routes.Complete {
		unlisted := maps.Clone(d.functions)
		for _, route := range routes.Routes {
			delete(unlisted, route.GetFunction().GetName())
		}
		deleted = slices.Collect(maps.Keys(unlisted))
	}
	for _, name := range deleted {
		if f := d.functions[name]; f != nil {
			d.route(f, nil, pb.Errorf(pb.ErrNotFound, "%s was deleted before this call could run", name))
			delete(d.functions, name)
		}
	}
	for _, route := range routes.Routes {
		f := d.functions[route.GetFunction().GetName()]
		if f == nil {
			f = &function{}
			d.functions[route.GetFunction().GetName()] = f
		}
		f.Function, f.given, f.deadlock, f.plan = route.Function, route, route.Deadlock, nil
		d.route(f, route.Replicas, route.Error)
	}
}

func (d *Dispatcher) route(f *function, addresses []*pb.ReplicaAddress, failure *pb.Error) {
	before := f.replicas
	for _, r := range before {
		r.routed = false
	}
	f.replicas, f.failure = nil, failure
	for _, address := range addresses {
		r := d.replicas[address.Id]
		if r == nil {
			r = &replica{id: address.Id, known: time.Now(), startup: time.Duration(address.StartupMicros) * time.Microsecond}
			d.replicas[r.id] = r
		}
		if executor := address.GetExecutor().GetIncarnation(); r.executor != executor {
			r.executor = executor
			r.dropCredit()
		}
		r.function, r.node, r.routed = f, address.Executor, true
		f.replicas = append(f.replicas, r)
	}
	for _, r := range before {
		d.forgetIfDone(r)
	}
	switch {
	case failure != nil:
		d.failUnserved(f, failure)
	case f.deadlock != nil:
		d.failQueued(f, f.deadlock, func(c *call) bool { return c.Nested })
	case f.Dag != nil:
		d.failQueued(f, f.errBecameDag(), everyCall)
	}
	d.pump(f)
}

// Lookup returns a function's route, which the caller must not change.
func (d *Dispatcher) Lookup(name string) (*pb.Route, error) {
	d.mu.Lock()
	defer d.unlock()
	if f := d.functions[name]; f != nil {
		return f.given, nil
	}
	return nil, d.notFound(name)
}

func (d *Dispatcher) notFound(name string) *pb.Error {
	return pb.NotFound(name, slices.Collect(maps.Keys(d.functions)))
}

// Uses reports whether any route leads to an executor.
func (d *Dispatcher) Uses(executor uint64) bool {
	d.mu.Lock()
	defer d.unlock()
	for _, r := range d.replicas {
		if r.routed && r.executor == executor {
			return true
		}
	}
	return false
}

// Connect lets calls flow to an executor, named by its incarnation.
func (d *Dispatcher) Connect(executor uint64, link Peer) {
	d.mu.Lock()
	defer d.unlock()
	d.links[executor] = link
	d.pumpAll()
}

// Disconnect ends a link. Any of its unanswered calls may have started, so each spends a retry, unless
// it is a job and the executor was asked to stop. Cause completes the error of one that has none left.
func (d *Dispatcher) Disconnect(executor uint64, cause string, asked bool) {
	d.mu.Lock()
	defer d.unlock()
	link := d.links[executor]
	delete(d.links, executor)
	for _, r := range d.replicas {
		if r.executor == executor {
			r.dropCredit()
		}
	}
	for _, c := range d.running {
		if c.link == link {
			failure := pb.Errorf(pb.ErrCrashed, "%s", cause)
			failure.Interrupted = asked
			d.endAttempt(c, pb.Respond(0, failure))
		}
	}
	d.pumpAll()
}

// dropCredit forgets what was granted or asked for: credit belongs to a connection.
func (r *replica) dropCredit() { r.window, r.asked, r.heard = 0, false, false }

func (d *Dispatcher) pumpAll() {
	for _, f := range d.functions {
		d.pump(f)
	}
}
