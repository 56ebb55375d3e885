package executor

import (
	"context"
	"slices"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// drainPoll is how often a draining executor looks whether to go on waiting for the leader.
const drainPoll = 5 * time.Millisecond

// drain goes on serving while the leader moves the replicas, and then waits for
// their calls. With no leader, or half of the time gone, it retires them itself.
// They are killed if ctx ends.
func (e *executor) drain(ctx context.Context) {
	e.spill(ctx)
	for moving := true; moving && e.link.Led() && !e.threadsDeparted(); {
		select {
		case <-time.After(drainPoll):
		case <-e.Drain.Halfway():
			moving = false
		case <-ctx.Done():
			moving = false
		}
	}
	for _, r := range e.pinned() {
		r.retireWithNode()
	}
	e.lives.Wait()
}

// spill leaves the results that are kept here with storage. No more are kept once a drain has begun.
func (e *executor) spill(ctx context.Context) {
	for key, values := range e.objects.Kept() {
		e.spilled.Store(key, nil)
		if _, err := e.link.Storage.Request(ctx, &pb.Message{Values: values, Body: &pb.Message_Put{Put: &pb.Put{Key: key}}}); err != nil {
			e.Log.WithError(err).Warn("the results that are kept here will be lost")
			return
		}
	}
}

// drop frees a value that is no longer wanted. A result that was spilled, and is dropped after this executor has gone, expires.
func (e *executor) drop(key string) {
	e.objects.Drop(key)
	if _, spilled := e.spilled.LoadAndDelete(key); spilled {
		go e.link.Storage.Request(context.Background(), &pb.Message{Body: &pb.Message_Delete{Delete: &pb.Delete{Key: key}}}) //nolint:errcheck // Likewise.
	}
}

func (e *executor) threadsDeparted() bool {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return !slices.ContainsFunc(e.threads, func(t *thread) bool { return !t.departed })
}

// departThread ends a thread of a draining executor, and calls gone once it is empty.
func (e *executor) departThread(id uint32, gone func(error)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if int(id) >= len(e.threads) || !e.Drain.HasBegun() {
		gone(pb.Errorf(pb.ErrInvalid, "%s has no thread %d that is draining", e.Name, id))
		return
	}
	t := e.threads[id]
	t.departed = true
	r := t.replica
	if r == nil {
		gone(nil)
		return
	}
	r.retireWithNode()
	e.lives.Go(func() {
		<-r.gone
		gone(nil)
	})
}
