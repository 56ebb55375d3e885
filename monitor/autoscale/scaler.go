// Package autoscale decides how many replicas a version of a function should have. A [Scaler] makes the whole decision:
// it asks a [policy.Policy], and then allows for failed starts and for replicas that are still being recycled.
//
// The package does no I/O and reads no clock, so the monitor and the simulator run the same code.
// Where the replicas go, and whether there is room for them, is for package placement.
package autoscale

import (
	"cmp"
	"fmt"
	"math"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
)

const (
	// untimedGroups is how many groups the arrivals that a report gives no times for are spread over.
	untimedGroups = 8
	// spareRetry is how long a version waits before it asks again for a replica that no call needs, and that found no room.
	spareRetry = 500 * time.Millisecond
)

// Snapshot is the state of a version's replicas and calls at one moment.
type Snapshot struct {
	// Replicas are those that are ready or starting. A pin in flight counts as a replica.
	Replicas []policy.Replica
	// Recycling is how many other replicas are being recycled, and count against max_replicas until they have gone.
	Recycling int
	Queue     policy.Queue
	// Running is how many calls have been handed to replicas and not answered.
	Running int
	// ReportOverdue is true if some member has missed a report, so that the load may be higher than it looks.
	ReportOverdue bool
}

// Scaler decides for one version. It belongs to one goroutine.
type Scaler struct {
	Starts       Starts
	Replacements Replacements

	policy      policy.Policy
	options     *pb.Options
	learned     *policy.LearnedProfile
	meter       meter
	lastArrival time.Time
	latest      policy.Decision // The policy's own, before any allowance.
}

// NewScaler returns the scaler of a version. All the versions of a function share what has been learned of it.
func NewScaler(p policy.Policy, spec *pb.Function, learned *policy.LearnedProfile) *Scaler {
	return &Scaler{Starts: Starts{spec: spec}, policy: p, options: spec.Options, learned: learned}
}

// PolicyName returns the name of the scaler's policy.
func (s *Scaler) PolicyName() string { return s.policy.Name() }

// Decide returns how many replicas there should be.
// If newPeriod is true, the caller must count each replica's [policy.Replica.Busy] from zero again.
func (s *Scaler) Decide(in Snapshot, now time.Time) (d policy.Decision, newPeriod bool) {
	have, limit := len(in.Replicas), int(s.options.GetMaxReplicas())
	s.Replacements.expire(have, s.options, now)
	if newPeriod = s.meter.stale(have); newPeriod {
		s.meter.restart(have, now)
		for i := range in.Replicas {
			in.Replicas[i].Busy = 0
		}
	}
	d = s.policy.Decide(s.describe(in, now), now)
	if s.meter.period.Over(now) {
		s.meter.restart(have, now)
		newPeriod = true
	}
	s.learned.NoteDecision(d, now)
	s.latest = d
	if d.Replicas <= have {
		s.Replacements.count = 0
	}

	if s.Starts.Err() != nil { // One replica at a time finds out whether the version loads again.
		d = policy.Decision{Replicas: max(1, have), Needed: 1, Reason: "trying again after a failed load"}
	}
	if callersWait := have == 0 && in.Queue.Calls > 0; !s.Starts.allowed(now, s.lastArrival, callersWait) {
		d.Replicas = min(d.Replicas, have)
	}
	if limit > 0 {
		d.Replicas = min(d.Replicas, max(have, limit-in.Recycling))
	}
	return d, newPeriod
}

// ForRollout returns how many replicas a new version needs in order to take over: as many as the old version has at work.
// It has some already, and wants no more once it has loaded.
func ForRollout(spec *pb.Function, have, oldAtWork int, loaded bool) policy.Decision {
	want := have
	if !loaded {
		want = max(1, have, min(oldAtWork, cmp.Or(int(spec.Options.GetMaxReplicas()), math.MaxInt)))
	}
	return policy.Decision{Replicas: want, Needed: want, Reason: fmt.Sprintf("deploying version %d", spec.Version)}
}

// Successors returns how many replicas should run with the version's new secrets, in order to take over from some that have the old ones.
func (s *Scaler) Successors(have, outdated int, now time.Time) int {
	switch {
	case !s.Starts.allowed(now, s.lastArrival, false):
		return have
	case s.Starts.Err() != nil: // One replica at a time finds out whether the version loads again.
		return max(have, 1)
	}
	return max(have, outdated)
}

// IdleUntil reports whether a version with no replica and no calls can do without decisions for a while.
// If so, it returns when the next decision is due. The zero time means that only a call can change the answer.
// noRoom is true if there was no room for the replicas that the latest decision wanted.
func (s *Scaler) IdleUntil(noRoom bool, now time.Time) (due time.Time, idle bool) {
	switch {
	case s.Starts.Err() != nil || s.Replacements.count > 0:
		return now, false
	case s.latest.Replicas == 0:
		return s.latest.Review, true
	}
	return now.Add(spareRetry), noRoom && s.latest.Needed == 0
}

// Explain puts the policy's decision into words. It also returns how many replicas the policy would want with no max_replicas.
func (s *Scaler) Explain(in Snapshot, now time.Time) (e policy.Explanation, unlimited int) {
	f := s.describe(in, now)
	e = s.policy.Explain(f, now)
	f.Max = 0
	return e, s.policy.Decide(f, now).Replicas
}

// describe returns all that a policy needs to know.
func (s *Scaler) describe(in Snapshot, now time.Time) policy.Function {
	f := policy.Function{
		Min:         int(s.options.GetMinReplicas()),
		Max:         int(s.options.GetMaxReplicas()),
		TargetWait:  s.options.TargetWaitOrDefault(),
		Slots:       s.options.Slots(),
		Replicas:    in.Replicas,
		Lost:        s.Replacements.count,
		LostReason:  s.Replacements.reason,
		Queue:       in.Queue,
		Running:     in.Running,
		Learned:     s.learned,
		LastArrival: s.lastArrival,
		Period:      s.meter.period,
		History:     s.meter.historySum,
	}
	if timeout := s.options.GetIdleTimeout(); timeout != nil {
		f.IdleTimeout = new(timeout.AsDuration())
	}
	f.Period.Partial = in.ReportOverdue && f.Period.Over(now)
	return f
}

// NoteArrivals takes the calls in a scheduler's report. The report gives the ages of some, oldest first and always
// including the latest. The others came just before the latest.
func (s *Scaler) NoteArrivals(count int, ageMicros []int64, now time.Time) {
	s.meter.period.Arrivals += count
	s.lastArrival = now
	var before time.Time
	for i, age := range ageMicros {
		at := now.Add(-time.Duration(age) * time.Microsecond)
		if untimed := count - len(ageMicros); i > 0 && i == len(ageMicros)-1 && untimed > 0 {
			groups := min(untimed, untimedGroups)
			for group := range groups {
				s.learned.Arrive(before.Add(at.Sub(before)*time.Duration(group+1)/time.Duration(groups+1)), (untimed+group)/groups)
			}
		}
		s.learned.Arrive(at, 1)
		before = at
	}
}

// NoteWaiting notes that jobs or calls wait for the version. If it has failed to load, that brings another try, as a new call would.
func (s *Scaler) NoteWaiting(now time.Time) {
	if s.Starts.Err() != nil {
		s.lastArrival = now
	}
}

// NoteCompleted takes calls that have ended. The run time of each is its share of a replica's time.
func (s *Scaler) NoteCompleted(calls policy.Calls, now time.Time) {
	s.meter.period.Completed = s.meter.period.Completed.Plus(calls)
	calls.RunTime *= time.Duration(s.options.Slots())
	s.learned.Complete(now, calls)
}

// NoteStartup takes the time that a replica took to become ready.
func (s *Scaler) NoteStartup(took time.Duration) { s.learned.Start(took) }

// RestartPeriod starts a new period at the next decision. It is for when the set of members that report counts has changed.
func (s *Scaler) RestartPeriod() { s.meter.replicas = -1 }
