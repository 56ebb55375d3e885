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
	// Why says what the replicas are for, and Next says what happens if no more calls come.
	Why, Next string
}

// Explain implements [Policy].
func (a Adaptive) Explain(f Function, now time.Time) Explanation {
	e := a.estimate(f, now)
	d, why := e.decide(now)
	return Explanation{d.Replicas, why(e), a.predict(f, d, now)}
}

// predict runs the policy forward with no calls, and says when the last replica would go and when one would come back.
func (a Adaptive) predict(f Function, d Decision, now time.Time) string {
	if f.IdleTimeout != nil {
		return f.predictIdleTimeout()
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

func (f Function) predictIdleTimeout() string {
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
func (p *LearnedProfile) Measured(at time.Time) (facts []string) {
	switch now := seconds(at); {
	case p.last == 0:
		facts = append(facts, "no call yet")
	case now-p.last < 2*fastMemory && p.rate(now) > 0.5:
		facts = append(facts, p.describeRate(now))
	default:
		facts = append(facts, fmt.Sprintf("the last call was %s ago", about(now-p.last)))
	}
	if pauses := p.pauses.sorted; len(pauses) >= 3 {
		quartile := func(i int) string { return about(float64(pauses[i*len(pauses)/4])) }
		facts = append(facts, "pauses usually last "+strings.Join(slices.Compact([]string{quartile(1), quartile(3)}), " to "))
	}
	if p.run.weight > 0 {
		facts = append(facts, "a call takes "+about(p.run.value))
	}
	if p.startup.weight > 0 {
		facts = append(facts, "a replica starts in "+about(p.startup.value))
	}
	return facts
}

func (p *LearnedProfile) describeRate(now float64) string {
	pattern := ""
	if dispersion := p.dispersion(); dispersion < 0.5 {
		pattern = ", evenly spaced"
	} else if dispersion > 3 {
		pattern = ", in bursts"
	}
	rate := p.rate(now)
	return fmt.Sprintf("%s calls a second%s", humanize.CommafWithDigits(rate, max(0, 1-int(math.Log10(rate)))), pattern)
}

func (e *estimates) whyBusy() string { return calls(int(e.busy)) + " running" }

func (e *estimates) whyQueue() string { return e.f.Queue.describe(duration(e.run)) }

func (e *estimates) whyHeadroom() string {
	if since := e.now - e.learned.last; since > 2*fastMemory || e.rate < 0.5 {
		return fmt.Sprintf("the last of a run of calls was %s ago, and more may follow", about(since))
	}
	return fmt.Sprintf("%s, at %s a call, keep %.1f busy; the rest is headroom",
		e.learned.describeRate(e.now), about(e.run), e.rate*e.run/e.slots)
}

func (e *estimates) whyWarm() string {
	if e.learned.last == 0 {
		return "it was just deployed"
	}
	why := fmt.Sprintf("%s after the last call came, another is likely enough to be worth room", about(e.now-e.learned.last))
	if e.busy > 0 {
		why += ", besides " + e.whyBusy()
	}
	return why
}

func (e *estimates) whyPeak() string {
	return fmt.Sprintf("the load of the last %s called for as many", about(2*e.learned.span()))
}

func (e *estimates) whyIdleTimeout() string {
	if e.f.expired() > 0 {
		return dropIdle(e.f).Reason
	}
	return fmt.Sprintf("none has been idle for its idle_timeout of %s", e.f.idleTimeout())
}

func (e *estimates) whyFewer() string {
	switch {
	case e.f.IdleTimeout != nil && e.f.expired() > 0:
		return dropIdle(e.f).Reason
	case e.learned.last == 0:
		return "it has had no call"
	}
	return fmt.Sprintf("%s after the last call, another is too unlikely to pay for a replica", about(e.now-e.learned.last))
}

// about formats a number of seconds to two or three digits.
func about(seconds float64) string { return Round(duration(min(max(0, seconds), 1e9))).String() }

func calls(n int) string { return english.Plural(n, "call", "") }
