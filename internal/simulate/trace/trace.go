// Package trace reads and writes records of calls, for the simulator.
package trace

import "time"

// Function is one function's calls, in order of arrival.
type Function struct {
	Name  string
	Calls []Call
}

// Call is when a call arrived, from the start of the trace, and how long it ran.
type Call struct{ Arrival, Duration time.Duration }
