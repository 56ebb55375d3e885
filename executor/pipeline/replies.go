package pipeline

import (
	"cmp"
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	pb "github.com/hotpin/hotpin/messages"
)

// maxSentResult is the size over which a result is kept on this node, if its caller allows that. A smaller one is not worth a fetch.
const maxSentResult = 64 << 10

// Receive acts on the frames that the worker has sent, and then gives it more calls.
func (p *Pipeline) Receive(frames []workerproto.Frame) {
	p.strategy.observe(frames)
	p.handle(frames)
	p.strategy.feed()
}

func (p *Pipeline) handle(frames []workerproto.Frame) {
	now := awake.Now()
	for _, frame := range frames {
		switch c := p.queue.find(frame.ID); {
		case frame.Kind == workerproto.Request:
			p.serveRequest(frame)
		case frame.Kind == workerproto.Health:
			p.config.OnHealth(frame)
		case c == nil: // The call has timed out.
		case frame.Kind == workerproto.Fetch:
			p.sendArguments(c)
		case c.series != nil && (frame.Kind == workerproto.Chunk || frame.Kind == workerproto.Leased):
			c.series.receive(frame)
		case frame.Kind == workerproto.Chunk:
			p.forwardChunk(c, frame)
		default:
			response := p.conclude(c, frame)
			if c.request.GetCall().MapId != 0 && p.takesSeries {
				response.GetResponse().RunLength = uint32(max(1, p.runLength))
			}
			p.queue.since = now
			p.answer(c, response)
		}
	}
}

// conclude counts a call that the worker has ended with a frame, and returns its response.
func (p *Pipeline) conclude(c *call, frame workerproto.Frame) *pb.Message {
	if c.series != nil {
		c.series.end()
		isOfNoCall := frame.Kind == workerproto.Result && frame.Values == nil && frame.Refusal == nil
		if isOfNoCall && (c.forcedError == nil || c.forcedError == errCancelled) {
			return pb.Succeed(0)
		}
	}
	if frame.Kind == workerproto.Raised {
		p.config.OnRaised(frame)
	}
	run := time.Duration(frame.Extra)
	p.meter.completed(c, 1, run)
	p.config.OnRun(run)
	if c.series == nil && frame.Kind == workerproto.Result && pb.PayloadSize(frame.Values) < workerproto.MaxSeriesResult {
		p.runLength.observe(1, run)
	} else {
		p.runLength.failed()
	}
	response := p.response(c, frame)
	response.GetResponse().RunMicros = max(1, run.Microseconds())
	return response
}

// serveRequest passes a worker's request to the broker, with the depth and the traceparent of the call that made it.
func (p *Pipeline) serveRequest(frame workerproto.Frame) {
	switch c := p.queue.find(frame.Extra); {
	case c != nil:
		p.broker.Serve(frame, c.request.GetCall().Depth, c.request.GetCall().Traceparent)
	case IsSerial(p.config.Function.Options) && len(p.queue.calls) > 0: // A serial worker need not name its call.
		p.broker.Serve(frame, p.queue.calls[0].request.GetCall().Depth, "")
	default:
		p.broker.Serve(frame, 0, "")
	}
}

// sendArguments gives the worker the arguments that were left out of a call's packet.
func (p *Pipeline) sendArguments(c *call) {
	if c.fetched {
		return
	}
	c.fetched = true
	c.fetches().pending++
	p.broker.Resolve(c.id, c.request.Values, func(values []*pb.Value, err error) {
		p.config.Locked(func() {
			c.fetches().end()
			switch {
			case p.queue.find(c.id) == nil || c.forcedError != nil:
			case err != nil:
				p.stop(c, pb.AsError(err))
			default:
				p.worker.Post(workerproto.Frame{Kind: workerproto.Arguments, ID: c.id, Values: values})
			}
		})
	})
}

func (p *Pipeline) forwardChunk(c *call, frame workerproto.Frame) {
	c.unacked++
	switch {
	case c.forcedError != nil:
	case c.sender.Lost():
		p.stop(c, errCancelled)
	case frame.Refusal != nil:
		p.stop(c, frame.Refusal)
	case !c.request.GetCall().Stream || c.unacked > pb.StreamWindow || !pb.IsOneValue(pb.ExactForm(frame.Values)):
		p.stop(c, errGarbled(p.config.Function))
	default:
		c.sender.Send(&pb.Message{Id: c.request.Id, Values: frame.Values, Body: &pb.Message_Chunk{Chunk: &pb.Chunk{}}})
	}
}

// AllowChunk tells the worker that the caller has taken a chunk of a stream, which makes room for another.
func (p *Pipeline) AllowChunk(sender Sender, id uint64) {
	if c := p.queue.findRequest(sender, id); c != nil && c.unacked > 0 {
		c.unacked--
		p.worker.Post(workerproto.Frame{Kind: workerproto.More, ID: c.id})
	}
}

// response turns the worker's last frame for a call into the message for its sender.
func (p *Pipeline) response(c *call, frame workerproto.Frame) *pb.Message {
	request := c.request.GetCall()
	switch {
	case c.forcedError != nil:
		return pb.Respond(0, c.forcedError)
	case frame.Refusal != nil:
		return pb.Respond(0, frame.Refusal)
	case frame.Kind != workerproto.Result:
		failure := p.failure(frame)
		failure.Interrupted = c.disrupted || (p.interrupted && frame.IsKeyboardInterrupt())
		return pb.Respond(0, failure)
	case request.Stream && frame.Values == nil:
		return pb.Succeed(0)
	case !pb.IsOneValue(pb.ExactForm(frame.Values)):
		return pb.Respond(0, errGarbled(p.config.Function))
	}
	if request.Keep && pb.PayloadSize(frame.Values) > maxSentResult && !c.sender.Lost() {
		if reference := p.config.Keep(c.sender, pb.ExactForm(frame.Values), request.Interim); reference != nil {
			return pb.Succeed(0, reference)
		}
	}
	return pb.Succeed(0, frame.Values...)
}

func (p *Pipeline) failure(frame workerproto.Frame) *pb.Error {
	f, secrets := p.config.Function, p.config.Secrets
	exception, err := frame.Exception()
	if err != nil {
		return errGarbled(f)
	}
	// The monitors keep the exception, and show it to anyone who has the dashboard.
	exception.Message, exception.Traceback = secrets.Replace(exception.Message), secrets.Replace(exception.Traceback)
	if pickle := string(exception.Pickle); len(f.Options.GetSecrets()) > 0 && secrets.Replace(pickle) != pickle {
		exception.Pickle = nil // A caller would raise the original, and print the secret.
	}
	switch frame.Kind {
	case workerproto.Rejected:
		refusal := pb.Errorf(pb.ErrRejected, "%s", cmp.Or(exception.Message, f.Name+" rejected the call"))
		if exception.Pickle != nil { // With that, a Python caller gets the class that was raised.
			refusal.Exception = &pb.Exception{Type: exception.Type, Pickle: exception.Pickle}
		}
		return refusal
	case workerproto.Invalid:
		if exception.Type == "TypeError" { // A Python caller gets that, as it would from a local call.
			return &pb.Error{Code: pb.ErrInvalid, Message: f.Name + " cannot take these arguments: " + exception.Message, Exception: exception}
		}
		return pb.Errorf(pb.ErrInvalid, "%s cannot read its arguments: %s", f.Name, exception.Message)
	case workerproto.Oversize:
		return pb.Errorf(pb.ErrTooLarge, "in %s, %s", f.Name, exception.Message)
	default:
		return &pb.Error{Code: pb.ErrRaised, Message: f.Name + " raised " + workerproto.Summary(exception), Exception: exception}
	}
}

func errGarbled(f *pb.Function) *pb.Error {
	return pb.Errorf(pb.ErrRaised, "%s sent a reply that the worker protocol does not allow; see docs/workers.md", f.Name)
}
