package policy

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	// The rate is the larger of two averages, so that it rises quickly and falls slowly. These are their time constants, in seconds.
	fastMemory, slowMemory = 1.5, 10.0
	patternMemory          = 200 // How many calls the mean pattern of arrivals remembers.
	runMemory              = 32  // How many calls the mean run time remembers.
	startupMemory          = 4   // How many starts the mean start-up time remembers.
	// minPause is the shortest gap between calls, in seconds, that counts as a pause.
	minPause  = 1
	maxPauses = 128
	maxBursts = 32
	// reorderTolerance is how many seconds an arrival may precede the latest and still count as in order. It allows for a report's delay.
	reorderTolerance = 0.01
	// minDispersion allows for the error in a measured rate, however evenly the calls come.
	minDispersion = 0.05
)

// LearnedProfile is what has been learned of a function, in constant memory. The zero value knows nothing.
// Its times are in seconds, and its moments in seconds since 1970.
type LearnedProfile struct {
	last             float64 // The latest arrival.
	active           float64 // The latest arrival, end of a call, or deploy.
	near, fast, slow float64 // Counts of arrivals that decay at three speeds, as of the latest arrival.
	excess           mean    // How many more calls an arrival finds just before it than the rate explains.
	untimedAt        float64 // When arrivals were last reported without their own times, or out of order.
	run, runSquared  mean
	startup          mean

	pauses recent // The lengths of the latest pauses.
	bursts recent // After each pause, the most calls that ran at once before a replica could have started.
	burst  struct{ began, running, peak float64 }

	peak struct { // The most replicas that were wanted in this span of time, and in the one before.
		since         float64
		now, previous int
	}
}

// Arrive notes that n calls came at a time.
func (p *LearnedProfile) Arrive(at time.Time, n int) {
	now := seconds(at)
	if n > 1 || now < p.last-reorderTolerance { // Schedulers report out of step with each other.
		p.untimedAt = max(now, p.last)
	}
	now = max(now, p.last)
	gap := now - p.last
	if gap >= minPause {
		if p.last > 0 {
			p.pauses.add(gap, maxPauses)
			p.bursts.add(p.burst.peak, maxBursts)
		}
		p.burst.began, p.burst.running, p.burst.peak = now, 0, 0
	}
	// The pattern of arrivals is judged over the time for which calls overlap before a replica could start.
	overlap := max(1e-6, min(p.run.value, p.startup.value, minPause))
	p.near *= math.Exp(-gap / overlap)
	p.fast *= math.Exp(-gap / fastMemory)
	p.slow *= math.Exp(-gap / slowMemory)
	if now-p.untimedAt < slowMemory { // The pattern cannot be seen, so it is taken to be random.
		p.excess.add(0, 1, patternMemory)
	} else {
		p.excess.add((p.near-overlap*p.slow/slowMemory)/(1-overlap/slowMemory), 1, patternMemory)
	}
	p.last, p.active = now, max(p.active, now)
	p.near, p.fast, p.slow = p.near+float64(n), p.fast+float64(n), p.slow+float64(n)
	if now-p.burst.began <= p.startup.value {
		// Until a call has ended, only those that come within moments of each other are known to overlap.
		p.burst.running = p.burst.running*math.Exp(-gap/cmp.Or(p.run.value, minPause)) + float64(n)
		p.burst.peak = max(p.burst.peak, p.burst.running)
	}
}

// Complete notes that calls have ended.
func (p *LearnedProfile) Complete(at time.Time, c Calls) {
	if c.Count > 0 {
		p.MarkActive(at)
		run := max(1e-6, c.RunTime.Seconds()/float64(c.Count)) // A run time of zero would mean unknown.
		p.run.add(run, float64(c.Count), runMemory)
		p.runSquared.add(run*run, float64(c.Count), runMemory)
	}
}

// MarkActive notes something after which a call is likely, such as a deploy.
func (p *LearnedProfile) MarkActive(at time.Time) { p.active = max(p.active, seconds(at)) }

// Start notes how long a replica took to become ready.
func (p *LearnedProfile) Start(took time.Duration) { p.startup.add(took.Seconds(), 1, startupMemory) }

// NoteDecision remembers a decision, so that the next ones do not undo it in haste.
func (p *LearnedProfile) NoteDecision(d Decision, at time.Time) {
	now, peak := seconds(at), &p.peak
	if now-peak.since >= p.span() {
		peak.since, peak.now, peak.previous = now, 0, p.peakOf(peak.now, now)
	}
	peak.now = max(peak.now, d.forecast)
}

// span returns the least time for which a surplus replica stays, because bringing it back would take a start-up.
func (p *LearnedProfile) span() float64 { return max(minPause, p.startup.value/2) }

// peakOf returns the given peak of the present span, or zero if that span and the next are both over.
func (p *LearnedProfile) peakOf(peak int, now float64) int {
	if now-p.peak.since >= 2*p.span() {
		return 0
	}
	return peak
}

// recentPeak returns the most replicas that were forecast in the last one or two spans.
func (p *LearnedProfile) recentPeak(now float64) int {
	if now-p.peak.since < p.span() {
		return max(p.peak.now, p.peak.previous)
	}
	return p.peakOf(p.peak.now, now)
}

// rate returns the calls a second. It leaves out the latest call, because one call alone does not predict another.
func (p *LearnedProfile) rate(now float64) float64 {
	faded := func(count, memory float64) float64 {
		return max(0, count-1) * math.Exp(-max(0, now-p.last)/memory) / memory
	}
	if now-p.last > 10*slowMemory {
		return 0
	}
	return max(faded(p.fast, fastMemory), faded(p.slow, slowMemory))
}

// dispersion returns the variance of a count of arrivals divided by its mean. It is 0 for a timer, 1 for random calls and more for bursts.
func (p *LearnedProfile) dispersion() float64 {
	return max(minDispersion, 1+2*p.excess.value)
}

// unevenness returns how much run times vary. It is 0 if all calls take as long, and 1 if a call's age says nothing of its end.
func (p *LearnedProfile) unevenness() float64 {
	return min(1, max(0, p.runSquared.value/(p.run.value*p.run.value)-1))
}

// anchor is any reading of both the wall clock and the monotonic one.
var anchor = time.Now()

// seconds converts a time to seconds since 1970, which mean the same to the next leader.
// It follows the monotonic clock, so that it never jumps.
func seconds(t time.Time) float64 { return float64(anchor.Add(t.Sub(anchor)).UnixMicro()) / 1e6 }

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

// mean is a plain mean at first, and then one in which old values fade.
type mean struct{ value, weight float64 }

func (m *mean) add(value, weight, memory float64) {
	m.weight = min(m.weight, memory) + weight
	m.value += (value - m.value) * weight / m.weight
}

// recent holds the latest values of a series.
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
