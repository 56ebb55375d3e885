package policy

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"
)

const ms = time.Millisecond

var now = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func replicas(n int, r Replica) []Replica { return slices.Repeat([]Replica{r}, n) }

func completed(n int, each time.Duration) Calls { return Calls{n, time.Duration(n) * each} }

// function returns a snapshot with the default options and a period that has just begun.
func function(rs ...Replica) Function {
	return Function{TargetWait: 100 * ms, Replicas: rs, LastArrival: now, Period: Period{Start: now}}
}

// afterPeriod returns a snapshot of r replicas at the end of a period in which c calls came and ran for run each.
func afterPeriod(r int, run time.Duration, c int) Function {
	f := function(replicas(r, Replica{})...)
	f.Period = Period{Start: now.Add(-periodLength), Arrivals: c, Completed: completed(c, run)}
	return f
}

func with(f Function, change func(*Function)) Function {
	change(&f)
	return f
}

func TestRateRules(t *testing.T) {
	history := func(calls Calls) func(*Function) { return func(f *Function) { f.History = calls } }
	for _, row := range []struct {
		name   string
		f      Function
		want   int
		reason string
	}{
		{"adds 5 at 120 of 80", afterPeriod(2, 125*ms, 120), 7, "120 calls in 5s is over 70% of the 80 that 2 can serve at 125ms a call"},
		{"adds 3 at 57 of 80", afterPeriod(2, 125*ms, 57), 5, "57 calls in 5s is over 70% of the 80 that 2 can serve at 125ms a call"},
		{"does nothing at 55 of 80", afterPeriod(2, 125*ms, 55), 2, ""},
		{"does nothing at exactly 70%", afterPeriod(2, 125*ms, 56), 2, ""},
		{"shrinks 40 to 4", afterPeriod(40, 250*ms, 50), 4, "50 calls in 5s is under 10% of the 800 that 40 can serve at 250ms a call"},
		{"keeps 2 at 1 of 40", afterPeriod(2, 250*ms, 1), 2, ""},
		{"shrinking never adds", afterPeriod(1, 250*ms, 1), 1, ""},
		{"adds 5 when calls take twice as long", with(afterPeriod(4, 250*ms, 40), history(completed(120, 125*ms))), 9, "a call takes 250ms, 2.00 times the 125ms of before"},
		{"does nothing at exactly 1.25 times", with(afterPeriod(4, 312500*time.Microsecond, 32), history(completed(8, 250*ms))), 4, ""},

		{"stops at max_replicas", with(afterPeriod(2, 125*ms, 120), func(f *Function) { f.Max = 3 }), 3, "120 calls in 5s is over 70% of the 80 that 2 can serve at 125ms a call"},
		{"waits for the period to end", with(afterPeriod(2, 125*ms, 120), func(f *Function) { f.Period.Start = now.Add(-time.Second) }), 2, ""},
		{"waits for a starting replica", with(afterPeriod(2, 125*ms, 120), func(f *Function) { f.Replicas[1].Starting = true }), 2, ""},
		{"does not shrink on missing counts", with(afterPeriod(40, 250*ms, 50), func(f *Function) { f.Period.Partial = true }), 40, ""},
		{"does not shrink below the calls running", with(afterPeriod(40, 250*ms, 50), func(f *Function) { copy(f.Replicas, replicas(39, Replica{CallAge: ms})) }), 39,
			"50 calls in 5s is under 10% of the 800 that 40 can serve at 250ms a call"},
		{"survives traffic with no replica", afterPeriod(0, 125*ms, 120), 0, ""},
	} {
		t.Run(row.name, func(t *testing.T) { assert.Equal(t, propose(row.want, row.reason), applyRules(row.f, now)) })
	}
}

func TestOtherRules(t *testing.T) {
	waiting := func(calls, offered int, run time.Duration) func(*Function) {
		return func(f *Function) {
			f.Queue = Queue{Calls: calls, Waiting: true, Offered: offered}
			if run > 0 {
				f.History = completed(10, run)
			}
		}
	}
	// Its call has not ended, so the rate rules have nothing to go on.
	hot := func(others ...Replica) Function {
		f := function(append(others, Replica{Busy: 4750 * ms, CallAge: 4750 * ms})...)
		f.Period.Start = now.Add(-periodLength)
		return f
	}
	busy, starting, expired := Replica{CallAge: ms}, Replica{Starting: true}, Replica{Idle: time.Minute}
	for _, row := range []struct {
		name   string
		f      Function
		want   int
		reason string
	}{
		{"wakes from zero with one replica", with(function(), waiting(50, 0, 0)), 1, "50 calls waiting, with no replica ready"},
		{"wakes with several if calls are known to be slow", with(function(), waiting(3, 0, time.Second)), 3, "3 calls waiting, with no replica ready, at about 1s a call"},
		{"grows with no completions", with(function(busy), waiting(3, 1, 0)), 4, "3 calls waiting, with 1 of its replicas busy"},
		{"counts pins in flight", with(function(busy, starting, starting, starting), waiting(3, 1, 0)), 4, ""},
		{"does not serve a stale report twice", with(function(busy, busy, busy, busy), waiting(3, 1, 0)), 4, ""},
		{"sizes a rise by the work that waits", with(function(busy), waiting(250, 1, ms)), 4, "250 calls waiting, with 1 of its replicas busy, at about 1ms a call"},
		{"trusts a long running call over a short past", with(function(Replica{CallAge: time.Second}), waiting(3, 1, ms)), 4, "3 calls waiting, with 1 of its replicas busy, at about 1s a call"},
		{"ignores a passing queue", with(function(busy), func(f *Function) { f.Queue = Queue{Calls: 9, Offered: 1} }), 1, ""},

		{"adds two beside a hot thread", hot(), 3, "a thread's utilization is 0.95, over 0.9, with 0 spare"},
		{"adds one if there is a spare", hot(Replica{}), 3, "a thread's utilization is 0.95, over 0.9, with 1 spare"},
		{"adds none if there are two", hot(Replica{}, Replica{}), 3, ""},
		{"adds none at exactly 0.9", with(hot(), func(f *Function) { f.Replicas[0].Busy = 4500 * ms }), 1, ""},
		{"adds none once calls have stopped coming", with(hot(), func(f *Function) { f.LastArrival = now.Add(-time.Minute) }), 1, ""},

		{"drops the idle and keeps the busy", function(expired, busy, expired, Replica{Idle: 59 * time.Second}), 2, "idle for its idle_timeout of 1m0s"},
		{"goes to zero with no traffic", function(expired), 0, "idle for its idle_timeout of 1m0s"},
		{"stops at min_replicas", with(function(expired, expired, expired), func(f *Function) { f.Min = 2 }), 2, "idle for its idle_timeout of 1m0s"},
		{"keeps an idle replica that a call is on its way to", with(function(expired), func(f *Function) { f.Queue.Calls = 1 }), 1, ""},
		{"rises to min_replicas", with(function(), func(f *Function) { f.Min = 2 }), 2, "min_replicas is 2 and it has 0"},
		{"falls to max_replicas", with(function(busy, busy), func(f *Function) { f.Max = 1 }), 1, "max_replicas is 1 and it has 2"},
		{"replaces what was lost", with(function(busy), func(f *Function) { f.Lost, f.LostReason = 2, "gone" }), 3, "gone"},
	} {
		t.Run(row.name, func(t *testing.T) { assert.Equal(t, propose(row.want, row.reason), applyRules(row.f, now)) })
	}
}

func TestEveryDecisionIsInBoundsAndEveryChangeHasAReason(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		count := func(limit int) int { return rapid.IntRange(0, limit).Draw(t, "count") }
		duration := func() time.Duration { return time.Duration(count(100_000)) * ms }
		f := afterPeriod(count(20), duration(), count(10_000))
		for i := range f.Replicas {
			f.Replicas[i] = Replica{Starting: count(9) == 0, Idle: duration(), Busy: duration()}
		}
		f.Min, f.Lost, f.LostReason, f.History = count(5), count(2), "lost", completed(count(9), duration())
		f.Max = count(1) * (f.Min + count(10))
		f.Queue = Queue{Calls: count(100), Waiting: count(1) == 0, Offered: count(20)}

		d := applyRules(f, now)
		assert.GreaterOrEqual(t, d.Replicas, f.Min)
		assert.True(t, f.Max == 0 || d.Replicas <= f.Max)
		assert.Equal(t, d.Replicas != len(f.Replicas), d.Reason != "")
	})
}
