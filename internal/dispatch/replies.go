package dispatch

import (
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/hotpin/hotpin/messages"
)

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
	delete(d.running, c.attemptID)
	c.function.running--
	d.release(c.replica)
	c.replica = nil
	c.spans.attemptEnded(response.GetResponse())
	if run := response.GetResponse().GetRunMicros(); run > 0 { // Otherwise no worker answered it.
		d.recent.add(tracedCall{c.function.Name, c.arrived.UnixMicro(), run})
	}

	switch failure := response.GetResponse().GetError(); {
	case c.answered:
		d.drop(keptKey(response))
	case failure.GetCode() == pb.ErrNotStarted:
		d.enqueue(c)
	case failure.GetCode() == pb.ErrCrashed && c.streamed:
		d.answer(c, pb.Respond(0, pb.Errorf(pb.ErrCrashed, "%s crashed partway through its stream, so it is not run again: %s", c.Function, failure.Message)))
	case failure.GetCode() == pb.ErrCrashed && !c.durable:
		retries := c.function.Options.RetriesOrDefault()
		if c.Attempt++; int(c.Attempt) <= retries {
			c.function.tally().Retries++
			d.enqueue(c)
			return
		}
		d.answer(c, pb.Respond(0, pb.OutOfRetries(c.Function, c.Attempt, retries, failure.Message)))
	default:
		d.conclude(c, response)
	}
}

func (d *Dispatcher) answer(c *call, response *pb.Message) {
	if c.answered {
		return
	}
	c.answered = true
	c.function.held -= pb.PayloadSize(c.args)
	if c.durable {
		c.function.jobs--
	}
	if c.timer != nil {
		c.timer.Stop()
	}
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
