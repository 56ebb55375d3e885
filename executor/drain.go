package executor

import (
	"context"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/call/failover"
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
	callers := slices.DeleteFunc(e.pinned(), func(r *replica) bool { return r.lastResort })
	for _, r := range callers {
		r.retireWithNode()
	}
	for _, r := range callers {
		<-r.gone
	}
	e.mu.Lock()
	e.emptied = true
	e.mu.Unlock()
	for _, r := range e.pinned() {
		r.retireWithNode()
	}
	e.lives.Wait()
}

// callPatiently makes a function's call. During a drain, one that has nowhere to run
// is made again, since the leader pins its function here once it sees the wait.
func (e *executor) callPatiently(ctx context.Context, m *pb.Message, chunk func([]*pb.Value, func())) (*pb.Message, error) {
	for {
		response, err := failover.Call(ctx, e.link.Schedulers, m, chunk)
		if failure := response.GetResponse().GetError(); failure.GetCode() != pb.ErrNoCapacity || failure.Step != "" || !e.Drain.HasBegun() {
			return response, err
		}
		select {
		case <-time.After(longWait):
			e.link.ReportSoon()
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// nameAwaitedJob finds, if a drain begins before ctx ends, the function of a job that a
// request waits for. The wait is then reported like that of a call, so the function can be pinned here.
func (r *replica) nameAwaitedJob(ctx context.Context, q *request, id string) {
	select {
	case <-r.node.Drain.Begun():
	case <-ctx.Done():
		return
	}
	response, _ := r.node.link.Schedulers.Request(ctx, &pb.Message{Body: &pb.Message_GetResult{GetResult: &pb.GetResult{Id: id}}})
	r.mu.Lock()
	defer r.mu.Unlock()
	q.function = response.GetResponse().GetDurableCall().GetFunction()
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
