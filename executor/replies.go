package executor

import (
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	pb "github.com/hotpin/hotpin/messages"
)

// keptFrom is the size over which a result is worth keeping here, at the price of a fetch.
const keptFrom = 64 << 10

// finish acts on what a worker has sent, and gives it more to do.
func (r *replica) finish(frames []workerproto.Frame) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.function.Options.GetMemory() > 0 && len(r.calls) > 0 && slices.ContainsFunc(frames, endsCall) && !r.weighAfterCall() {
		return // Its calls fail with it.
	}
	if r.serial {
		for _, frame := range frames {
			if endsCall(frame) {
				r.learn(time.Duration(frame.Extra))
			}
		}
		r.ledger.Resize(r.fittingSlots())
	}
	r.take(frames)
	r.feed()
	r.stopIfDone()
}

func endsCall(frame workerproto.Frame) bool {
	return frame.Kind == workerproto.Result || frame.Kind == workerproto.Raised
}

func (r *replica) take(frames []workerproto.Frame) {
	now := awake.Now()
	for _, frame := range frames {
		switch c := r.find(frame.ID); {
		case frame.Kind == workerproto.Request:
			r.serveRequest(frame)
		case frame.Kind == workerproto.Health:
			r.takeHealth(frame)
		case c == nil:
		case frame.Kind == workerproto.Fetch:
			r.sendArguments(c)
		case frame.Kind == workerproto.Chunk:
			r.passChunk(c, frame)
		default:
			if frame.Kind == workerproto.Raised {
				r.checkForFatalError(frame) // Before the answer, which would bring the next call.
			}
			r.since = now
			r.usage.completed(c, time.Duration(frame.Extra))
			response := r.response(c, frame)
			response.GetResponse().RunMicros = max(1, time.Duration(frame.Extra).Microseconds())
			r.end(c, response)
		}
	}
}

func (r *replica) passChunk(c *call, frame workerproto.Frame) {
	c.untaken++
	switch {
	case c.verdict != nil:
	case c.sender.Lost():
		r.cancel(c)
	case frame.Oversize > 0:
		r.stop(c, pb.TooLarge("an item of the stream", frame.Oversize, r.node.MaxPayload))
	case !c.request.GetCall().Stream || c.untaken > pb.StreamWindow || !pb.IsOneValue(frame.Values):
		r.stop(c, r.errGarbled())
	default:
		c.streamed = true
		c.sender.Send(&pb.Message{Id: c.request.Id, Values: frame.Values, Body: &pb.Message_Chunk{Chunk: &pb.Chunk{}}})
	}
}

func (r *replica) response(c *call, frame workerproto.Frame) *pb.Message {
	request := c.request.GetCall()
	switch {
	case c.verdict != nil:
		return pb.Respond(0, c.verdict)
	case frame.Oversize > 0:
		return pb.Respond(0, pb.TooLarge("the result", frame.Oversize, r.node.MaxPayload))
	case frame.Kind != workerproto.Result:
		failure := r.failure(frame)
		failure.Interrupted = c.disrupted || (r.interrupted && raisedAtSignal(frame))
		return pb.Respond(0, failure)
	case request.Stream && frame.Values == nil:
		return pb.Succeed(0)
	case !pb.IsOneValue(frame.Values):
		return pb.Respond(0, r.errGarbled())
	}
	if size := pb.PayloadSize(frame.Values); request.Keep && size > keptFrom && !r.node.Drain.HasBegun() && !c.sender.Lost() {
		if key := r.node.objects.Keep(c.sender, frame.Values, request.Interim); key != "" {
			reference, _ := pb.Encode(pb.Reference{Key: key, Size: size, Holder: r.node.link.Self().Address}) // Strings and a number always encode.
			return pb.Succeed(0, reference)
		}
	}
	return pb.Succeed(0, frame.Values...)
}

func (r *replica) failure(frame workerproto.Frame) *pb.Error {
	exception, err := frame.Exception()
	if err != nil {
		return r.errGarbled()
	}
	// The monitors keep it, for whoever has the dashboard.
	exception.Message, exception.Traceback = r.secrets.Replace(exception.Message), r.secrets.Replace(exception.Traceback)
	if frame.Kind == workerproto.Invalid {
		return pb.Errorf(pb.ErrInvalid, "%s cannot read its arguments: %s", r.function.Name, exception.Message)
	}
	return &pb.Error{Code: pb.ErrRaised, Message: r.function.Name + " raised " + summary(exception), Exception: exception}
}

func (r *replica) errGarbled() *pb.Error {
	return pb.Errorf(pb.ErrRaised, "%s sent a reply that the worker protocol does not allow; see docs/workers.md", r.function.Name)
}
