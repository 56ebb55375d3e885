package simulate

import (
	"math"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/simulate/trace"
)

// samples is how many intervals a run's timeline has.
const samples = 400

// Sample holds the means over one interval of a run.
type Sample struct {
	At       time.Duration
	Replicas float64
	// Demand is how many calls would be running if none waited.
	Demand float64
	// Wait is the mean wait of the calls that arrived in the interval.
	Wait time.Duration
}

// stats counts what a run costs and how long its calls wait.
type stats struct {
	step           time.Duration
	intervals      []interval
	replicaSeconds float64
	starts         int
	waits          []time.Duration
}

type interval struct {
	replicaSeconds, callSeconds, waitSeconds float64
	calls                                    int
}

func newStats(span time.Duration) *stats {
	return &stats{step: span/samples + 1, intervals: make([]interval, samples)}
}

// spread calls add with each interval that a span of time overlaps, and the seconds of the overlap.
func (t *stats) spread(from, to time.Duration, add func(*interval, float64)) {
	for i := from / t.step; i < samples && i*t.step < to; i++ {
		add(&t.intervals[i], (min(to, (i+1)*t.step) - max(from, i*t.step)).Seconds())
	}
}

func (t *stats) countReplica(from, to time.Duration) {
	t.starts++
	t.replicaSeconds += (to - from).Seconds()
	t.spread(from, to, func(s *interval, seconds float64) { s.replicaSeconds += seconds })
}

func (t *stats) countCall(c trace.Call, wait time.Duration) {
	t.waits = append(t.waits, wait)
	t.spread(c.Arrival, c.Arrival+c.Duration, func(s *interval, seconds float64) { s.callSeconds += seconds })
	s := &t.intervals[c.Arrival/t.step]
	s.calls, s.waitSeconds = s.calls+1, s.waitSeconds+wait.Seconds()
}

func (t *stats) add(other *stats) {
	t.replicaSeconds, t.starts, t.waits = t.replicaSeconds+other.replicaSeconds, t.starts+other.starts, append(t.waits, other.waits...)
	for i, o := range other.intervals {
		s := t.intervals[i]
		t.intervals[i] = interval{s.replicaSeconds + o.replicaSeconds, s.callSeconds + o.callSeconds, s.waitSeconds + o.waitSeconds, s.calls + o.calls}
	}
}

func (t *stats) result(name string, targetWait time.Duration) Result {
	r := Result{Name: name, Calls: len(t.waits), ReplicaSeconds: math.Round(1000*t.replicaSeconds) / 1000, Starts: t.starts}
	if r.Calls > 0 {
		slices.Sort(t.waits)
		timely, _ := slices.BinarySearch(t.waits, targetWait+1)
		r.LateShare, r.P99WaitSeconds = float64(r.Calls-timely)/float64(r.Calls), t.waits[(99*r.Calls-1)/100].Seconds()
	}
	for i, s := range t.intervals {
		wait := time.Duration(s.waitSeconds / float64(max(1, s.calls)) * float64(time.Second))
		r.Timeline = append(r.Timeline, Sample{time.Duration(i) * t.step, s.replicaSeconds / t.step.Seconds(), s.callSeconds / t.step.Seconds(), wait})
	}
	return r
}
