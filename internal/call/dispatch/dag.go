package dispatch

import (
	"github.com/hotpin/hotpin/internal/call/credits"
	"github.com/hotpin/hotpin/internal/call/dag"
	"github.com/hotpin/hotpin/internal/call/retry"
	pb "github.com/hotpin/hotpin/messages"
)

// dagCall connects the run of a DAG to the router. To the run it is a [dag.Dispatcher].
// To the router it is the caller of the steps, each of which has its number in the DAG for an id.
type dagCall struct {
	router    *router
	functions functions

	parent *call
	plan   *dag.Plan // As it was when the run began.
	run    *dag.Run
	steps  []*call // The latest call of each step, or nil.
	node   uint64  // The incarnation of the executor that the first colocated step went to, or zero.
}

// startDAG runs the steps of a DAG's call that the router has accepted.
func (d *Dispatcher) startDAG(c *call) {
	plan := c.function.plan()
	c.state, c.dag = runningSteps, &dagCall{router: d.router, functions: d.functions, parent: c, plan: plan, steps: make([]*call, len(plan.Steps))}
	c.function.running++
	var stepRetries map[string]uint32
	if c.job != nil {
		stepRetries = c.job.attempt.GetStepRetries()
	}
	c.dag.run = plan.NewRun(c.dag, dag.Call{Request: c.request, Args: c.args, Excused: c.excused})
	c.dag.run.Start(stepRetries)
}

func (d *dagCall) Function(name string) *pb.Function {
	if f := d.functions.of(name); f != nil {
		return f.spec
	}
	return nil
}

// Submit skips admission, since the DAG's call was admitted for all its steps.
func (d *dagCall) Submit(i int, step dag.Call) {
	step.Request.Traceparent = d.parent.spans.Traceparent()
	c := &call{caller: d, id: uint64(i), request: step.Request, args: step.Args, excused: step.Excused}
	c.function, c.job, c.deadline = d.functions.of(step.Request.Function).versionFor(step.Request, d.parent.job), d.parent.job, d.parent.deadline
	d.steps[i] = c
	d.router.accept(c)
	if step.SpendsRetry {
		d.router.enqueueRetry(c, true)
	} else {
		d.router.enqueue(c)
	}
	d.router.sendQueued(c.function)
}

func (d *dagCall) Cancel(i int) { d.router.cancel(d.steps[i]) }

// Send takes a step's chunk or response.
func (d *dagCall) Send(m *pb.Message) {
	switch postponed := d.router.postponed; {
	case m.GetChunk() != nil:
		d.parent.forwardChunk(m)
	case postponed != nil:
		*postponed = append(*postponed, func() { d.Send(m) })
	default:
		d.run.StepEnded(int(m.Id), m, d.steps[m.Id].attempts())
	}
}

func (d *dagCall) Finish(response *pb.Message) {
	// The fault of the cluster is not the job's outcome, so the job waits again.
	if failure := response.GetResponse().GetError(); d.parent.isJob() && retry.IsClusterFault(failure) {
		failure.Step, failure.Interrupted = "", d.parent.job.mayHaveStarted()
	} else if failure.GetCutOff() { // That step did not run, but others may have.
		failure.Failover = pb.FailoverMayRepeat
	}
	d.release(response)
	d.router.finish(d.parent, response)
}

// stop cancels the steps of a DAG's call that is being withdrawn.
func (d *dagCall) stop() {
	d.run.Stop()
	d.release(nil)
}

// release frees the results that were kept for the steps, except any in the DAG's own response.
func (d *dagCall) release(response *pb.Message) {
	d.parent.function.running--
	d.router.kept.OwnerEnded(d, response)
}

// keepsTogether reports whether a replica is on the node of the
// colocated steps. Before the first of them is sent, any node that could run them all will do.
func (d *dagCall) keepsTogether(replica *credits.Replica) bool {
	node := replica.Node().GetIncarnation()
	if d.node != 0 {
		return node == d.node
	}
	for i, step := range d.plan.Steps {
		if f := d.functions.of(step.Function); d.plan.Colocated[i] && (f == nil || !f.replicas.HasReplicaOn(node)) {
			return false
		}
	}
	return true
}
