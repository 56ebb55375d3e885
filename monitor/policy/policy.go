// Package policy decides how many replicas a function should have. A policy is
// a pure function of a snapshot and a time. Where the replicas go, and whether
// there is room, is for package placement.
package policy

import "time"

// Function is a snapshot of one function.
type Function struct {
	Min         int
	Max         int // Zero is no limit.
	IdleTimeout time.Duration
	TargetWait  time.Duration
	// Slots is how many calls a replica runs at once; zero is one. Run times are a call's share of a replica.
	Slots int

	// Replicas are those that are ready or starting: a pin in flight is capacity.
	Replicas []Replica
	// Lost counts replicas that went without being unpinned, and that no pin has replaced.
	Lost       int
	LostReason string

	Queue       Queue
	LastArrival time.Time
	Period      Period
	// History is the calls of recent periods before this one.
	History Calls
}

// Replica is a snapshot of one replica.
type Replica struct {
	Starting bool
	// Idle is how long it has had no call, and CallAge how long its current one has run.
	Idle, CallAge time.Duration
	// Busy is how much of the period it has spent in calls.
	Busy time.Duration
}

// Queue is a function's backlog, over all schedulers.
type Queue struct {
	Calls int
	// Waiting is false for a backlog that is only passing.
	Waiting bool
	// Offered is how many replicas the calls had been offered to when they were counted.
	Offered int
}

// Decision is how many replicas there should be and, if that is a change, why.
type Decision struct {
	Replicas int
	Reason   string
}

// Round drops the digits of a duration that a reason does not need.
func Round(d time.Duration) time.Duration {
	unit := time.Nanosecond
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}
