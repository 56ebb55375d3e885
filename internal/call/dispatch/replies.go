package dispatch

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/hotpin/hotpin/messages"
)

// errHeldUp is for a job that timed out in a worker where every call was stuck. It runs again
// alone, where only the job that was at fault times out.
var errHeldUp = &pb.Error{Code: pb.ErrCrashed, Interrupted: true, Shared: true, Message: "its worker was killed because one of its calls ran past the timeout"}

// Handle takes a response, a chunk or a credit from an executor.
func (d *Dispatcher) Handle(from Peer, m *pb.Message) {
	d.mu.Lock()
	defer d.unlock()
	switch body := m.Body.(type) {
	case *pb.Message_Credit:
		d.credit(from, body.Credit)
	case *pb.Message_Chunk:
		if c := d.running[m.Id]; c != nil {
			c.stream(m)
		}
	case *pb.Message_Response:
		if c := d.running[m.Id]; c != nil {
			d.endAttempt(c, m)
			d.pump(c.function)
		}
	}
}

func (c *call) stream(chunk *pb.Message) {
	if !c.answered {
		c.streamed, chunk.Id = true, c.id
		c.caller.Send(chunk)
	}
}

// More tells a stream's worker that the caller has taken a chunk.
func (d *Dispatcher) More(caller Peer, id uint64) {
	d.mu.Lock()
	defer d.unlock()
	c := d.open[ticket{caller, id}]
	if c != nil && c.run != nil {
		c = c.run.call(c.run.result)
	}
	if c != nil && c.replica != nil {
		c.link.Send(&pb.Message{Body: &pb.Message_More{More: &pb.More{Call: c.attemptID, Replica: c.replica.id}}})
	}
}

// endAttempt answers the caller or, where that is safe, queues the call again.
func (d *Dispatcher) endAttempt(c *call, response *pb.Message) {
	failure := response.GetResponse().GetError()
	started := failure.GetCode() != pb.ErrNotStarted
	delete(d.running, c.attemptID)
	c.function.running--
	d.release(c, started)
	c.replica = nil
	c.spans.attemptEnded(response.GetResponse())
	if run := response.GetResponse().GetRunMicros(); run > 0 { // Otherwise no worker answered it.
		d.recent.add(tracedCall{c.function.Name, c.arrived.UnixMicro(), run})
		c.function.queue.learn(c.lane(), time.Duration(run)*time.Microsecond)
	}
	if c.job != nil {
		c.job.stopClock(started && !lackedArguments(failure))
	}
	if failure.GetCode() == pb.ErrTimedOut && failure.Shared && c.job != nil && c.function.Options.RetriesOrDefault() > 0 {
		failure = errHeldUp
		response = pb.Respond(0, failure)
	}

	switch {
	case c.answered:
		d.drop(keptKey(response))
	case !started:
		d.enqueue(c)
	case failure.GetCode() == pb.ErrCrashed && c.streamed:
		d.answer(c, pb.Respond(0, pb.Errorf(pb.ErrCrashed, "%s crashed partway through its stream, so it is not run again: %s", c.Function, failure.Message)))
	case failure.GetCode() == pb.ErrCrashed && !c.isJob(), failure.GetInterrupted() && c.isStepOfJob():
		d.retry(c, failure)
	default:
		d.conclude(c, response)
	}
	d.checkDrained()
}

// lackedArguments reports whether an executor gave a call up before it ran, because storage or another node was away.
func lackedArguments(failure *pb.Error) bool {
	return failure.GetCode() == pb.ErrUnavailable && !failure.Interrupted && failure.Failover != pb.FailoverMayRepeat
}

// retry queues a call whose attempt has crashed, if it has a retry left.
func (d *Dispatcher) retry(c *call, crash *pb.Error) {
	retries := c.function.Options.RetriesOrDefault()
	c.Attempt++
	c.Alone = c.Alone || crash.Shared
	if c.job != nil && (crash.Interrupted || (crash.Shared && int(c.Attempt-c.excused) > retries)) { // A job must not fail for another call's fault.
		c.excused++
	}
	if retries == 0 || int(c.Attempt-c.excused) > retries {
		last := pb.OutOfRetries(c.Function, c.Attempt, retries, crash.Message)
		last.Interrupted = crash.Interrupted
		d.answer(c, pb.Respond(0, last))
		return
	}
	c.function.tally().Retries++
	if ledger := c.job.ledger(); ledger != nil && !crash.Interrupted {
		d.enqueueOnceRecorded(c, ledger)
	} else {
		d.enqueue(c)
	}
}

func (d *Dispatcher) answer(c *call, response *pb.Message) {
	if c.answered {
		return
	}
	c.answered = true
	c.function.held -= pb.PayloadSize(c.args)
	if c.isJob() {
		c.function.jobs--
	}
	c.timer.Stop()
	if outcome := response.GetResponse(); outcome.GetError() != nil {
		outcome.Error = c.qualify(outcome.Error)
	}
	c.count(response.GetResponse().GetError())
	c.spans.end(response.GetResponse().GetError())
	d.own(c.caller, keptKey(response))
	response.Id = c.id
	c.caller.Send(response)
	delete(d.open, c.ticket)
	d.checkDrained()
}

// qualify keeps an error from saying that a call did not run, when that is known only of its last attempt.
func (c *call) qualify(failure *pb.Error) *pb.Error {
	if c.Attempt == 0 || slices.Contains([]pb.ErrorCode{pb.ErrRaised, pb.ErrCrashed, pb.ErrNotStarted}, failure.Code) {
		return failure
	}
	failure = proto.CloneOf(failure)
	failure.Message = "an earlier attempt may have run; as for the last, " + failure.Message
	return failure
}
