package catalog

import "time"

const (
	// capacityTimeout is how long calls wait for room that nothing is going to free, before they fail.
	// It outlasts the restart of an executor.
	capacityTimeout = 5 * time.Second
	// deadlockTimeout outlasts several reports, so that a picture that is merely out of date is not taken for a deadlock.
	deadlockTimeout = 1500 * time.Millisecond
	// limitEventInterval keeps a limit that goes on holding from filling the history of events.
	limitEventInterval = 30 * time.Second
)

// Shortfall says why a version has fewer replicas than it wants, and for how long that has been so.
type Shortfall struct {
	// Reason says why the latest plan gave the version fewer replicas than it wanted. It is empty if the plan did not.
	Reason string
	// Unmet is how many replicas the present calls need, and the latest plan found no room for.
	Unmet int

	recorded           string // The reason in the latest "limit" event.
	recordedAt         time.Time
	unschedulableSince time.Time
	deadlockedSince    time.Time
}

// ShouldRecord reports whether the present reason is worth an event. If so, it takes that event to have been recorded.
func (s *Shortfall) ShouldRecord(now time.Time) bool {
	if s.Reason == s.recorded && now.Sub(s.recordedAt) < limitEventInterval {
		return false
	}
	s.recorded, s.recordedAt = s.Reason, now
	return true
}

// Recorded returns the latest reason for which replicas were unmet.
func (s *Shortfall) Recorded() string { return s.recorded }

// SetUnschedulable notes what the latest plan has found. See [Shortfall.Unschedulable].
func (s *Shortfall) SetUnschedulable(is bool, now time.Time) {
	setSince(&s.unschedulableSince, is, now)
}

// Unschedulable reports whether the version wants a first replica that waiting will not bring.
func (s *Shortfall) Unschedulable() bool { return !s.unschedulableSince.IsZero() }

// GiveUp ends the wait for room at once, unless a replica was lost so lately that its executor may be restarting.
func (s *Shortfall) GiveUp(lostAt, now time.Time) {
	if now.Sub(lostAt) >= capacityTimeout {
		s.unschedulableSince = now.Add(-capacityTimeout)
	}
}

// TimedOut reports whether the version has been unschedulable for so long that its calls should fail.
func (s *Shortfall) TimedOut(now time.Time) bool {
	return s.Unschedulable() && now.Sub(s.unschedulableSince) >= capacityTimeout
}

// SetDeadlocked notes whether the version's queued calls seem to be in a deadlock.
func (s *Shortfall) SetDeadlocked(is bool, now time.Time) { setSince(&s.deadlockedSince, is, now) }

// Deadlocked reports whether a deadlock has lasted long enough to be believed.
func (s *Shortfall) Deadlocked(now time.Time) bool {
	return s.suspectsDeadlock() && now.Sub(s.deadlockedSince) >= deadlockTimeout
}

func (s *Shortfall) suspectsDeadlock() bool { return !s.deadlockedSince.IsZero() }

// setSince keeps the time at which a condition began to hold. That time is zero while the condition does not hold.
func setSince(since *time.Time, holds bool, now time.Time) {
	if !holds {
		*since = time.Time{}
	} else if since.IsZero() {
		*since = now
	}
}
