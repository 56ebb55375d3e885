package executor

import (
	"math/bits"
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// pipelineWork is how much work may wait at a worker. It hides the round
	// trip to a sender, and is too little for a call to wait behind.
	pipelineWork = 2 * time.Millisecond
	maxSlots     = 256
	// A call that has run this long has the calls behind it taken back.
	stallAfter = 10 * time.Millisecond
)

// pacing is how a replica that runs one call at a time keeps just enough waiting behind it.
type pacing struct {
	meanRun     time.Duration // Weighted to the recent.
	watchdog    *awake.Timer
	watchdogDue awake.Time // Zero when it is not set.
}

func (p *pacing) learn(run time.Duration) {
	run = min(run, stallAfter) // So that one slow call is soon forgotten.
	p.meanRun += (run - p.meanRun) / 16
}

// fittingSlots is how many calls make up pipelineWork: one of a slow function,
// many of a quick one. A power of two keeps it from changing with each call.
func (p *pacing) fittingSlots() int {
	fit := min(max(pipelineWork/max(p.meanRun, 1), 1), maxSlots)
	return 1 << (bits.Len(uint(fit)) - 1)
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
		r.watchdog = awake.AfterFunc(awake.Until(due), r.checkRunning)
	} else {
		r.watchdog.Reset(awake.Until(due))
	}
}

func (r *replica) mayHoldOthersUp() bool {
	return (r.state == pb.ReplicaReady && r.ledger.Slots() > 1) || len(r.calls) > 1
}

// checkRunning acts on a call that has run for long: past its timeout, or long enough to hold others up.
func (r *replica) checkRunning() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watchdogDue = awake.Time{}
	if len(r.calls) == 0 || r.exited {
		return
	}
	defer r.stopIfDone()
	limit := r.function.Options.GetTimeout().AsDuration()
	overdue := func() bool { return limit > 0 && awake.Since(r.since) >= limit }
	if overdue() || (awake.Since(r.since) >= stallAfter && r.mayHoldOthersUp()) {
		r.ledger.Resize(1)
		if len(r.calls) > 1 {
			r.takeBack()
		}
		if len(r.calls) > 1 {
			return // The worker has begun them all, so replies are on their way, and will set the watchdog.
		}
	}
	if len(r.calls) == 1 && overdue() {
		r.timeOut(r.calls[0])
		return
	}
	r.setWatchdog()
}
