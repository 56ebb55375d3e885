// Package backoff computes how long to wait before trying again.
package backoff

import "time"

// Exponential is a delay that starts at Min and doubles after each attempt, up to Max.
type Exponential struct{ Min, Max time.Duration }

// Delay returns the wait after an attempt. The first attempt is number 0.
func (e Exponential) Delay(attempt int) time.Duration {
	if e.Min > e.Max>>attempt { // Shifting Max down cannot overflow, as shifting Min up could.
		return e.Max
	}
	return e.Min << attempt
}
