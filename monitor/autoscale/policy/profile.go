package policy

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	// The rate is the larger of two averages, so that it rises quickly and falls slowly. These are their memories, in seconds.
	fastMemory, slowMemory = 1.5, 10.0
	// These memories are in calls, and in starts.
	patternMemory, runMemory, startupMemory = 200, 32, 4
	// shortestPause is the gap between calls, in seconds, from which they are no longer one stream.
	shortestPause = 1
	pausesKept    = 128
	burstsKept    = 32
	// reorderedFrom allows for the time that a report takes, in seconds.
	reorderedFrom = 0.01
	// leastDispersion allows for the error in a rate, however even the calls.
	leastDispersion = 0.05
)

// LearnedProfile is what has been learned of a function, in constant memory. The zero value knows nothing.
// Its times are in seconds, and its moments in seconds since 1970.
type LearnedProfile struct {
	last             float64 // The latest arrival.
	active           float64 // The latest arrival, end of a call, or deploy.
	near, fast, slow float64 // Counts of arrivals, faded as of then.
	excess           mean    // How many more calls an arrival finds just before it than the rate explains.
	blurred          float64 // When arrivals were last heard of together, or out of order.
	run, runSquared  mean
	startup          mean

	pauses recent // Lengths.
	bursts recent // How many calls were running at once before a replica could have started, after each pause.
	burst  struct{ began, running, peak float64 }

	peak struct { // Of the replicas lately wanted, in this span and the one before.
		since         float64
		now, previous int
	}
}

// Arrive notes that n calls came at a time.
func (e *LearnedProfile) Arrive(at time.Time, n int) {
	now := seconds(at)
	if n > 1 || now < e.last-reorderedFrom { // Schedulers report out of step with each other.
		e.blurred = max(now, e.last)
	}
	now = max(now, e.last)
	gap := now - e.last
	if gap >= shortestPause {
		if e.last > 0 {
			e.pauses.add(gap, pausesKept)
			e.bursts.add(e.burst.peak, burstsKept)
		}
		e.burst.began, e.burst.running, e.burst.peak = now, 0, 0
	}
	// Their pattern is judged over the time for which they overlap before a replica could start.
	overlap := max(1e-6, min(e.run.value, e.startup.value, shortestPause))
	e.near *= math.Exp(-gap / overlap)
	e.fast *= math.Exp(-gap / fastMemory)
	e.slow *= math.Exp(-gap / slowMemory)
	if now-e.blurred < slowMemory { // It cannot be seen, so it is taken to be random.
		e.excess.add(0, 1, patternMemory)
	} else {
		e.excess.add((e.near-overlap*e.slow/slowMemory)/(1-overlap/slowMemory), 1, patternMemory)
	}
	e.last, e.active = now, max(e.active, now)
	e.near, e.fast, e.slow = e.near+float64(n), e.fast+float64(n), e.slow+float64(n)
	if now-e.burst.began <= e.startup.value {
		// Until a call has ended, only those that come within moments of each other are known to overlap.
		e.burst.running = e.burst.running*math.Exp(-gap/cmp.Or(e.run.value, shortestPause)) + float64(n)
		e.burst.peak = max(e.burst.peak, e.burst.running)
	}
}

// Complete notes that calls have ended.
func (e *LearnedProfile) Complete(at time.Time, c Calls) {
	if c.Count > 0 {
		e.MarkActive(at)
		run := max(1e-6, c.RunTime.Seconds()/float64(c.Count)) // Zero is for a time that is unknown.
		e.run.add(run, float64(c.Count), runMemory)
		e.runSquared.add(run*run, float64(c.Count), runMemory)
	}
}

// MarkActive notes something after which a call is likely, such as a deploy.
func (e *LearnedProfile) MarkActive(at time.Time) { e.active = max(e.active, seconds(at)) }

// Start notes how long a replica took to become ready.
func (e *LearnedProfile) Start(took time.Duration) { e.startup.add(took.Seconds(), 1, startupMemory) }

// NoteDecision notes a decision, so that later ones do not undo it in haste.
func (e *LearnedProfile) NoteDecision(d Decision, at time.Time) {
	now, p := seconds(at), &e.peak
	if now-p.since >= e.span() {
		p.since, p.now, p.previous = now, 0, e.peakOf(p.now, now)
	}
	p.now = max(p.now, d.forecast)
}

// span is how long a surplus replica stays at least. Bringing it back would take a start-up.
func (e *LearnedProfile) span() float64 { return max(shortestPause, e.startup.value/2) }

// peakOf returns a peak of the present span, unless that and the next are over.
func (e *LearnedProfile) peakOf(peak int, now float64) int {
	if now-e.peak.since >= 2*e.span() {
		return 0
	}
	return peak
}

// recentPeak is the most replicas that were forecast in the last one or two spans.
func (e *LearnedProfile) recentPeak(now float64) int {
	if now-e.peak.since < e.span() {
		return max(e.peak.now, e.peak.previous)
	}
	return e.peakOf(e.peak.now, now)
}

// rate is calls a second. It leaves out the latest call, since one alone promises no more.
func (e *LearnedProfile) rate(now float64) float64 {
	faded := func(count, memory float64) float64 {
		return max(0, count-1) * math.Exp(-max(0, now-e.last)/memory) / memory
	}
	if now-e.last > 10*slowMemory {
		return 0
	}
	return max(faded(e.fast, fastMemory), faded(e.slow, slowMemory))
}

// dispersion is the variance of a count of arrivals over its mean: 0 by the clock, 1 at random, more in clumps.
func (e *LearnedProfile) dispersion() float64 {
	return max(leastDispersion, 1+2*e.excess.value)
}

// unevenness is how little a call's age says of its end: 0 if all take as long, and 1 if their lengths are random.
func (e *LearnedProfile) unevenness() float64 {
	return min(1, max(0, e.runSquared.value/(e.run.value*e.run.value)-1))
}

// anchor is any reading of both the wall clock and the monotonic one.
var anchor = time.Now()

// seconds counts from 1970, so that it means the same to the next leader, and by the monotonic clock, so that it never jumps.
func seconds(t time.Time) float64 { return float64(anchor.Add(t.Sub(anchor)).UnixMicro()) / 1e6 }

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

// mean is a plain mean at first, and then one in which old values fade.
type mean struct{ value, weight float64 }

func (m *mean) add(value, weight, memory float64) {
	m.weight = min(m.weight, memory) + weight
	m.value += (value - m.value) * weight / m.weight
}

// recent is the latest values of a series.
type recent struct {
	inOrder, sorted []float32
	sum             float64
}

func (r *recent) add(value float64, kept int) {
	if len(r.inOrder) == kept {
		oldest, _ := slices.BinarySearch(r.sorted, r.inOrder[0])
		r.sum -= float64(r.inOrder[0])
		r.inOrder, r.sorted = slices.Delete(r.inOrder, 0, 1), slices.Delete(r.sorted, oldest, oldest+1)
	}
	r.sum += float64(float32(value))
	r.inOrder, r.sorted = append(r.inOrder, float32(value)), slices.Insert(r.sorted, r.below(value), float32(value))
}

// below counts the values that are less than a limit.
func (r *recent) below(limit float64) int {
	i, _ := slices.BinarySearch(r.sorted, float32(limit))
	return i
}

func (r *recent) mean() float64 { return r.sum / float64(max(1, len(r.sorted))) }
