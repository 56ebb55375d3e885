package policy

import "time"

const (
	// PeriodLength is how long the rate rules watch before they act.
	PeriodLength = 5 * time.Second
	// historyLength is how many periods with completions the history remembers.
	historyLength = 12
)

// Calls is a number of completed calls and their total run time.
type Calls struct {
	Count   int
	RunTime time.Duration
}

// Plus returns the sum.
func (c Calls) Plus(other Calls) Calls {
	return Calls{c.Count + other.Count, c.RunTime + other.RunTime}
}

// Mean is the run time of one call, or zero if there were none.
func (c Calls) Mean() time.Duration {
	if c.Count == 0 {
		return 0
	}
	return c.RunTime / time.Duration(c.Count)
}

// Period is what has been counted since Start, with an unchanged number of replicas.
type Period struct {
	Start     time.Time
	Arrivals  int
	Completed Calls
	// Partial says that some member's counts are missing, so the load may be higher.
	Partial bool
}

// Over reports whether the period has run its length.
func (p Period) Over(now time.Time) bool { return now.Sub(p.Start) >= PeriodLength }

// Meter keeps a function's current period and its history. The zero value is ready for Restart.
type Meter struct {
	Period  Period
	history []Calls
	past    Calls // Their sum.
	metered int   // How many replicas the period began with.
}

// Around calls decide, and restarts the period before that if the number of replicas
// has changed, and after it if the period is over. Restarted is for each replica's own count.
func (m *Meter) Around(replicas int, now time.Time, decide, restarted func()) {
	restart := func() {
		m.Restart(now)
		m.metered = replicas
		restarted()
	}
	if m.metered != replicas || m.Period.Start.IsZero() {
		restart()
	}
	if decide(); m.Period.Over(now) {
		restart()
	}
}

// Discard has the period start again at the next decision.
func (m *Meter) Discard() { m.metered = -1 }

// Restart moves the period's calls into the history and begins another. Doing
// so whenever the number of replicas changes is the rate rules' cool-down.
func (m *Meter) Restart(now time.Time) {
	if m.Period.Completed.Count > 0 {
		m.history = append(m.history[max(0, len(m.history)+1-historyLength):], m.Period.Completed)
		m.past = Calls{}
		for _, calls := range m.history {
			m.past = m.past.Plus(calls)
		}
	}
	m.Period = Period{Start: now}
}

// History is the calls of the periods remembered.
func (m *Meter) History() Calls { return m.past }
