package transport

import (
	"context"
	"sync"
	"sync/atomic"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

// Peer is the other end of one connection. It is safe from any goroutine.
type Peer struct {
	outbox  outbox
	values  *handles
	done    chan struct{}
	address string      // Where it was dialled. It is empty if the connection was accepted.
	leaving atomic.Bool // It is true once the member has told a [Remote] that it is leaving.
	// lastResort is true if a [Remote] turned to it only because every member was draining.
	lastResort bool

	silentBeats atomic.Int32 // The heartbeats since its last message.
	pings       bool         // It is true once the peer has sent a Ping. Only the socket's goroutine touches it.

	lastID  atomic.Uint64
	mu      sync.Mutex                   // Guards pending.
	pending map[uint64]func(*pb.Message) // The callback of each unanswered request. It is nil once the peer is lost.
}

func newPeer(e *endpoint, identity []byte) *Peer {
	p := &Peer{
		outbox:  outbox{endpoint: e, identity: identity},
		done:    make(chan struct{}),
		pending: map[uint64]func(*pb.Message){},
	}
	p.values = newHandles(p.outbox.post, e.network)
	return p
}

// Send queues m, whose values must not change afterwards. If the connection is
// lost first, m is dropped: the handler's Disconnect reports the loss.
// Sending a response or a chunk releases its values, as [bulk.Release] does. A request's values stay its sender's.
func (p *Peer) Send(m *pb.Message) { p.values.send(m) }

// Backlog is how many bytes wait to be sent because the peer has stopped reading and ZeroMQ's own queue for it is full.
func (p *Peer) Backlog() int { return int(p.outbox.backlog.Load()) }

// Start sets m's id and sends it. It calls done, which must not block, with each
// chunk of a stream, and then exactly once with the response, or with one that
// says that the connection was lost.
func (p *Peer) Start(m *pb.Message, done func(response *pb.Message)) {
	m.Id = p.lastID.Add(1)
	if p.register(m.Id, done) {
		p.Send(m)
	} else {
		done(pb.Respond(m.Id, pb.RetryElsewhere(pb.FailoverSafe, "the connection was lost before the request was sent; a retry is safe")))
	}
}

// Request sends m and waits for the response. If the response carries an error, it returns both.
func (p *Peer) Request(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	return p.request(ctx, m, nil)
}

func (p *Peer) request(ctx context.Context, m *pb.Message, chunk func(*pb.Message)) (*pb.Message, error) {
	answer := make(chan *pb.Message, 1)
	p.Start(m, func(reply *pb.Message) {
		if reply.GetChunk() == nil {
			answer <- reply
		} else if chunk != nil {
			chunk(reply)
		}
	})
	select {
	case response := <-answer:
		return response, response.Err()
	case <-ctx.Done():
		p.callback(m.Id, true)
		return nil, context.Cause(ctx)
	}
}

// Address is where the peer was dialled, or empty if it was accepted.
func (p *Peer) Address() string { return p.address }

// Done is closed when the connection is lost.
func (p *Peer) Done() <-chan struct{} { return p.done }

// Lost reports whether the connection is lost.
func (p *Peer) Lost() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// LostOrLeaving reports whether the connection is lost, or its member has said that it is leaving. A [Remote] then turns to another member.
func (p *Peer) LostOrLeaving() bool { return p.leaving.Load() || p.Lost() }

// Close starts to end a connection made by [Network.Dial]. It does not wait, so a handler may call it.
func (p *Peer) Close() {
	if !p.accepted() {
		p.outbox.endpoint.socket.stop()
	}
}

// accepted reports whether the peer connected to a listener of this process.
func (p *Peer) accepted() bool { return p.outbox.identity != nil }

// register notes where a request's replies go. It reports false if the connection is lost.
func (p *Peer) register(id uint64, done func(*pb.Message)) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pending == nil {
		return false
	}
	p.pending[id] = done
	return true
}

// callback returns where a request's replies go, or nil. After the last reply, the request is forgotten.
func (p *Peer) callback(id uint64, last bool) func(*pb.Message) {
	if id > p.lastID.Load() { // This is usual for calls between members, whose ids do not come from Start.
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	done := p.pending[id]
	if last {
		delete(p.pending, id)
	}
	return done
}

func (p *Peer) deliver(received incoming, handler Handler) {
	p.silentBeats.Store(0)
	p.inBatch(handler, func() { p.handle(received, handler) })
}

// inBatch runs work that calls the handler.
func (p *Peer) inBatch(handler Handler, work func()) {
	p.outbox.endpoint.handling.Lock()
	defer p.outbox.endpoint.handling.Unlock()
	if handler.Batch == nil {
		work()
	} else {
		handler.Batch(work)
	}
}

func (p *Peer) handle(received incoming, handler Handler) {
	// Only an accepted connection's messages are validated, since any client's code may be behind it.
	// A dialled connection leads to a member, whose lists may be over the limits in a large cluster.
	accepted := p.accepted()
	for m, err := range received.messages(accepted, p.outbox.endpoint.network.zeroCopy.Load()) {
		if err != nil && m.GetResponse() == nil {
			if p.Send(pb.Respond(m.Id, err)); m.Id == 0 {
				return // The sender cannot tell which message a refusal with no id is for, so one is enough for the envelope.
			}
			continue
		} else if err != nil {
			m = pb.Respond(m.Id, err)
		}
		switch {
		case m.GetPing() != nil:
			p.pings = true
			p.outbox.post(pb.Succeed(m.Id))
		case m.Id == pingID && !accepted, p.values.receive(m):
		case !p.values.incoming.holdsUp(m) && (!bulk.HasHandle(m.Values) || p.loader(handler) == nil):
			p.dispatch(m, handler)
		default:
			p.dispatchOnceLoaded(m, handler)
		}
	}
}

// loader returns what reads the peer's large values before they are handled, or nil if they are handled as handles.
func (p *Peer) loader(handler Handler) Loader {
	if handler.Load != nil || p.outbox.endpoint.network.passesHandles.Load() {
		return handler.Load
	}
	return bulk.Load
}

func (p *Peer) dispatchOnceLoaded(m *pb.Message, handler Handler) {
	p.values.incoming.add(m, p.loader(handler), func(m *pb.Message, refusal error) {
		switch {
		case p.values.isClosed() && (refusal != nil || pb.IsCutOff(m.Err())): // The loss of the connection is reported next.
		case refusal != nil:
			p.Send(pb.Respond(m.Id, refusal))
		default:
			p.inBatch(handler, func() { p.dispatch(m, handler) })
		}
	})
}

// actOnBehalf handles a message as if the peer had sent it, unless the peer is lost or wanted reports false.
func (p *Peer) actOnBehalf(m *pb.Message, wanted func() bool, handler Handler) (acted bool) {
	p.inBatch(handler, func() {
		if acted = !p.Lost() && wanted(); acted {
			p.dispatch(m, handler)
		}
	})
	return acted
}

// dispatch passes a message to the request that awaits it, or else to the handler.
func (p *Peer) dispatch(m *pb.Message, handler Handler) {
	if last := m.GetResponse() != nil; last || m.GetChunk() != nil {
		if done := p.callback(m.Id, last); done != nil {
			done(m)
			return
		}
	}
	if handler.Message != nil {
		handler.Message(p, m)
	}
}

func (p *Peer) disconnect(handler Handler) {
	p.outbox.discard()
	p.values.close()
	p.outbox.endpoint.handling.Lock()
	defer p.outbox.endpoint.handling.Unlock()
	close(p.done)
	p.mu.Lock()
	pending := p.pending
	p.pending = nil
	p.mu.Unlock()
	for id, done := range pending {
		done(pb.Respond(id, pb.RetryElsewhere(pb.FailoverMayRepeat, "the connection was lost before the answer came; the request may or may not have been carried out")))
	}
	if handler.Disconnect != nil {
		handler.Disconnect(p)
	}
}

// Refuse answers a request that the receiver's tier does not serve. Notices and
// stray responses get no answer, so two peers never refuse each other for ever.
func (p *Peer) Refuse(m *pb.Message, tier pb.Tier) {
	if m.Id != 0 && m.GetResponse() == nil {
		p.Send(pb.Respond(m.Id, pb.Errorf(pb.ErrInvalid,
			"this %s does not serve that request; clients connect to a scheduler, and members join a monitor", tier.Word())))
	}
}
