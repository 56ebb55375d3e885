package policy

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// Explanation is a decision in plain words.
type Explanation struct {
	Replicas int
	// Why says what they are for, and Next what happens if no more calls come.
	Why, Next string
}

// Explain implements [Policy].
func (a Adaptive) Explain(f Function, now time.Time) Explanation {
	o := a.look(f, now)
	d, why := o.decide(now)
	return Explanation{d.Replicas, why(o), a.foretell(f, d, now)}
}

// foretell plays the policy forward with no calls, to its last replica's going and any return.
func (a Adaptive) foretell(f Function, d Decision, now time.Time) string {
	if f.IdleTimeout != nil {
		return f.foretellIdleTimeout()
	}
	if f.Queue.Calls > 0 || f.Running > 0 {
		return "replicas follow the load, and go once they stop paying for themselves"
	}
	var changes []string
	for at, had := now, d.Replicas; !d.Review.IsZero() && len(changes) < 2; had = d.Replicas {
		at, f.Replicas, f.Lost = d.Review, make([]Replica, had), 0
		switch d = a.Decide(f, at); {
		case had > f.Min && d.Replicas == f.Min:
			changes = append(changes, fmt.Sprintf("it falls to %s in %s", english.Plural(f.Min, "replica", ""), about(at.Sub(now).Seconds())))
		case had == f.Min && d.Replicas > had:
			changes = append(changes, fmt.Sprintf("a replica is started in %s, for the call that is expected then", about(at.Sub(now).Seconds())))
		}
	}
	if changes == nil {
		return "nothing changes until a call comes"
	}
	return "with no more calls, " + strings.Join(changes, ", and ")
}

func (f Function) foretellIdleTimeout() string {
	if f.Queue.Calls > 0 || f.Running > 0 {
		return fmt.Sprintf("replicas follow the load, and go once idle for %s", f.idleTimeout())
	}
	if len(f.Replicas) <= f.Min {
		return "nothing changes until a call comes"
	}
	longest := slices.MaxFunc(f.Replicas, func(a, b Replica) int { return int(a.Idle - b.Idle) }).Idle
	return fmt.Sprintf("with no more calls, a replica goes in %s, at its idle_timeout", about((f.idleTimeout() - longest).Seconds()))
}

// Measured says what has been learned, a fact at a time.
func (e *LearnedProfile) Measured(at time.Time) (facts []string) {
	switch now := seconds(at); {
	case e.last == 0:
		facts = append(facts, "no call yet")
	case now-e.last < 2*fastMemory && e.rate(now) > 0.5:
		facts = append(facts, e.describeRate(now))
	default:
		facts = append(facts, fmt.Sprintf("the last call was %s ago", about(now-e.last)))
	}
	if pauses := e.pauses.sorted; len(pauses) >= 3 {
		quartile := func(i int) string { return about(float64(pauses[i*len(pauses)/4])) }
		facts = append(facts, "pauses usually last "+strings.Join(slices.Compact([]string{quartile(1), quartile(3)}), " to "))
	}
	if e.run.weight > 0 {
		facts = append(facts, "a call takes "+about(e.run.value))
	}
	if e.startup.weight > 0 {
		facts = append(facts, "a replica starts in "+about(e.startup.value))
	}
	return facts
}

func (e *LearnedProfile) describeRate(now float64) string {
	pattern := ""
	if dispersion := e.dispersion(); dispersion < 0.5 {
		pattern = ", evenly spaced"
	} else if dispersion > 3 {
		pattern = ", in bursts"
	}
	rate := e.rate(now)
	return fmt.Sprintf("%s calls a second%s", humanize.CommafWithDigits(rate, max(0, 1-int(math.Log10(rate)))), pattern)
}

func (o *estimates) whyBusy() string { return calls(int(o.busy)) + " running" }

func (o *estimates) whyQueue() string { return o.Queue.describe(duration(o.run)) }

func (o *estimates) whyHeadroom() string {
	if since := o.now - o.Learned.last; since > 2*fastMemory || o.rate < 0.5 {
		return fmt.Sprintf("the last of a run of calls was %s ago, and more may follow", about(since))
	}
	return fmt.Sprintf("%s, at %s a call, keep %.1f busy; the rest is headroom",
		o.Learned.describeRate(o.now), about(o.run), o.rate*o.run/o.slots)
}

func (o *estimates) whyWarm() string {
	if o.Learned.last == 0 {
		return "it was just deployed"
	}
	why := fmt.Sprintf("%s after the last call came, another is likely enough to be worth room", about(o.now-o.Learned.last))
	if o.busy > 0 {
		why += ", besides " + o.whyBusy()
	}
	return why
}

func (o *estimates) whyPeak() string {
	return fmt.Sprintf("the load of the last %s called for as many", about(2*o.Learned.span()))
}

func (o *estimates) whyIdleTimeout() string {
	if o.expired() > 0 {
		return dropIdle(o.Function).Reason
	}
	return fmt.Sprintf("none has been idle for its idle_timeout of %s", o.idleTimeout())
}

func (o *estimates) whyFewer() string {
	switch {
	case o.IdleTimeout != nil && o.expired() > 0:
		return dropIdle(o.Function).Reason
	case o.Learned.last == 0:
		return "it has had no call"
	}
	return fmt.Sprintf("%s after the last call, another is too unlikely to pay for a replica", about(o.now-o.Learned.last))
}

// about gives a time in seconds to two or three digits.
func about(seconds float64) string { return Round(duration(min(max(0, seconds), 1e9))).String() }

func calls(n int) string { return english.Plural(n, "call", "") }
