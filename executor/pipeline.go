package executor

import (
	"math/bits"
	"slices"
	"time"

	"github.com/hotpin/hotpin/executor/worker"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

const (
	// pipelineWork is how much work may wait at a worker. It hides the round
	// trip to a sender, and is too little for a call to wait behind.
	pipelineWork = 2 * time.Millisecond
	maxSlots     = 256
	// A call that has run this long has the calls behind it taken back.
	stallAfter = 10 * time.Millisecond
)

var errNotStarted = pb.Errorf(pb.ErrNotStarted, "the call was not started")

// pipeline is the calls that a replica has admitted. The first is running.
type pipeline struct {
	calls    []call
	written  int       // How many of them the worker's socket has taken.
	since    time.Time // When the first call began or, with none, the last one ended.
	lastCall uint64
	meanRun  time.Duration // Weighted to the recent.

	watchdog    *time.Timer
	watchdogDue time.Time // Zero when it is not set.
}

type call struct {
	worker.Call // With an id of the replica's own, since senders' ids may collide.
	sender      *transport.Peer
	senderID    uint64
}

// want takes a sender's Want, and reports false if the replica takes no calls.
func (r *replica) want(sender *transport.Peer, backlog bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.state != pb.ReplicaReady:
		return !backlog
	case backlog:
		r.ledger.Ask(sender)
	default:
		r.ledger.Pass(sender)
	}
	return true
}

// admit takes a call, and reports false if the sender has no credit for it. A feedAdmitted must follow.
func (r *replica) admit(sender *transport.Peer, request *pb.Message) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.ledger.Admit(sender) {
		return false
	}
	if len(r.calls) == 0 {
		r.since = time.Now()
	}
	r.lastCall++
	r.calls = append(r.calls, call{
		Call:     worker.Call{ID: r.lastCall, Attempt: request.GetCall().Attempt, Args: request.Values},
		sender:   sender,
		senderID: request.Id,
	})
	return true
}

func (r *replica) feedAdmitted() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.feed()
}

// feed writes to the worker as many of the admitted calls as its socket takes.
func (r *replica) feed() {
	unwritten := r.calls[r.written:]
	r.written += r.worker.Send(len(unwritten), func(i int) worker.Call { return unwritten[i].Call })
	r.setWatchdog()
}

// finish passes a worker's replies to the calls' senders.
func (r *replica) finish(replies []worker.Reply) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, reply := range replies {
		r.learn(reply.RunTime)
	}
	r.ledger.Resize(r.fittingSlots())
	r.answer(replies)
	r.feed()
	r.stopIfDone()
}

func (r *replica) answer(replies []worker.Reply) {
	now := time.Now()
	for _, reply := range replies {
		// A call that has just timed out is no longer here.
		if i := slices.IndexFunc(r.calls, func(c call) bool { return c.ID == reply.Call }); i >= 0 {
			r.since = now
			r.usage.completed(reply.RunTime)
			r.end(i, r.response(reply))
		}
	}
}

func (r *replica) response(reply worker.Reply) *pb.Message {
	failure := reply.Err
	switch failure.GetCode() {
	case 0:
		return pb.Succeed(0, reply.Result)
	case pb.ErrRaised:
		failure.Message = r.function.Name + " raised " + summary(failure.Exception)
	case pb.ErrInvalid:
		failure = pb.Errorf(pb.ErrInvalid, "an argument is marked as JSON but is not: %s", failure.Exception.Message)
	}
	return pb.Respond(0, failure)
}

// end answers the call at index i. The slot is released first, so that a sender
// whose turn is over hears so before the response tempts it to send another.
func (r *replica) end(i int, response *pb.Message) {
	c := r.calls[i]
	copy(r.calls[1:], r.calls[:i]) // It is nearly always the first, so the front closes the gap.
	r.calls[0], r.calls = call{}, r.calls[1:]
	if i < r.written {
		r.written--
	}
	r.ledger.Release(c.sender)
	if c.sender.Lost() {
		r.forgetIfDone(c.sender)
	}
	response.Id = c.senderID
	c.sender.Send(response)
}

func (r *replica) learn(run time.Duration) {
	run = min(run, stallAfter) // So that one slow call is soon forgotten.
	r.meanRun += (run - r.meanRun) / 16
}

// fittingSlots is how many calls make up pipelineWork: one of a slow function,
// many of a quick one. A power of two keeps it from changing with each call.
func (r *replica) fittingSlots() int {
	fit := min(max(pipelineWork/max(r.meanRun, 1), 1), maxSlots)
	return 1 << (bits.Len(uint(fit)) - 1)
}

// takeBack returns the calls that the worker has not begun to their senders.
func (r *replica) takeBack() {
	if len(r.calls) == 0 {
		return
	}
	withdrawn, ended := r.worker.TakeBack()
	r.answer(ended)
	for i := 0; i < len(r.calls); {
		if i >= r.written || slices.Contains(withdrawn, r.calls[i].ID) {
			r.end(i, pb.Respond(0, errNotStarted))
		} else {
			i++
		}
	}
}

// senderLost frees what a sender held. A call of its that has begun runs to its end.
func (r *replica) senderLost(sender *transport.Peer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.hasCallOf(sender) {
		r.takeBack()
	}
	r.forgetIfDone(sender)
	r.stopIfDone()
}

func (r *replica) forgetIfDone(sender *transport.Peer) {
	if !r.hasCallOf(sender) {
		r.ledger.Forget(sender)
	}
}

func (r *replica) hasCallOf(sender *transport.Peer) bool {
	return slices.ContainsFunc(r.calls, func(c call) bool { return c.sender == sender })
}

// setWatchdog sees that checkRunning is called no later than it has something
// to do. A timer that is due sooner is left alone, so most calls touch none.
func (r *replica) setWatchdog() {
	if len(r.calls) == 0 {
		return
	}
	limit := r.function.Options.GetTimeout().AsDuration()
	if r.mayHoldOthersUp() && (limit == 0 || limit > stallAfter) {
		limit = stallAfter
	}
	due := r.since.Add(limit)
	if limit == 0 || (!r.watchdogDue.IsZero() && !due.Before(r.watchdogDue)) {
		return
	}
	if r.watchdogDue = due; r.watchdog == nil {
		r.watchdog = time.AfterFunc(time.Until(due), r.checkRunning)
	} else {
		r.watchdog.Reset(time.Until(due))
	}
}

func (r *replica) mayHoldOthersUp() bool {
	return r.state == pb.ReplicaReady && (r.ledger.Slots() > 1 || len(r.calls) > 1)
}

// checkRunning acts on a call that has run for long: past its timeout, or long enough to hold others up.
func (r *replica) checkRunning() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watchdogDue = time.Time{}
	if len(r.calls) == 0 || r.fault != "" {
		return
	}
	limit := r.function.Options.GetTimeout().AsDuration()
	overdue := func() bool { return limit > 0 && time.Since(r.since) >= limit }
	if overdue() || (time.Since(r.since) >= stallAfter && r.mayHoldOthersUp()) {
		r.ledger.Resize(1)
		if len(r.calls) > 1 {
			r.takeBack()
		}
		if len(r.calls) > 1 {
			return // The worker has begun them all, so replies are on their way, and will set the watchdog.
		}
	}
	if len(r.calls) == 1 && overdue() {
		r.timeOut(limit)
		r.reportSoon()
		return
	}
	r.setWatchdog()
}
