package transport

import (
	"context"
	"sync"
	"sync/atomic"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

// loadQueue passes messages on in order, each once its large values have been read. A goroutine runs only while some are queued.
type loadQueue struct {
	ctx context.Context
	// abandon, if set, is given the id of each stream that has lost an item.
	abandon func(call uint64)
	// holding is true while a message is queued or a stream is broken, so that every message must join the queue.
	holding atomic.Bool
	running sync.WaitGroup
	broken  map[uint64]bool // The streams that have lost an item, and not yet ended. Only the goroutine touches it.

	mu        sync.Mutex // Guards the fields below, and is held to change holding.
	queue     []func()
	isRunning bool
}

// isIdle reports whether a message may skip the queue without overtaking another.
func (q *loadQueue) isIdle() bool { return !q.holding.Load() }

// add queues m, and releases its values once they have been read. If they cannot be, a request
// is passed on with the reason to refuse it, and a response or a chunk is replaced by an error.
func (q *loadQueue) add(m *pb.Message, load Loader, pass func(m *pb.Message, refusal error)) {
	q.then(func() { q.load(m, load, pass) })
}

// then runs a step after all that is queued.
func (q *loadQueue) then(step func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.queue = append(q.queue, step)
	if q.holding.Store(true); !q.isRunning {
		q.isRunning = true
		q.running.Go(func() {
			for step := q.next(); step != nil; step = q.next() {
				step()
			}
		})
	}
}

func (q *loadQueue) next() (step func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.queue) > 0 {
		step, q.queue[0], q.queue = q.queue[0], nil, q.queue[1:]
	} else {
		q.isRunning = false
		q.holding.Store(len(q.broken) > 0)
	}
	return step
}

func (q *loadQueue) load(m *pb.Message, load Loader, pass func(*pb.Message, error)) {
	if !isRequest(m) && q.broken[m.Id] {
		if bulk.Release(m.Values); m.GetResponse() != nil {
			delete(q.broken, m.Id)
		}
		return
	}
	if load == nil || !bulk.HasHandle(m.Values) {
		pass(m, nil)
		return
	}
	values, err := load(q.ctx, m.Values)
	switch {
	case err == nil:
		pass(withValues(m, values), nil)
	case isRequest(m) || m.Id == 0:
		pass(m, pb.CutOff(err, pb.FailoverSafe))
	default:
		if m.GetChunk() != nil {
			q.breakStream(m.Id)
		}
		pass(pb.Respond(m.Id, pb.CutOff(err, pb.FailoverMayRepeat)), nil)
	}
}

func (q *loadQueue) breakStream(call uint64) {
	if q.broken == nil {
		q.broken = map[uint64]bool{}
	}
	if q.broken[call] = true; q.abandon != nil {
		q.abandon(call)
	}
}

// wait returns once every queued message has been passed on.
func (q *loadQueue) wait() { q.running.Wait() }
