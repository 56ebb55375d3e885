package dispatch

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/call/credits"
	"github.com/hotpin/hotpin/internal/call/retry"
	"github.com/hotpin/hotpin/internal/call/spans"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

// callState is where an accepted call is. A call can be answered in any state, and then stays answered.
//
//	accepted ──▶ queued ◀──▶ running ──▶ writing ──▶ answered
//	    │           ▲                     │   ▲
//	    │           └──a step's retry─────┘   │
//	    └──▶ runningSteps ────────────────────┘
type callState uint8

const (
	accepted callState = iota
	queued
	running      // An attempt is at a replica.
	runningSteps // The call is a DAG's, and its steps are calls of their own.
	writing      // The call waits for storage to take its result, or the retry that it spends.
	answered
)

// callID is a call as its caller knows it.
type callID struct {
	caller Peer
	id     uint64
}

// call is a call from its submission until it is answered, through all its attempts.
type call struct {
	caller   Peer
	id       uint64
	request  *pb.Call // Its Attempt is kept up to date, since a client may send it on to a scheduler.
	args     []*pb.Value
	function *function
	job      *job     // Nil unless the call is a job, or a step of one.
	dag      *dagCall // Nil unless the call is a DAG's.
	lease    *lease   // Nil unless the call is a lease.

	inMap  mapPlace
	inLine neighbours

	state    callState
	streamed bool   // True once the caller has had a chunk.
	retried  bool   // True once this dispatcher has run the call again after an attempt that may have started.
	excused  uint32 // How many of the earlier attempts spent no retry.
	attempt  attempt
	arrived  time.Time
	deadline awake.Time // Zero if there is none.
	timer    *awake.Timer
	spans    *spans.Call
}

// attempt is a call's stay at one replica. It outlasts the answer to a call that is withdrawn, since it holds a credit.
type attempt struct {
	id      uint64
	replica *credits.Replica
	link    Peer // The connection that it was sent on.
}

func newCall(caller Peer, m *pb.Message) *call {
	return &call{caller: caller, id: m.Id, request: m.GetCall(), args: m.Values}
}

// isJob reports whether the call is a job itself, and not a step of one.
func (c *call) isJob() bool { return c.job != nil && c.job.call == c }

// isJobStep reports whether the call is a step of a job. It cannot go back to storage, since other steps may have run.
func (c *call) isJobStep() bool { return c.job != nil && c.job.call != c }

// stepOf returns the DAG's call of which this call is a step, or nil.
func (c *call) stepOf() *dagCall {
	parent, _ := c.caller.(*dagCall)
	return parent
}

// stepName returns the call's name in its DAG, or "" if it is not a step.
func (c *call) stepName() string {
	if parent := c.stepOf(); parent != nil {
		return parent.plan.Steps[c.id].Name
	}
	return ""
}

// colocatedIn returns the DAG's call of which this call is a colocated step, or nil.
func (c *call) colocatedIn() *dagCall {
	if parent := c.stepOf(); parent != nil && parent.plan.Colocated[c.id] {
		return parent
	}
	return nil
}

// batchWait returns how long the call may wait at a replica for its batch to fill.
func (c *call) batchWait() time.Duration {
	_, name := pb.SplitTarget(c.request.Function)
	method, _ := c.function.spec.FindMethod(name) // If a deploy has removed it, the executor refuses the call at once.
	_, wait := c.function.spec.Options.Batching(method)
	return wait
}

func (c *call) attempts() retry.Attempts {
	return retry.Attempts{Started: c.request.Attempt, Excused: c.excused}
}

func (c *call) forCredits() credits.Call {
	return credits.Call{Job: c.isJob(), Exclusive: c.request.Exclusive, Lease: c.lease != nil}
}

func (c *call) forRetry() retry.Call {
	kind := retry.Plain
	switch {
	case c.isJob():
		kind = retry.ClaimedJob
	case c.isJobStep():
		kind = retry.JobStep
	case c.request.IsSeries():
		kind = retry.Series
	}
	return retry.Call{Kind: kind, Function: c.request.Function, Retries: c.function.retries(), Attempts: c.attempts(), Streamed: c.streamed}
}

// survives reports whether the call stays queued until a failure of its function has passed. Only the step of a job does,
// and not after a delete. If the function does not load and none of the job has run, the job goes back to storage, where a purge can find it.
func (c *call) survives(failure *pb.Error) bool {
	return c.isJobStep() && failure.Code != pb.ErrNotFound && (failure.Code != pb.ErrLoadFailed || c.job.mayHaveStarted())
}

// continuesElsewhere reports whether a failure only moves the call, from a client to
// a scheduler, or from a scheduler back to storage or to its client. It is then not counted as an outcome.
func (c *call) continuesElsewhere(failure *pb.Error) bool {
	if c.request.IsSeries() && retry.IsCrash(failure) { // The client sends that call again.
		return true
	}
	return failure == errHandedBack || failure.GetMapPaused() || c.isJob() && retry.IsClusterFault(failure) && failure.Failover != pb.FailoverMayRepeat
}

// qualify keeps an error from saying that the call did not run, when that is known only of its last attempt.
func (c *call) qualify(failure *pb.Error) *pb.Error {
	if c.request.Attempt == 0 || failure.Code == pb.ErrRaised || failure.Code == pb.ErrRejected || failure.Code == pb.ErrCrashed || failure.Code == pb.ErrNotStarted {
		return failure
	}
	failure = proto.CloneOf(failure)
	failure.Message = "an earlier attempt may have run; as for the last, " + failure.Message
	return failure
}

// forwardChunk passes an item of the call's stream on to its caller.
func (c *call) forwardChunk(chunk *pb.Message) {
	if c.state == answered {
		bulk.Release(chunk.Values)
		return
	}
	c.streamed, chunk.Id = true, c.id
	c.caller.Send(chunk)
}

// requestMore lets the call's worker send another chunk. The call may be nil.
func (c *call) requestMore() {
	switch {
	case c == nil:
	case c.state == runningSteps:
		c.dag.steps[c.dag.plan.Result].requestMore()
	case c.state == running:
		c.attempt.link.Send(&pb.Message{Body: &pb.Message_More{More: &pb.More{Call: c.attempt.id, Replica: c.attempt.replica.ID()}}})
	}
}

// cancel tells the executor to end the attempt. To interrupt is to do so for a planned stop, and to ask whether the attempt had started.
func (a attempt) cancel(interrupt bool) {
	a.link.Send(&pb.Message{Body: &pb.Message_Cancel{Cancel: &pb.Cancel{Call: a.id, Replica: a.replica.ID(), Interrupt: interrupt}}})
}
