//go:build chaos

package chaos

import (
	"slices"
	"time"
)

// span is a stretch of time. The test, the members and the functions all read one clock.
type span struct{ from, to time.Time }

func (s span) overlaps(other span) bool { return !s.from.After(other.to) && !other.from.After(s.to) }

// effect is what a fault may do to the jobs that it meets.
type effect int

const (
	// The zero value excuses nothing. The user's faults have it, since a job's own runs show what its input did.
	_ effect = iota
	// loss is an unplanned fault that may take a worker, an executor or a scheduler away. It may spend one retry.
	loss
	// outage is an unplanned fault of the store. It spends no retry, but a function's own requests may fail.
	outage
	// shortage is a full store, which refuses a function's own writes.
	shortage
	// drain is a graceful stop of schedulers or executors. It cuts the runs that outlast the drain timeout.
	drain
	// handover is a graceful stop of a monitor or a storage member. It cuts nothing, though a request may be sent again.
	handover
	// pause is a freeze of every process at once. It may cut the runs that are under way.
	pause
)

// event is a fault, from its start until it can do no more harm.
type event struct {
	span
	effect effect
}

// timeline is the faults of a run.
type timeline []event

// during returns the events that overlap a span and have one of some effects.
func (t timeline) during(s span, effects ...effect) (found timeline) {
	for _, e := range t {
		if slices.Contains(effects, e.effect) && e.overlaps(s) {
			found = append(found, e)
		}
	}
	return found
}

func (t timeline) has(s span, effects ...effect) bool { return len(t.during(s, effects...)) > 0 }

// disturbances counts the faults in a span that may make a request or an attempt be repeated.
func (t timeline) disturbances(s span) int {
	return len(t.during(s, loss, outage, drain, handover, pause))
}

// losses is how many of a job's retries unplanned faults may spend in a span.
// A drain that meets such a fault counts too, since its member may be unable to hand its jobs back.
func (t timeline) losses(s span) int {
	n := len(t.during(s, loss))
	for _, e := range t.during(s, drain) {
		if t.has(e.span, loss, outage) {
			n++
		}
	}
	return n
}

// delivery is how long the outcome of a run may take to reach a store that is in order.
const delivery = time.Second

// mayCut reports whether a planned stop or a pause may have cut a run short, some time before until.
func (t timeline) mayCut(r run, until time.Time) bool {
	open := span{r.began, until}
	exposed := open
	if !r.ended.IsZero() {
		exposed.to = r.ended.Add(delivery)
	}
	return t.has(exposed, pause) || slices.ContainsFunc(t.during(open, drain), func(e event) bool {
		overtime := span{e.from.Add(drainTimeout), e.to}
		outlasted := overtime.from.Before(overtime.to) && overtime.overlaps(exposed)
		return outlasted || t.has(e.span, loss, outage, shortage) // Then even an outcome may have had nowhere to go.
	})
}
