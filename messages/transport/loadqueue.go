package transport

import (
	"context"
	"sync"
	"sync/atomic"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

// A connection reads the values of one huge message at a time, since each may need most of the
// memory. Beside it, it reads those of several others, which then do not wait for the huge one.
const (
	hugeBytes     = 16 << 20
	maxOtherLoads = 8
)

// loadQueue passes messages on, each once its large values have been read. The replies to one request
// stay in order, and so do all requests and notices. Otherwise a message does not wait for an earlier one.
type loadQueue struct {
	ctx context.Context
	// abandon is given the id of each stream that has lost an item.
	abandon func(call uint64)
	// hugeLoads and otherLoads have an element for each message that is being read.
	hugeLoads, otherLoads chan struct{}
	running               sync.WaitGroup
	count                 atomic.Int32 // The length of lanes. It spares the usual message the lock.

	mu    sync.Mutex // Guards lanes, and their steps and isRunning.
	lanes map[uint64]*lane
}

// lane holds the messages that must stay in order. It has a goroutine while it has any.
type lane struct {
	steps     []func(*lane)
	isRunning bool
	broken    bool // It is true if the lane's stream has lost an item, and not yet ended. Only its goroutine touches it.
}

func newLoadQueue(ctx context.Context, abandon func(call uint64)) *loadQueue {
	return &loadQueue{
		ctx: ctx, abandon: abandon, lanes: map[uint64]*lane{},
		hugeLoads: make(chan struct{}, 1), otherLoads: make(chan struct{}, maxOtherLoads),
	}
}

// laneOf returns the id of the request that m replies to, or zero if it is no reply.
func laneOf(m *pb.Message) uint64 {
	if isRequest(m) {
		return 0
	}
	return m.Id
}

// holdsUp reports whether m must join the queue even if it has nothing to be read.
func (q *loadQueue) holdsUp(m *pb.Message) bool {
	if q.count.Load() == 0 {
		return false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.lanes[laneOf(m)] != nil
}

// add queues m, and releases its values once they have been read. If they cannot be, a request
// is passed on with the reason to refuse it, and a response or a chunk is replaced by an error.
func (q *loadQueue) add(m *pb.Message, load Loader, pass func(m *pb.Message, refusal error)) {
	q.addStep(laneOf(m), func(l *lane) { q.load(l, m, load, pass) })
}

// after calls f once the messages that m would wait for have been passed on.
func (q *loadQueue) after(m *pb.Message, f func()) { q.addStep(laneOf(m), func(*lane) { f() }) }

func (q *loadQueue) addStep(id uint64, step func(*lane)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lanes[id]
	if l == nil {
		l = &lane{}
		q.lanes[id] = l
		q.count.Add(1)
	}
	if l.steps = append(l.steps, step); !l.isRunning {
		l.isRunning = true
		q.running.Go(func() {
			for step := q.next(id, l); step != nil; step = q.next(id, l) {
				step(l)
			}
		})
	}
}

func (q *loadQueue) next(id uint64, l *lane) (step func(*lane)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(l.steps) > 0 {
		step, l.steps[0], l.steps = l.steps[0], nil, l.steps[1:]
	} else if l.isRunning = false; !l.broken {
		delete(q.lanes, id)
		q.count.Add(-1)
	}
	return step
}

func (q *loadQueue) load(l *lane, m *pb.Message, load Loader, pass func(*pb.Message, error)) {
	if l.broken {
		bulk.Release(m.Values)
		l.broken = m.GetResponse() == nil
		return
	}
	if load == nil || !bulk.HasHandle(m.Values) {
		pass(m, nil)
		return
	}
	loads := q.otherLoads
	if pb.PayloadSize(m.Values) >= hugeBytes {
		loads = q.hugeLoads
	}
	loads <- struct{}{}
	values, err := load(q.ctx, m.Values)
	<-loads
	switch {
	case err == nil:
		pass(withValues(m, values), nil)
	case isRequest(m) || m.Id == 0:
		pass(m, pb.CutOff(err, pb.FailoverSafe))
	default:
		if l.broken = m.GetChunk() != nil; l.broken {
			q.abandon(m.Id)
		}
		failure := pb.CutOff(err, pb.FailoverMayRepeat)
		failure.Attempt = m.GetResponse().GetAttempt()
		pass(pb.Respond(m.Id, failure), nil)
	}
}

// wait returns once every queued message has been passed on.
func (q *loadQueue) wait() { q.running.Wait() }
