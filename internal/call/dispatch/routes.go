package dispatch

import (
	"maps"
	"slices"

	"github.com/hotpin/hotpin/internal/call/credits"
	pb "github.com/hotpin/hotpin/messages"
)

// Update applies the monitor's routes.
func (d *Dispatcher) Update(routes *pb.Routes) {
	d.mu.Lock()
	defer d.mu.Unlock()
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
			d.endCanary(f, nil)
			d.reroute(f, nil, pb.Errorf(pb.ErrNotFound, "%s was deleted before this call could run", name))
			delete(d.functions, name)
		}
	}
	for _, route := range routes.Routes {
		f := d.functions[route.GetFunction().GetName()]
		if f == nil {
			f = &function{}
			d.functions[route.GetFunction().GetName()] = f
		}
		d.endCanary(f, route)
		f.route, f.spec, f.dagPlan = route, route.Function, nil
		d.reroute(f, route.Replicas, route.Error)
		d.routeCanary(f, route.Canary)
	}
}

func (d *Dispatcher) reroute(f *function, replicas []*pb.ReplicaAddress, failure *pb.Error) {
	d.replicas.Route(f.spec.Name, &f.replicas, replicas)
	f.recallLeases((*credits.Replica).IsLeaving)
	if f.failure = failure; failure != nil || f.route.Deadlock != nil || f.isDAG() {
		d.router.failQueued(f, f.cannotQueue)
	}
	d.router.sendQueued(f)
}

// Lookup returns a function's route, which the caller must not change.
func (d *Dispatcher) Lookup(name string) (*pb.Route, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if f := d.functions[name]; f != nil {
		return f.route, nil
	}
	return nil, d.functions.notFound(name)
}

// Uses reports whether any route leads to an executor.
func (d *Dispatcher) Uses(executor uint64) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.replicas.Uses(executor)
}

// Connect lets calls flow to an executor, which is named by its incarnation.
func (d *Dispatcher) Connect(executor uint64, link Peer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.replicas.Connect(executor, link)
	d.sendAllQueued()
}

// Disconnect ends the link to an executor. Any of its unanswered calls may have started, so each ends as if
// it had crashed, with cause as the reason. Planned is true if the executor had said that it was asked to stop.
func (d *Dispatcher) Disconnect(executor uint64, cause string, planned bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	link := d.replicas.Disconnect(executor)
	d.router.endTogether(func() {
		for _, c := range d.router.running {
			if c.attempt.link == link {
				failure := pb.Errorf(pb.ErrCrashed, "%s", cause)
				failure.Interrupted = planned
				d.router.endAttempt(c, pb.Respond(0, failure))
			}
		}
	})
	d.sendAllQueued()
}

func (d *Dispatcher) sendAllQueued() {
	for _, f := range d.functions {
		for version := range f.versions {
			d.router.sendQueued(version)
		}
	}
}
