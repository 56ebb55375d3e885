package executor

import (
	"context"
	"errors"
	"fmt"

	"github.com/hotpin/hotpin/internal/cluster/resources"
	pb "github.com/hotpin/hotpin/messages"
)

type thread struct {
	id       uint32
	kind     pb.ThreadKind
	replica  *replica // Nil when free.
	departed bool     // Or it will have, once its replica is gone.
}

func (e *executor) addThreads(n int, kind pb.ThreadKind) {
	for range n {
		e.threads = append(e.threads, &thread{id: uint32(len(e.threads)), kind: kind})
	}
}

// pin takes the thread and starts the replica's life, unless it refuses.
func (e *executor) pin(ctx context.Context, pin *pb.PinFunction, loaded func(error)) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	t, err := e.freeThread(pin)
	if err != nil {
		return pb.Errorf(pb.ErrNoCapacity, "%s refused the pin: %v", e.Name, err)
	}
	r := newReplica(e, pin, t)
	t.replica, e.replicas[r.id] = r, r
	e.lives.Go(func() { e.live(ctx, r, loaded) })
	return nil
}

func (e *executor) freeThread(pin *pb.PinFunction) (*thread, error) {
	// The monitor already counts the new thread, so it is made even if the pin is refused.
	// A thread is added for a share of a GPU, or to stand in for one that a hung replica holds.
	if id := int(pin.Thread); id <= e.Threads+len(e.gpus.Status())*resources.MostSharers+len(e.replicas) {
		e.addThreads(id+1-len(e.threads), pin.Grant.ThreadKind())
	}
	if e.Drain.HasBegun() && (!pin.LastResort || e.emptied) {
		return nil, errors.New("it is draining")
	}
	if int(pin.Thread) >= len(e.threads) {
		return nil, fmt.Errorf("it has no thread %d", pin.Thread)
	}
	t := e.threads[pin.Thread]
	if t.replica != nil {
		return nil, fmt.Errorf("thread %d holds %s", t.id, t.replica.function.Name)
	}
	if kind := pin.Grant.ThreadKind(); kind != t.kind {
		return nil, fmt.Errorf("thread %d is not a %s thread", t.id, kind.Word())
	}
	left := resources.Of(e.Threads, e.resources())
	for _, r := range e.replicas {
		if left.Take(r.grant); r.thread.kind == pb.CPU && r.isLeaving() { // The monitor decides whether to wait for it.
			left.Threads++
		}
	}
	if !left.Holds(pin.Grant) {
		return nil, fmt.Errorf("it does not have %s free", resources.RequestOf(pin.GetFunction().GetOptions()))
	}
	return t, nil
}

// isLeaving reports whether the replica takes no more calls.
func (r *replica) isLeaving() bool {
	_, state := r.process()
	return state == pb.ReplicaDraining
}

// unpin retires a replica and calls gone when its thread is free. It reports
// false if there is no such replica.
func (e *executor) unpin(id uint64, gone func(error)) bool {
	e.mu.RLock()
	defer e.mu.RUnlock()
	r := e.replicas[id]
	if r == nil {
		return false
	}
	r.retire()
	e.lives.Go(func() {
		<-r.gone
		gone(nil)
	})
	return true
}

// free gives back the thread of a replica whose processes are gone.
func (e *executor) free(r *replica) {
	e.mu.Lock()
	defer e.mu.Unlock()
	r.thread.replica = nil
	delete(e.replicas, r.id)
	close(r.gone)
}

func (e *executor) pinned() (replicas []*replica) {
	e.mu.RLock()
	defer e.mu.RUnlock()
	for _, t := range e.threads {
		if t.replica != nil {
			replicas = append(replicas, t.replica)
		}
	}
	return replicas
}

func (e *executor) replica(id uint64) *replica {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return e.replicas[id]
}
