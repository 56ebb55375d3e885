// Package policy holds the two rules for how many replicas a function's load calls for: [Adaptive] and [Threshold].
// A policy is a pure function of a snapshot and a time. Package autoscale builds the snapshot, and makes the final decision.
package policy

import (
	"fmt"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// reviewInterval is how often a decision is made again while it may change.
const reviewInterval = 500 * time.Millisecond

// Policy decides for one function at a time.
type Policy interface {
	Name() string
	Decide(f Function, now time.Time) Decision
	Explain(f Function, now time.Time) Explanation
}

// Names lists the policies that [Named] knows, the default first.
var Names = []string{Adaptive{}.Name(), Threshold{}.Name()}

// Named returns a policy, or nil for an unknown name. Only [Adaptive] uses the price.
func Named(name string, price float64) Policy {
	return map[string]Policy{Names[0]: Adaptive{price}, Names[1]: Threshold{}}[name]
}

// Function is a snapshot of one function.
type Function struct {
	Min         int
	Max         int            // Zero is no limit.
	IdleTimeout *time.Duration // Nil leaves it to the policy.
	TargetWait  time.Duration
	// Slots is how many calls a replica runs at once; zero is one.
	Slots int

	// Replicas are those that are ready or starting: a pin in flight is capacity.
	Replicas []Replica
	// Lost counts replicas that went without being unpinned, and that no pin has replaced.
	Lost       int
	LostReason string // Why the latest of them went.

	Queue Queue
	// Running is how many calls have been handed to replicas and not answered.
	Running int
	Learned *LearnedProfile

	LastArrival time.Time
	// Period and History count a call's share of a replica as its run time.
	Period Period
	// History sums the calls of recent periods before this one.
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
	// Stored is how many of the calls are jobs that wait in storage.
	Stored int
	// Waiting is true if the oldest call has waited for some milliseconds, or there is no replica.
	Waiting bool
	// Offered is how many replicas the calls had been offered to when they were counted.
	Offered int
}

// maxStoredJobs is how many stored jobs one decision provides for. A backlog has no bound, and a million jobs
// do not show that a million replicas would be kept busy. While the backlog lasts, each decision can add more.
const maxStoredJobs = 256

// weight returns how many of the calls to provide for now.
func (q Queue) weight() float64 { return float64(q.Calls - max(0, q.Stored-maxStoredJobs)) }

// Decision is how many replicas there should be and, if that is a change, why.
type Decision struct {
	Replicas int
	Reason   string
	// Needed is how many of the replicas are for the present calls. The rest are for calls that may come.
	Needed int
	// Worth is what an idle replica is expected to save, divided by what it costs.
	Worth float64
	// Review is when to decide again, if no call or replica comes or goes first. Zero is never.
	Review time.Time

	forecast int // How many of the replicas are for the present load, headroom included.
}

func (f Function) count(match func(Replica) bool) (n int) {
	for _, r := range f.Replicas {
		if match(r) {
			n++
		}
	}
	return n
}

func (f Function) idleTimeout() time.Duration {
	if f.IdleTimeout == nil {
		return pb.DefaultIdleTimeout
	}
	return *f.IdleTimeout
}

// expired counts the replicas that are past the idle timeout.
func (f Function) expired() int {
	return f.count(func(r Replica) bool { return r.Idle > 0 && r.Idle >= f.idleTimeout() })
}

func (f Function) belowMin() Decision {
	return propose(f.Min, fmt.Sprintf("min_replicas is %d and it has %d", f.Min, len(f.Replicas)))
}

func (f Function) aboveMax() Decision {
	return propose(f.Max, fmt.Sprintf("max_replicas is %d and it has %d", f.Max, len(f.Replicas)))
}

// describe puts the queue into words, with the run time of a call if that is known.
func (q Queue) describe(run time.Duration) string {
	text := fmt.Sprintf("%s waiting, with %d of its replicas busy", calls(q.Calls), q.Offered)
	if q.Offered == 0 {
		text = calls(q.Calls) + " waiting, with no replica ready"
	}
	if run > 0 {
		text += fmt.Sprintf(", at about %s a call", Round(run))
	}
	return text
}

// Round drops the digits of a duration that a reason does not need.
func Round(d time.Duration) time.Duration {
	unit := time.Nanosecond
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}
