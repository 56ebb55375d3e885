package simulate

import (
	"math"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/simulate/trace"
)

const samples = 400

// Sample is the means over one stretch of a run.
type Sample struct {
	At time.Duration
	// Demand is the calls that would be running if none waited.
	Replicas, Demand float64
	// Wait is that of the calls that arrived.
	Wait time.Duration
}

// tally counts what a run costs and how long its calls wait.
type tally struct {
	step           time.Duration
	stretches      []stretch
	replicaSeconds float64
	starts         int
	waits          []time.Duration
}

type stretch struct {
	replicaSeconds, callSeconds, waitSeconds float64
	calls                                    int
}

func newTally(span time.Duration) *tally {
	return &tally{step: span/samples + 1, stretches: make([]stretch, samples)}
}

// spread calls add with each stretch that a span of time falls in, and the seconds that do.
func (t *tally) spread(from, to time.Duration, add func(*stretch, float64)) {
	for i := from / t.step; i < samples && i*t.step < to; i++ {
		add(&t.stretches[i], (min(to, (i+1)*t.step) - max(from, i*t.step)).Seconds())
	}
}

func (t *tally) countReplica(from, to time.Duration) {
	t.starts++
	t.replicaSeconds += (to - from).Seconds()
	t.spread(from, to, func(s *stretch, seconds float64) { s.replicaSeconds += seconds })
}

func (t *tally) countCall(c trace.Call, wait time.Duration) {
	t.waits = append(t.waits, wait)
	t.spread(c.Arrival, c.Arrival+c.Duration, func(s *stretch, seconds float64) { s.callSeconds += seconds })
	s := &t.stretches[c.Arrival/t.step]
	s.calls, s.waitSeconds = s.calls+1, s.waitSeconds+wait.Seconds()
}

func (t *tally) add(other *tally) {
	t.replicaSeconds, t.starts, t.waits = t.replicaSeconds+other.replicaSeconds, t.starts+other.starts, append(t.waits, other.waits...)
	for i, o := range other.stretches {
		s := t.stretches[i]
		t.stretches[i] = stretch{s.replicaSeconds + o.replicaSeconds, s.callSeconds + o.callSeconds, s.waitSeconds + o.waitSeconds, s.calls + o.calls}
	}
}

func (t *tally) result(name string, targetWait time.Duration) Result {
	r := Result{Name: name, Calls: len(t.waits), ReplicaSeconds: math.Round(1000*t.replicaSeconds) / 1000, Starts: t.starts}
	if r.Calls > 0 {
		slices.Sort(t.waits)
		timely, _ := slices.BinarySearch(t.waits, targetWait+1)
		r.LateShare, r.P99WaitSeconds = float64(r.Calls-timely)/float64(r.Calls), t.waits[(99*r.Calls-1)/100].Seconds()
	}
	for i, s := range t.stretches {
		wait := time.Duration(s.waitSeconds / float64(max(1, s.calls)) * float64(time.Second))
		r.Timeline = append(r.Timeline, Sample{time.Duration(i) * t.step, s.replicaSeconds / t.step.Seconds(), s.callSeconds / t.step.Seconds(), wait})
	}
	return r
}
