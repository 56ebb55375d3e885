package transport

import (
	"context"
	"sync"
	"sync/atomic"

	pb "github.com/hotpin/hotpin/messages"
)

// Peer is the other end of one connection.
type Peer struct {
	outbox
	done    chan struct{}
	address string      // As it was dialled, if it was.
	leaving atomic.Bool // It has said so to a [Remote].
	// lastResort is true if a [Remote] turned to it only because every member was draining.
	lastResort bool

	silence atomic.Int32 // The beats since its last message.
	pings   bool         // It has sent a Ping. Only the socket's goroutine touches it.

	lastID  atomic.Uint64
	mu      sync.Mutex
	awaited map[uint64]func(*pb.Message) // Nil once the peer is lost.
}

func newPeer(e *endpoint, identity []byte) *Peer {
	return &Peer{
		outbox:  outbox{endpoint: e, identity: identity},
		done:    make(chan struct{}),
		awaited: map[uint64]func(*pb.Message){},
	}
}

// Send queues m, whose values must not change afterwards. If the connection is
// lost first, m is dropped: the handler's Disconnect is the news of that.
func (p *Peer) Send(m *pb.Message) { p.post(m) }

// Start sets m's id and sends it. It calls done, which must not block, with each
// chunk of a stream, and then exactly once with the response, or with one that
// says that the connection was lost.
func (p *Peer) Start(m *pb.Message, done func(response *pb.Message)) {
	m.Id = p.lastID.Add(1)
	if p.await(m.Id, done) {
		p.post(m)
	} else {
		done(pb.Respond(m.Id, pb.RetryElsewhere(pb.FailoverSafe, "the connection was lost before the request was sent; a retry is safe")))
	}
}

// Request is Start and a wait for the response. The error of one that has failed is returned with it.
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
		p.claim(m.Id, true)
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

// Spent reports whether a [Remote] has given up on the peer, or is about to.
func (p *Peer) Spent() bool { return p.leaving.Load() || p.Lost() }

// Close starts to end a connection made by [Network.Dial]. It does not wait, so a handler may call it.
func (p *Peer) Close() {
	if p.identity == nil {
		p.endpoint.stop()
	}
}

func (p *Peer) await(id uint64, done func(*pb.Message)) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.awaited == nil {
		return false
	}
	p.awaited[id] = done
	return true
}

// claim returns where a request's replies go, if anywhere, and after the last forgets it.
func (p *Peer) claim(id uint64, last bool) func(*pb.Message) {
	if id > p.lastID.Load() { // The usual case on the call path between members, which has its own ids.
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	done := p.awaited[id]
	if last {
		delete(p.awaited, id)
	}
	return done
}

func (p *Peer) deliver(received delivery, handler Handler) {
	p.silence.Store(0)
	if handler.Batch == nil {
		p.handle(received, handler)
	} else {
		handler.Batch(func() { p.handle(received, handler) })
	}
}

func (p *Peer) handle(received delivery, handler Handler) {
	// Anybody's code may be behind an accepted connection. A dialled one leads to a member, whose lists are as long as the cluster is large.
	accepted := p.identity != nil
	for m, err := range received.messages(accepted, p.endpoint.network.borrows.Load()) {
		if err != nil && m.GetResponse() == nil {
			if p.Send(pb.Respond(m.Id, err)); m.Id == 0 {
				return // Its sender cannot tell which was meant, and one answer will do for any number.
			}
			continue
		} else if err != nil {
			m = pb.Respond(m.Id, err)
		}
		if m.GetPing() != nil {
			p.pings = true
			p.Send(pb.Succeed(m.Id))
			continue
		}
		if m.Id == pingID && !accepted {
			continue
		}
		if last := m.GetResponse() != nil; last || m.GetChunk() != nil {
			if done := p.claim(m.Id, last); done != nil {
				done(m)
				continue
			}
		}
		if handler.Message != nil {
			handler.Message(p, m)
		}
	}
}

func (p *Peer) disconnect(handler Handler) {
	p.discard()
	close(p.done)
	p.mu.Lock()
	awaited := p.awaited
	p.awaited = nil
	p.mu.Unlock()
	for id, done := range awaited {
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
