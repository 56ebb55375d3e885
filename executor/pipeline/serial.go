package pipeline

import (
	"math/bits"
	"time"

	"github.com/hotpin/hotpin/executor/pipeline/credit"
	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/code/workerproto"
)

const (
	// queuedWork is how much work may wait at a serial worker. It is enough to hide
	// the round trip to a sender, and too little for a call to be held up by.
	queuedWork = 2 * time.Millisecond
	maxSlots   = 256
	// stallTimeout is how long a call may run before the calls behind it are taken back.
	stallTimeout = 10 * time.Millisecond
)

// serial is the strategy for a worker that runs one call at a time. Every call is written
// at once and waits in the worker's socket, from where it can be taken back.
type serial struct {
	queue    *queue
	ledger   *credit.Ledger[Sender]
	pipeline actions
	locked   func(func())
	timeout  time.Duration // Zero for none.

	meanRun     time.Duration // A moving average.
	watchdog    *awake.Timer
	watchdogDue awake.Time // Zero when the watchdog is not set.
}

func (s *serial) add(c *call) bool {
	s.queue.add(c)
	return true
}

func (s *serial) feed() {
	if s.queue.scheduled = len(s.queue.calls); s.queue.lease() != nil {
		s.queue.scheduled = 1 // A later call could overwrite the board before the lease's last calls have been counted.
	}
	s.pipeline.write()
	s.setWatchdog()
}

// observe offers as many slots as make up queuedWork: one for a slow function, and many for a quick one.
func (s *serial) observe(frames []workerproto.Frame) {
	for _, frame := range frames {
		run := min(time.Duration(frame.Extra), stallTimeout) // The cap lets one slow call be forgotten soon.
		if frame.Kind == workerproto.Chunk && run < runBudget {
			run /= 2 // Only a run's chunk has a time. A second run must fit, to hide the round trip.
		}
		if run > 0 && (frame.IsOutcome() || frame.Kind == workerproto.Chunk) {
			s.meanRun += (run - s.meanRun) / 16
		}
	}
	if s.queue.isLent() {
		return
	}
	slots := min(max(queuedWork/max(s.meanRun, 1), 1), maxSlots)
	s.ledger.Resize(1 << (bits.Len(uint(slots)) - 1)) // Rounding to a power of two keeps the number from changing with each call.
}

func (s *serial) removed(*call) {}

func (s *serial) running() []*call { return s.queue.calls[:min(1, len(s.queue.calls))] }

// unfinished returns the last call. After a take-back the worker has begun that call, so it has ended those before it.
func (s *serial) unfinished() []*call { return s.queue.calls[max(0, len(s.queue.calls)-1):] }

func (s *serial) canWithdraw() bool { return true }

func (s *serial) stopTimers() { s.watchdog.Stop() }

// setWatchdog makes checkRunning run no later than it has something to do.
// A timer that is due sooner is left alone, so most calls touch no timer.
func (s *serial) setWatchdog() {
	if len(s.queue.calls) == 0 || s.queue.isLent() {
		return
	}
	var due awake.Time
	if s.timeout > 0 {
		due = s.timeoutDue()
	}
	if stalled := s.stallDue(); s.mayDelayOthers() && (due.IsZero() || stalled.Before(due)) {
		due = stalled
	}
	if due.IsZero() || (!s.watchdogDue.IsZero() && !due.Before(s.watchdogDue)) {
		return
	}
	if s.watchdogDue = due; s.watchdog == nil {
		s.watchdog = awake.AfterFunc(awake.Until(due), func() { s.locked(s.checkRunning) })
	} else {
		s.watchdog.Reset(awake.Until(due))
	}
}

// timeoutDue returns when the first call passes its timeout.
func (s *serial) timeoutDue() awake.Time {
	return s.queue.calls[0].fetches().start(s.queue.since).Add(s.timeout)
}

// stallDue returns when the first call will have held up the others for too long.
func (s *serial) stallDue() awake.Time {
	due := s.queue.since.Add(stallTimeout)
	if s.queue.calls[0].isOpen() && awake.Until(due) <= 0 { // The worker began the run late, so it could not be closed.
		return awake.Now().Add(runBudget)
	}
	return due
}

// mayDelayOthers reports whether calls wait behind the running one, or more calls could be admitted and then would.
func (s *serial) mayDelayOthers() bool {
	return (s.queue.open && s.ledger.Slots() > 1) || len(s.queue.calls) > 1 || s.queue.calls[0].isOpen()
}

// checkRunning acts on a call that is past its timeout, or has run long enough to delay others.
func (s *serial) checkRunning() {
	q := s.queue
	if s.watchdogDue = (awake.Time{}); len(q.calls) == 0 || q.isLent() {
		return
	}
	// A take-back may find results, which restart the clock, so this is asked again after it.
	overdue := func() bool { return s.timeout > 0 && awake.Until(s.timeoutDue()) <= 0 }
	if overdue() || (awake.Since(q.since) >= stallTimeout && s.mayDelayOthers()) {
		s.ledger.Resize(1)
		if len(q.calls) > 1 {
			s.pipeline.TakeBack()
		}
		if len(q.calls) > 1 {
			return // The worker has begun them all, so replies are on their way and will set the watchdog.
		}
		if len(q.calls) == 1 && q.calls[0].isOpen() {
			q.calls[0].series.tryClose()
		}
	}
	if len(q.calls) == 1 && overdue() {
		s.pipeline.timeOut(q.calls[0])
		return
	}
	s.setWatchdog()
}
