package policy

import "time"

// periodLength is how long the rate rules count calls before they act.
const periodLength = 5 * time.Second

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
	// Partial is true if some member's counts are missing, so the load may be higher.
	Partial bool
}

// Over reports whether the period has run its length.
func (p Period) Over(now time.Time) bool { return now.Sub(p.Start) >= periodLength }
