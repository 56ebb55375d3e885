package transport

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	// A message that comes this soon after a flush is taken as part of a burst.
	burstGap = 100 * time.Microsecond
	// ZeroMQ does not say when one peer of a ROUTER has room again, so it is polled.
	fullQueuePoll = 5 * time.Millisecond
)

// outbox coalesces a peer's outgoing messages. A lone message is sent by its
// caller, which wakes no goroutine; a burst gathers and leaves as one frame.
type outbox struct {
	endpoint *endpoint
	identity []byte       // The peer's ROUTER identity. It is nil on a DEALER.
	backlog  atomic.Int64 // See [Peer.Backlog].

	flushing sync.Mutex // Is held through a flush, so that messages reach ZeroMQ in order.

	mu        sync.Mutex // Guards the fields below.
	queue     []outgoing
	spare     []byte // An envelope's buffer, to use again.
	flushDue  bool   // It is true if somebody is going to flush.
	lastFlush time.Time
	discarded bool // It is true once the connection is lost.
}

func (o *outbox) post(m *pb.Message) {
	o.mu.Lock()
	if o.discarded {
		o.mu.Unlock()
		return
	}
	if len(o.queue) == 0 || o.queue[len(o.queue)-1].full() {
		o.queue = append(o.queue, outgoing{envelope: o.spare})
		o.spare = nil
	}
	o.queue[len(o.queue)-1].add(m)
	due := o.flushDue
	inBurst := !due && time.Since(o.lastFlush) < burstGap
	o.flushDue = true
	o.mu.Unlock()

	switch {
	case due || o.endpoint.network.coalescer.deferFlush(o):
	case inBurst:
		go func() {
			runtime.Gosched() // Lets the rest of the burst join.
			o.flush()
		}()
	default:
		o.flush()
	}
}

func (o *outbox) flush() {
	o.flushing.Lock()
	defer o.flushing.Unlock()

	o.mu.Lock()
	queue := o.queue
	o.queue, o.flushDue = nil, false
	o.mu.Unlock()

	var spare []byte
	for len(queue) > 0 && !errors.Is(o.endpoint.socket.send(o.identity, queue[0]), errFull) {
		// Any other failure means that the peer is gone, which its reader will report.
		spare, queue = queue[0].envelope[:0], queue[1:]
	}

	o.mu.Lock()
	defer o.mu.Unlock()
	o.lastFlush = time.Now()
	if cap(spare) > 0 && cap(spare) <= 2*fullEnvelopeBytes {
		o.spare = spare
	}
	backlog := 0
	if len(queue) > 0 && !o.discarded {
		o.queue, o.flushDue = append(queue, o.queue...), true
		for _, p := range o.queue {
			backlog += p.size()
		}
		time.AfterFunc(fullQueuePoll, o.flush)
	}
	o.backlog.Store(int64(backlog))
}

func (o *outbox) discard() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queue, o.discarded = nil, true
}
