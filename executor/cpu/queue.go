package cpu

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"google.golang.org/protobuf/proto"

	"github.com/hotpin/hotpin/executor/cpu/allocate"
	pb "github.com/hotpin/hotpin/messages"
)

// These actions need no allocator.
const (
	reconcile allocate.Action = "reconcile"
	refresh   allocate.Action = "refresh"
)

type event struct {
	action   allocate.Action
	handle   func(context.Context) error
	enqueued time.Time
}

// queue handles events one at a time, in order. It holds at most two events for each replica, and one of each periodic kind.
type queue struct {
	wake chan struct{}

	mu        sync.Mutex // Guards the fields below.
	waiting   []event
	busySince time.Time // When the current event began, or zero.
	counts    *pb.PlacementQueue
}

func newQueue(allocator string) *queue {
	q := &queue{wake: make(chan struct{}, 1), counts: &pb.PlacementQueue{Allocator: allocator, Answers: map[string]float64{}, Actions: map[string]*pb.ActionCounts{}}}
	for _, source := range allocate.Sources {
		q.counts.Answers[string(source)] = 0
	}
	for _, action := range []allocate.Action{allocate.Assign, allocate.Free, allocate.Rebalance, reconcile, refresh} {
		q.counts.Actions[string(action)] = &pb.ActionCounts{}
	}
	return q
}

// add queues an event without blocking. It drops a periodic event if one of that kind is waiting.
func (q *queue) add(action allocate.Action, handle func(context.Context) error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	periodic := action != allocate.Assign && action != allocate.Free
	if periodic && slices.ContainsFunc(q.waiting, func(e event) bool { return e.action == action }) {
		return
	}
	q.waiting = append(q.waiting, event{action, handle, time.Now()})
	q.counts.Actions[string(action)].Enqueued++
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// run handles events until ctx ends. An event that fails does not stop the rest.
func (q *queue) run(ctx context.Context, log logrus.FieldLogger) {
	for {
		for e, ok := q.next(); ok; e, ok = q.next() {
			err := e.handle(ctx)
			if err != nil && ctx.Err() == nil {
				log.WithError(err).WithField("action", e.action).Warn("a change of CPUs failed")
			}
			q.finish(e, err)
		}
		select {
		case <-q.wake:
		case <-ctx.Done():
			return
		}
	}
}

func (q *queue) next() (e event, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 {
		return e, false
	}
	e, q.waiting, q.busySince = q.waiting[0], q.waiting[1:], time.Now()
	counts := q.counts.Actions[string(e.action)]
	counts.Dequeued++
	counts.WaitSeconds += q.busySince.Sub(e.enqueued).Seconds()
	return e, true
}

func (q *queue) finish(e event, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.busySince = (time.Time{}); err == nil {
		q.counts.Actions[string(e.action)].Succeeded++
	} else {
		q.counts.Actions[string(e.action)].Failed++
	}
}

func (q *queue) count(change func(*pb.PlacementQueue)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	change(q.counts)
}

func (q *queue) status() *pb.PlacementQueue {
	q.mu.Lock()
	defer q.mu.Unlock()
	status := proto.CloneOf(q.counts)
	if status.Depth = uint32(len(q.waiting)); !q.busySince.IsZero() {
		status.BusySeconds = time.Since(q.busySince).Seconds()
	}
	return status
}
