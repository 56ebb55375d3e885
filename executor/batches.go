package executor

import (
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// fullSocketRetry is for a batch that is larger than the worker's socket, since no reply announces room there.
	fullSocketRetry = 200 * time.Microsecond
	// cancelWait is how long a call that has timed out has to stop, before its worker is replaced.
	cancelWait = time.Second
)

// batching is how a replica with concurrency or batches is given its calls. With no batch size, each call is a batch.
type batching struct {
	batches   int // How many are running.
	feedTimer *awake.Timer
}

type batch struct{ unended int }

// releaseBatches starts each batch that there is room for, and that is full or has waited long enough.
func (r *replica) releaseBatches() {
	o := r.function.Options
	size := int(max(1, o.GetBatchSize()))
	for r.released < len(r.calls) && r.batches < o.ConcurrencyOrDefault() {
		members := r.calls[r.released:min(r.released+size, len(r.calls))]
		if wait := o.GetBatchWait().AsDuration() - awake.Since(members[0].began); wait > 0 && len(members) < size && r.spent == "" && !r.runsAlone() {
			r.feedAfter(wait)
			return
		}
		b, now := &batch{len(members)}, awake.Now()
		for _, c := range members {
			c.batch, c.began = b, now
			if limit := o.GetTimeout().AsDuration(); limit > 0 {
				c.timer = awake.AfterFunc(limit, func() { r.overrun(c) })
			}
		}
		r.batches++
		r.released += len(members)
	}
	if r.batches == o.ConcurrencyOrDefault() && r.released < max(r.ledger.Slots(), len(r.calls)) {
		r.closeIfStalled()
	}
}

// closeIfStalled keeps calls from waiting here for the next batch, once the ones
// that are running have proved slow. Another replica may be free for them.
func (r *replica) closeIfStalled() {
	if wait := stallAfter - awake.Since(r.calls[r.released-1].began); wait > 0 {
		r.feedAfter(wait)
		return
	}
	r.ledger.Resize(1) // No sender is then given credit until the running calls have ended.
	r.takeBack()
}

func (r *replica) feedAfter(wait time.Duration) {
	if r.feedTimer == nil {
		r.feedTimer = awake.AfterFunc(wait, r.feedAdmitted)
	} else {
		r.feedTimer.Reset(wait)
	}
}

func (r *replica) leaveBatch(c *call) {
	c.timer.Stop()
	if c.batch != nil {
		if c.batch.unended--; c.batch.unended == 0 {
			r.batches--
			r.reopen()
		}
	}
}

// overrun asks a call that is past its timeout to stop, since killing its worker would end the others too.
func (r *replica) overrun(c *call) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.find(c.id) == nil {
		return
	}
	r.stop(c, r.errTimedOut())
	c.timer = awake.AfterFunc(cancelWait, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.find(c.id) != nil {
			if c.verdict.Code == pb.ErrTimedOut {
				c.verdict.Shared = r.isStuckWithOthers(c)
			}
			r.timeOut(c)
		}
	})
}

// isStuckWithOthers reports whether a call that will not stop may be the victim of another, as when
// one blocks an event loop or its batch. The worker has then fallen silent, and other calls are overdue too.
func (r *replica) isStuckWithOthers(c *call) bool {
	isOverdue := func(other *call) bool { return other != c && other.verdict.GetCode() == pb.ErrTimedOut }
	return awake.Since(r.since) >= cancelWait && (r.hung || slices.ContainsFunc(r.calls, isOverdue))
}
