package policy

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"
)

const (
	highLoad = 0.7  // Arrivals above this share of capacity add replicas.
	lowLoad  = 0.1  // Arrivals below this share of capacity remove replicas.
	slowdown = 1.25 // Calls that take this many times as long as before add replicas.

	hotThread   = 0.9 // A thread's utilization above this asks for spare replicas.
	spareThread = 0.5 // Utilization below this makes a replica a spare.
	hotSpares   = 2
)

// Threshold is the policy of fixed rules, which docs/scaling.md lists.
type Threshold struct{}

// Name implements [Policy].
func (Threshold) Name() string { return "threshold" }

// Decide implements [Policy].
func (Threshold) Decide(f Function, now time.Time) Decision {
	d := applyRules(f, now)
	if d.Needed = d.Replicas; d.Replicas > 0 {
		d.Review = now.Add(reviewInterval)
	}
	return d
}

// Explain implements [Policy].
func (Threshold) Explain(f Function, now time.Time) Explanation {
	d := applyRules(f, now)
	return Explanation{d.Replicas, cmp.Or(d.Reason, "no threshold has been crossed"), f.predictIdleTimeout()}
}

// applyRules applies the rules. If any rule wants more replicas, the
// one that wants most wins; otherwise the one that wants fewest does.
func applyRules(f Function, now time.Time) Decision {
	have := len(f.Replicas)
	proposals := []Decision{{Replicas: have}, replaceLost(f), serveQueue(f), followRate(f, now), relieveHotThread(f, now), dropIdle(f)}
	byReplicas := func(a, b Decision) int { return a.Replicas - b.Replicas }

	decision := slices.MaxFunc(proposals, byReplicas)
	if decision.Replicas == have && f.Queue.Calls == 0 {
		decision = slices.MinFunc(proposals, byReplicas)
	}
	switch {
	case decision.Replicas < f.Min && have < f.Min:
		return f.belowMin()
	case f.Max > 0 && have > f.Max:
		return f.aboveMax()
	}
	decision.Replicas = min(max(decision.Replicas, f.Min), cmp.Or(f.Max, math.MaxInt))
	if decision.Replicas == have {
		decision.Reason = ""
	}
	return decision
}

func propose(replicas int, reason string) Decision {
	return Decision{Replicas: replicas, Reason: reason}
}

func (f Function) unchanged() Decision { return Decision{Replicas: len(f.Replicas)} }

func replaceLost(f Function) Decision {
	return propose(len(f.Replicas)+f.Lost, f.LostReason)
}

// serveQueue adds the replicas that would clear the waiting calls within the target wait, and at least one.
// Calls that are slow, or of unknown length, get a slot each.
func serveQueue(f Function) Decision {
	q := f.Queue
	if !q.Waiting || q.Calls == 0 {
		return f.unchanged()
	}
	extra, run := ceil(q.weight()/float64(max(1, f.Slots))), f.expectedRun()
	if run > 0 {
		extra = min(extra, ceil(q.weight()*run.Seconds()/f.TargetWait.Seconds()))
	} else if q.Offered == 0 {
		extra = 1 // No replica has tried a call yet, and the calls may take microseconds.
	}
	return propose(max(len(f.Replicas), q.Offered+extra), q.describe(run))
}

// expectedRun returns the mean run time, or more if every replica's current call has already taken more.
func (f Function) expectedRun() time.Duration {
	mean := cmp.Or(f.Period.Completed.Mean(), f.History.Mean())
	if mean == 0 {
		return 0
	}
	return max(mean, f.youngestCall()/time.Duration(max(1, f.Slots)))
}

// measured reports whether a whole period has been counted with every replica at work.
func (f Function) measured(now time.Time) bool {
	return f.Period.Over(now) && len(f.Replicas) > 0 && f.count(func(r Replica) bool { return r.Starting }) == 0
}

// followRate compares a period's arrivals with what the replicas could have served in it.
func followRate(f Function, now time.Time) Decision {
	p := f.Period
	if !f.measured(now) || p.Arrivals == 0 || p.Completed.Mean() == 0 {
		return f.unchanged()
	}
	length, run, past := now.Sub(p.Start), p.Completed.Mean(), f.History.Mean()
	replicas, arrivals := len(f.Replicas), float64(p.Arrivals)
	capacity := float64(replicas) * float64(length) / float64(run)
	load := func(side string, share float64) string {
		return fmt.Sprintf("%s in %s is %s %.0f%% of the %.0f that %d can serve at %s a call",
			calls(p.Arrivals), Round(length), side, 100*share, capacity, replicas, Round(run))
	}

	switch {
	case arrivals > highLoad*capacity:
		return propose(replicas*ceil(arrivals/(highLoad*capacity))+1, load("over", highLoad))
	case arrivals < lowLoad*capacity:
		if p.Partial || f.hottest(now) > hotThread {
			return f.unchanged()
		}
		working := f.count(func(r Replica) bool { return r.CallAge > 0 })
		return propose(min(replicas, max(working, ceil(float64(replicas)*arrivals/capacity)+1)), load("under", lowLoad))
	case past > 0 && float64(run)/float64(past) > slowdown:
		ratio := float64(run) / float64(past)
		return propose(ceil(float64(replicas)*ratio)+1, fmt.Sprintf("a call takes %s, %.2f times the %s of before", Round(run), ratio, Round(past)))
	}
	return f.unchanged()
}

// relieveHotThread keeps two spare replicas beside one that is always busy. It
// stops once calls stop coming, or one long call would keep bringing them back.
func relieveHotThread(f Function, now time.Time) Decision {
	if !f.measured(now) || f.hottest(now) <= hotThread || now.Sub(f.LastArrival) >= f.idleTimeout() {
		return f.unchanged()
	}
	spares := f.count(func(r Replica) bool { return f.utilization(r, now) < spareThread })
	return propose(len(f.Replicas)+max(0, hotSpares-spares),
		fmt.Sprintf("a thread's utilization is %.2f, over %.1f, with %d spare", f.hottest(now), hotThread, spares))
}

func (f Function) utilization(r Replica, now time.Time) float64 {
	return min(1, float64(r.Busy)/float64(now.Sub(f.Period.Start)))
}

func (f Function) hottest(now time.Time) (utilization float64) {
	for _, r := range f.Replicas {
		utilization = max(utilization, f.utilization(r, now))
	}
	return utilization
}

func dropIdle(f Function) Decision {
	expired := f.expired()
	if expired == 0 {
		return f.unchanged()
	}
	return propose(len(f.Replicas)-expired, fmt.Sprintf("idle for its idle_timeout of %s", f.idleTimeout()))
}

// ceil forgives the error of floating point, so that an exact multiple does not cost a replica.
func ceil(x float64) int { return max(1, int(math.Ceil(x-1e-9))) }
