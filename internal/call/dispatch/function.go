package dispatch

import (
	"maps"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/call/credits"
	"github.com/hotpin/hotpin/internal/call/dag"
	"github.com/hotpin/hotpin/internal/call/meter"
	pb "github.com/hotpin/hotpin/messages"
)

// functions holds every deployed function by its name.
type functions map[string]*function

// of returns the function that a call or a step names, with or without a method. It is nil if there is none.
func (all functions) of(target string) *function { return all[pb.FunctionOf(target)] }

func (all functions) notFound(name string) *pb.Error {
	return pb.NotFound(name, slices.Collect(maps.Keys(all)))
}

// function is a queue of calls, and the replicas that serve it.
type function struct {
	route   *pb.Route
	spec    *pb.Function
	failure *pb.Error // While it is set, the function cannot run and its calls end with this error.
	dagPlan *dag.Plan // Nil until the function is called as a DAG.

	replicas credits.Pool
	queue    queue
	watch    *time.Timer // Nil unless the queue is being watched.
	meter    meter.Function
	leases   []*call // Those that may still take calls. They count as running, although they may be idle.
	split    *split  // Nil unless the function has a canary, or is one.

	running       int // How many of its calls are at replicas, or are running their steps.
	argumentBytes int // The data that the arguments of its open calls hold.
	jobs          int // How many of its open calls are jobs.
	storing       int // How many of those jobs have run, and wait for their results to be stored.

	backlog       storedBacklog
	lastPlainCall time.Time // When a call that is no part of a job last came, here or at a client.
}

func (f *function) isDAG() bool { return f.spec.Dag != nil }

func (f *function) retries() int { return f.spec.Options.RetriesOrDefault() }

func (f *function) plan() *dag.Plan {
	if f.dagPlan == nil {
		f.dagPlan = dag.NewPlan(f.spec.Dag)
	}
	return f.dagPlan
}

// cannotQueue says why a call that was accepted may not be in the function's queue, or returns nil.
func (f *function) cannotQueue(c *call) *pb.Error {
	switch {
	case f.failure != nil && !c.survives(f.failure):
		return f.failure
	case f.isDAG():
		return pb.Errorf(pb.ErrUnavailable, "%s became a DAG before this call could run; call it again", f.spec.Name)
	case c.request.Nested:
		return f.route.Deadlock
	}
	return nil
}

// countWanted counts a refused call as demand, unless a full queue refused it. That call will be offered again, and counted then.
func (f *function) countWanted(refusal *pb.Error) {
	if refusal.Code != pb.ErrQueueFull {
		f.meter.Wanted()
	}
}
