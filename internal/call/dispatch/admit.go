package dispatch

import (
	"cmp"

	"github.com/dustin/go-humanize"

	"github.com/hotpin/hotpin/internal/base/limit"
	"github.com/hotpin/hotpin/internal/call/dag"
	pb "github.com/hotpin/hotpin/messages"
)

// admit starts a new call, or answers it with a refusal.
func (d *Dispatcher) admit(c *call) {
	name, method := pb.SplitTarget(c.request.Function)
	f := d.functions[name]
	if f == nil {
		c.caller.Send(pb.Respond(c.id, d.functions.notFound(name)))
		return
	}
	f = f.versionFor(c.request, c.job)
	if _, unknown := f.spec.FindMethod(method); unknown != nil { // An executor would say so too, but a replica might first have to start.
		c.caller.Send(pb.Respond(c.id, unknown))
		return
	}
	c.function = f
	if d.router.find(c.caller, c.id) != nil {
		d.router.refuse(c, pb.Errorf(pb.ErrInvalid, "a call with the id %d has yet to be answered; give each its own", c.id))
		return
	}
	if c.request.IsSeries() && !d.router.allowsSeries(c) {
		c.caller.Send(pb.Succeed(c.id))
		return
	}
	if c.request.Lease != "" {
		d.router.lend(c)
		return
	}
	if refusal := d.refusal(c, f); refusal != nil {
		d.router.refuse(c, refusal)
		return
	}
	d.router.accept(c)
	if f.isDAG() {
		d.startDAG(c)
	} else {
		d.router.enqueue(c)
		d.router.sendQueued(f)
	}
}

// refusal says why a call cannot be accepted, or returns nil. f is the called function or, for a DAG, the function of one step.
func (d *Dispatcher) refusal(c *call, f *function) *pb.Error {
	fullest := f
	if c.function.argumentBytes > f.argumentBytes { // A DAG keeps its arguments while any step waits.
		fullest = c.function
	}
	queued := f.queue.calls[plainLane].len
	switch retries, maxQueue := f.retries(), f.spec.Options.MaxQueueOrDefault(); {
	case !f.isDAG() && !c.isJob() && c.attempts().Exceed(retries):
		return pb.OutOfRetries(f.spec.Name, c.request.Attempt, retries, cmp.Or(c.request.LastFailure, "its scheduler was lost, or stopped, when the call may have started"))
	case d.shutdown.refuses(c):
		return errStopping
	case f.failure != nil:
		return f.failure
	case f.isDAG():
		return d.refusalOfDAG(c)
	case c.isJob(): // Storage has the queue of jobs, and counts their retries.
	case queued > 0 && !fullest.hasRoomFor(c.args):
		return pb.Errorf(pb.ErrQueueFull, "the calls of %s that have yet to end hold %s, and may hold %s; this call did not run, so a retry is safe",
			fullest.spec.Name, humanize.IBytes(uint64(fullest.argumentBytes)), humanize.IBytes(limit.QueueBytes))
	case c.request.Direct && queued < maxQueue*(1+d.clients.Len()): // The call already had a place in its client's own queue.
	case queued >= maxQueue:
		return pb.Errorf(pb.ErrQueueFull,
			"%s has %d calls waiting, which is its max_queue; this call did not run, so a retry is safe", f.spec.Name, maxQueue)
	}
	return nil
}

func (f *function) hasRoomFor(args []*pb.Value) bool {
	return f.argumentBytes+pb.BufferedSize(args) <= limit.QueueBytes
}

// refusalOfDAG refuses a DAG's call if any of its steps would be refused, so that no run is refused halfway.
func (d *Dispatcher) refusalOfDAG(c *call) *pb.Error {
	plan := c.function.plan()
	for _, step := range plan.Steps {
		var refusal *pb.Error
		if f := d.functions.of(step.Function); f == nil || f.isDAG() {
			refusal = pb.NotFound(step.Function, nil)
		} else if refusal = d.refusal(c, f); refusal != nil {
			f.countWanted(refusal)
		} else if f.canary() != nil { // Either version may get the step.
			refusal = d.refusal(c, f.canary())
		}
		switch {
		case refusal == nil:
		case c.isJob(): // A failure that names a step tells storage that the job has run.
			return refusal
		default:
			return dag.StepError(c.request.Function, step.Name, refusal)
		}
	}
	return plan.CheckArguments(c.request.Function, c.args)
}
