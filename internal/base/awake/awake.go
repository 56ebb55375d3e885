// Package awake is a clock that stands still while the process is frozen, as by
// SIGSTOP, `docker pause` or a paused virtual machine. A timeout that uses it
// never fires because of time in which nothing could run.
//
// Go's own clock already stands still while the machine is suspended. Until
// [Watch] is called, this clock is the same as Go's.
//
// To notice a freeze, a watched process wakes on a regular beat. [Align] puts other periodic work on that beat.
package awake

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// tick is how much of a freeze counts as running time. A reader of the clock notes this often that the process is running.
	tick = 250 * time.Millisecond
	// beat is how often a watched process notes that, if nothing reads the clock.
	beat = 2 * tick
	// maxTickGap is the longest gap between two such notes that is put down to a busy machine.
	maxTickGap = beat + tick
)

// checkpoint is the last moment at which the process was known to be running.
type checkpoint struct {
	at        time.Time
	frozen    time.Duration // The total of the freezes before then.
	firstBeat time.Time
}

// latest is nil unless the process is watched.
var latest atomic.Pointer[checkpoint]

// Watch looks for freezes until stop is called. A process calls it before it reads the clock, and does not compare a time from before stop with one from after.
func Watch() (stop func()) {
	latest.Store(&checkpoint{at: time.Now(), firstBeat: machineStart()})
	done := make(chan struct{})
	var watching sync.WaitGroup
	watching.Go(func() {
		for {
			select {
			case <-time.After(Align(beat)):
				read(0)
			case <-done:
				return
			}
		}
	})
	return func() {
		close(done)
		watching.Wait()
		latest.Store(nil)
	}
}

// read returns Go's time and the total of the freezes. It records a checkpoint if the last one is older than
// maxAge. Any reader may be the first to run after a freeze, so every reader looks for one.
func read(maxAge time.Duration) (now time.Time, frozen time.Duration) {
	for {
		last := latest.Load()
		if now = time.Now(); last == nil {
			return now, 0
		}
		gap := now.Sub(last.at)
		if frozen = last.frozen; gap > maxTickGap {
			frozen += gap - tick // No reader has seen a later time, so the clock never goes back.
		}
		if gap <= maxAge || latest.CompareAndSwap(last, &checkpoint{now, frozen, last.firstBeat}) {
			return now, frozen
		}
	}
}

// Frozen returns how long the process has been frozen in all. Two readings differ if it was frozen between them.
func Frozen() time.Duration {
	_, frozen := read(tick)
	return frozen
}

// Time is a reading of the clock. It is a type of its own because it falls behind a [time.Time] with each freeze.
type Time struct{ t time.Time }

// Now reads the clock.
func Now() Time {
	now, frozen := read(tick)
	return Time{now.Add(-frozen)}
}

// Since returns how long the process has run since t.
func Since(t Time) time.Duration { return Now().t.Sub(t.t) }

// Until returns how long the process has to run until t.
func Until(t Time) time.Duration { return t.t.Sub(Now().t) }

// Add returns the time d after t.
func (t Time) Add(d time.Duration) Time { return Time{t.t.Add(d)} }

// Before reports whether t is earlier than u.
func (t Time) Before(u Time) bool { return t.t.Before(u.t) }

// IsZero reports whether t is unset.
func (t Time) IsZero() bool { return t.t.IsZero() }

// Timer is a [time.Timer] on this clock.
type Timer struct {
	mu    sync.Mutex // Guards due and timer.
	due   Time       // Zero once it has fired or been stopped.
	timer *time.Timer
}

// AfterFunc calls f on a goroutine of its own once the process has run for d.
func AfterFunc(d time.Duration, f func()) *Timer {
	t := &Timer{due: Now().Add(d)}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.timer = time.AfterFunc(d, func() {
		if t.expire() {
			f()
		}
	})
	return t
}

// expire reports whether the timer is due. If a freeze has used up its time, it waits for the rest.
func (t *Timer) expire() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.due.IsZero() {
		return false
	}
	if left := Until(t.due); left > 0 {
		t.timer.Reset(left)
		return false
	}
	t.due = Time{}
	return true
}

// Reset makes the timer fire after d, whether or not it has fired already.
func (t *Timer) Reset(d time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.due = Now().Add(d)
	t.timer.Reset(d)
}

// Stop keeps the timer from firing. It does nothing to a nil Timer.
func (t *Timer) Stop() {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.due = Time{}
	t.timer.Stop()
}

// WithTimeout returns a context that ends with cause once the process has run for d.
func WithTimeout(parent context.Context, d time.Duration, cause error) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	timer := AfterFunc(d, func() { cancel(cause) })
	return timeoutContext{ctx, Now().Add(d)}, func() {
		timer.Stop()
		cancel(nil)
	}
}

// timeoutContext has a deadline that moves with each freeze.
type timeoutContext struct {
	context.Context
	due Time
}

func (c timeoutContext) Deadline() (time.Time, bool) {
	deadline := time.Now().Add(Until(c.due))
	if earlier, ok := c.Context.Deadline(); ok && earlier.Before(deadline) {
		return earlier, true
	}
	return deadline, true
}

func (c timeoutContext) Err() error {
	if errors.Is(context.Cause(c.Context), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return c.Context.Err()
}
