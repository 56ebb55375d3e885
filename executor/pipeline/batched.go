package pipeline

import (
	"math"
	"slices"
	"time"

	"github.com/hotpin/hotpin/executor/pipeline/credit"
	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/base/backoff"
	"github.com/hotpin/hotpin/internal/base/limit"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// fullSocketRetry is how soon to write more of a batch that did not fit the worker's socket. No reply announces room there.
	fullSocketRetry = 200 * time.Microsecond
	// cancelTimeout is how long a call that has timed out has to stop, before its worker is replaced.
	cancelTimeout = time.Second
)

// emptyingTimeout is how long other calls are held back for an exclusive call. It grows each time that it proves too short.
var emptyingTimeout = backoff.Exponential{Min: time.Second, Max: time.Second << 16}

// batch is calls of one method that were scheduled together. With no batch size, each call is a batch.
type batch struct {
	unanswered int
	fetches    fetches
}

// batched is the strategy for a worker with concurrency or a batch size. The worker is given only calls that it can begin.
//
// An exclusive call is one that must run alone. Only an empty queue admits it, so it never waits here and stays free to
// go to another replica. A busy queue refuses it and shrinks to one slot, in order to be empty when that sender's turn
// next comes. If the running calls take too long, the queue offers all its slots again. It does not try again while any
// of those calls is left, so a call that hangs causes only one pause.
type batched struct {
	queue    *queue
	ledger   *credit.Ledger[Sender]
	pipeline actions
	locked   func(func())
	function *pb.Function

	batches   int // How many are running.
	feedTimer *awake.Timer
	// hung is true once a call has failed to stop at its timeout.
	hung bool

	emptyingFor      Sender // The sender of the exclusive call that the queue is being emptied for, or nil.
	emptyingTimer    *awake.Timer
	emptyingFailures int    // How many attempts in a row have timed out.
	lastSlowID       uint64 // The id of the newest call when an attempt last timed out.
}

func (b *batched) add(c *call) bool {
	q, exclusive := b.queue, c.request.GetCall().Exclusive
	switch {
	case len(q.calls) == 0 && exclusive:
		b.emptyingFor, b.emptyingFailures = nil, 0
	case len(q.calls) == 0 && b.emptyingFor == c.sender: // The sender's exclusive call has gone elsewhere.
		b.emptyingFor = nil
	case q.isExclusive():
		return false
	case exclusive:
		if b.emptyingFor == nil && q.calls[0].id > b.lastSlowID {
			b.startEmptying(c.sender)
		}
		return false
	}
	c.began = awake.Now()
	if q.add(c); len(q.calls) == 1 {
		b.offerSlots()
	}
	return true
}

func (b *batched) startEmptying(sender Sender) {
	b.emptyingFor = sender
	b.offerSlots()
	var timer *awake.Timer
	timer = awake.AfterFunc(emptyingTimeout.Delay(b.emptyingFailures), func() {
		b.locked(func() {
			if b.emptyingFor != nil && b.emptyingTimer == timer {
				b.emptyingFor, b.lastSlowID = nil, b.queue.lastID
				b.emptyingFailures++
				b.offerSlots()
			}
		})
	})
	b.emptyingTimer = timer
}

// offerSlots gives the senders as many slots as may be filled just now.
func (b *batched) offerSlots() {
	if b.emptyingFor != nil || b.queue.isExclusive() {
		b.ledger.Resize(1)
	} else {
		b.ledger.Resize(b.function.Options.Slots())
	}
}

func (b *batched) feed() {
	b.releaseBatches()
	if b.pipeline.write(); len(b.queue.unwritten()) > 0 {
		b.feedAfter(fullSocketRetry)
	}
}

func (b *batched) feedAfter(wait time.Duration) {
	if b.feedTimer == nil {
		b.feedTimer = awake.AfterFunc(wait, func() { b.locked(b.feed) })
	} else {
		b.feedTimer.Reset(wait)
	}
}

// releaseBatches starts each batch that is due and that the worker has room for.
func (b *batched) releaseBatches() {
	q, options := b.queue, b.function.Options
	concurrency := options.ConcurrencyOrDefault()
	for q.scheduled < len(q.calls) && b.batches < concurrency {
		method, wait := b.nextDue()
		if wait > 0 {
			b.feedAfter(wait)
			return
		}
		if b.batches == concurrency-1 { // The last place goes to the oldest call, or other methods could overtake it for ever.
			method = q.calls[q.scheduled].method
		}
		size, _ := options.Batching(method)
		members := q.gather(method, size)
		started, now := &batch{unanswered: len(members)}, awake.Now()
		for _, c := range members {
			c.batch, c.began = started, now
			if timeout := options.GetTimeout().AsDuration(); timeout > 0 {
				c.timer = awake.AfterFunc(timeout, func() { b.locked(func() { b.cancelOverdue(c) }) })
			}
		}
		b.batches++
		q.scheduled += len(members)
	}
	if b.batches == concurrency && q.scheduled < max(b.ledger.Slots(), len(q.calls)) {
		b.takeBackIfStalled()
	}
}

// nextDue returns a method whose batch is due: it is full, has waited long enough or cannot grow.
// If there is none, it returns how long it will be until there is one. Some call must be waiting.
func (b *batched) nextDue() (pb.MethodNumber, time.Duration) {
	q, soonest := b.queue, time.Duration(math.MaxInt64)
	var counts [limit.Methods + 1]uint16
	for _, c := range q.calls[q.scheduled:] {
		size, wait := b.function.Options.Batching(c.method)
		if counts[c.method]++; counts[c.method] == 1 { // It is the oldest of its batch.
			soonest = min(soonest, wait-awake.Since(c.began))
		}
		if int(counts[c.method]) == size || soonest <= 0 || !q.open || q.isExclusive() {
			return c.method, 0
		}
	}
	return 0, soonest
}

// takeBackIfStalled keeps calls from waiting here for the next batch once the
// running batches have proved slow, since another replica may be free.
func (b *batched) takeBackIfStalled() {
	if wait := stallTimeout - awake.Since(b.queue.calls[b.queue.scheduled-1].began); wait > 0 {
		b.feedAfter(wait)
		return
	}
	b.ledger.Resize(1) // No sender gets credit now until a running batch has ended.
	b.pipeline.TakeBack()
}

// cancelOverdue asks the worker to stop a call that is past its timeout. Killing the worker at once would end its other calls too.
func (b *batched) cancelOverdue(c *call) {
	if b.queue.find(c.id) == nil {
		return
	}
	if left := b.function.Options.GetTimeout().AsDuration() - awake.Since(c.fetches().start(c.began)); left > 0 {
		c.timer.Reset(left)
		return
	}
	b.pipeline.stop(c, errTimedOut(b.function))
	c.timer = awake.AfterFunc(cancelTimeout, func() {
		b.locked(func() {
			if b.queue.find(c.id) == nil {
				return
			}
			if c.forcedError.Code == pb.ErrTimedOut {
				c.forcedError.Shared = b.isStuckWithOthers(c)
			}
			b.hung = true
			b.pipeline.timeOut(c)
		})
	})
}

// isStuckWithOthers reports whether a call that will not stop may be blocked by another, such as one that
// blocks an event loop or its batch. The signs are that the worker is silent and that other calls are overdue too.
func (b *batched) isStuckWithOthers(c *call) bool {
	isOverdue := func(other *call) bool { return other != c && other.forcedError.GetCode() == pb.ErrTimedOut }
	return awake.Since(b.queue.since) >= cancelTimeout && (b.hung || slices.ContainsFunc(b.queue.calls, isOverdue))
}

func (b *batched) observe([]workerproto.Frame) {}

func (b *batched) removed(c *call) {
	c.timer.Stop()
	if c.batch != nil {
		if c.batch.unanswered--; c.batch.unanswered == 0 {
			b.batches--
			b.offerSlots()
		}
	}
}

func (b *batched) running() []*call { return b.queue.calls[:b.queue.scheduled] }

func (b *batched) unfinished() []*call { return b.queue.calls }

// canWithdraw is false because the worker may be halfway through reading a batch.
func (b *batched) canWithdraw() bool { return false }

func (b *batched) stopTimers() {
	b.feedTimer.Stop()
	b.emptyingTimer.Stop()
}
