package executor

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/hotpin/hotpin/internal/code/workerproto"
	"github.com/hotpin/hotpin/internal/host/reaper"
	"github.com/hotpin/hotpin/internal/host/shutdown"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// This file tells the failures that a planned stop or a pause has caused from a
// call's own. They are marked as interrupted, and spend none of a job's retries.

var errInterrupted = pb.Errorf(pb.ErrCrashed, "its scheduler stopped, and the drain-timeout ran out before it ended").Interrupt()

// interrupt ends a call whose sender is stopping. One that the worker has not begun goes back as not started.
func (r *replica) interrupt(c *call) {
	if r.takeBack(); r.find(c.id) != nil {
		r.stop(c, errInterrupted)
	}
}

func (r *replica) markInterrupted() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.interrupted = true
}

// signalled reports whether a worker's replies or its exit show that it got SIGTERM or SIGINT.
func signalled(replies []workerproto.Frame, exit error) bool {
	killed, _ := errors.AsType[reaper.Killed](exit)
	return killed.Signal == syscall.SIGTERM || killed.Signal == syscall.SIGINT || slices.ContainsFunc(replies, raisedAtSignal)
}

// raisedAtSignal reports whether a frame has what Python raises at SIGINT.
func raisedAtSignal(frame workerproto.Frame) bool {
	if frame.Kind != workerproto.Raised {
		return false
	}
	exception, _ := frame.Exception()
	return exception.GetType() == "KeyboardInterrupt"
}

// isStopping reports whether the executor is asked to stop. It waits a moment, since a worker may have had the same signal first.
func (e *executor) isStopping() bool {
	select {
	case <-e.Drain.Asked():
		return true
	case <-time.After(shutdown.SignalSpread):
		return false
	}
}

// isDisruption reports whether a worker's request failed only because of a planned stop, or of a freeze while it was under way.
func (e *executor) isDisruption(err error, frozen bool) bool {
	unserved := errors.Is(err, pb.ErrUnavailable) || errors.Is(err, pb.ErrNoCapacity)
	return pb.Interrupted(err) || (unserved && (frozen || e.Drain.HasBegun()))
}

// markDisrupted marks the call that made a request or, if the worker did not say which, all that are running.
func (r *replica) markDisrupted(q *request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.running() {
		c.disrupted = c.disrupted || q.call == c.id || q.call == 0
	}
	if r.node.Drain.HasBegun() { // Its next attempt would fare no better here.
		r.shut()
		r.stopIfDone()
	}
}

// noteSender sees that a sender hears when the executor is asked to stop, and so knows that a lost connection is no crash.
func (e *executor) noteSender(sender *transport.Peer) {
	e.senders.LoadOrStore(sender, nil)
	select {
	case <-e.Drain.Asked():
		e.tellSenders()
	default:
	}
}

func (e *executor) announceStop(ctx context.Context) {
	select {
	case <-e.Drain.Asked():
		e.tellSenders()
	case <-ctx.Done():
	}
}

func (e *executor) tellSenders() {
	for sender := range e.senders.Range {
		e.senders.Delete(sender)
		sender.(*transport.Peer).Send(&pb.Message{Body: &pb.Message_Departure{Departure: &pb.Departure{Member: e.link.Self(), Reason: "it was asked to stop"}}})
	}
}
