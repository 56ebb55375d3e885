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
	fullRetry = 5 * time.Millisecond
)

// outbox coalesces a peer's outgoing messages. A lone message is sent by its
// caller, which wakes no goroutine; a burst gathers and leaves as one frame.
type outbox struct {
	endpoint *endpoint
	identity []byte // Nil on a DEALER.
	backlog  atomic.Int64

	flushing sync.Mutex // Keeps parcels in order between here and ZeroMQ.

	mu        sync.Mutex
	parcels   []parcel
	spare     []byte // An envelope's buffer, to use again.
	flushDue  bool
	lastFlush time.Time
	discarded bool
}

// Backlog is how many bytes are held here because the peer has stopped reading
// and ZeroMQ's own queue for it is full.
func (o *outbox) Backlog() int { return int(o.backlog.Load()) }

func (o *outbox) post(m *pb.Message) {
	o.mu.Lock()
	if o.discarded {
		o.mu.Unlock()
		return
	}
	if len(o.parcels) == 0 || o.parcels[len(o.parcels)-1].full() {
		o.parcels = append(o.parcels, parcel{envelope: o.spare})
		o.spare = nil
	}
	o.parcels[len(o.parcels)-1].add(m)
	due := o.flushDue
	inBurst := !due && time.Since(o.lastFlush) < burstGap
	o.flushDue = true
	o.mu.Unlock()

	switch {
	case due || o.endpoint.network.cork.hold(o):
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
	parcels := o.parcels
	o.parcels, o.flushDue = nil, false
	o.mu.Unlock()

	var spare []byte
	for len(parcels) > 0 && !errors.Is(o.endpoint.send(o.identity, parcels[0]), errFull) {
		// Any other failure means that the peer is gone, which its reader will report.
		spare, parcels = parcels[0].envelope[:0], parcels[1:]
	}

	o.mu.Lock()
	defer o.mu.Unlock()
	o.lastFlush = time.Now()
	if cap(spare) > 0 && cap(spare) <= 2*fullEnvelope {
		o.spare = spare
	}
	backlog := 0
	if len(parcels) > 0 && !o.discarded {
		o.parcels, o.flushDue = append(parcels, o.parcels...), true
		for _, p := range o.parcels {
			backlog += p.size()
		}
		time.AfterFunc(fullRetry, o.flush)
	}
	o.backlog.Store(int64(backlog))
}

func (o *outbox) discard() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.parcels, o.discarded = nil, true
}
