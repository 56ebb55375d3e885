// Package forecast learns from the recent past how much CPU each function uses,
// and how long its calls take. It is safe for concurrent use.
package forecast

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	// SampleTime is the time that one sample of CPU use covers.
	SampleTime    = time.Second
	samplesKept   = 600 // With one replica, that is ten minutes of history.
	minSamples    = 5
	durationsKept = 512
	versionsKept  = 4096
	cpuQuantile   = 0.95
)

var durationQuantiles = []float64{0.05, 0.25, 0.5, 0.75, 0.95}

// Forecaster holds the histories of one executor's function versions.
type Forecaster struct {
	histories   *lru.Cache[uint64, *History] // By deploy id.
	predictions atomic.Pointer[map[string]*pb.Forecast]
}

// New returns a forecaster with no history.
func New() *Forecaster {
	f := &Forecaster{}
	f.histories, _ = lru.New[uint64, *History](versionsKept) // Fails only for a size under 1.
	f.SetPredictions(nil)
	return f
}

// History returns the history in which a version's replicas record what they do. A new version starts with an empty one.
func (f *Forecaster) History(function *pb.Function) *History {
	h, ok := f.histories.Get(function.DeployId)
	if !ok {
		h = &History{forecaster: f, function: function.Name}
		f.histories.Add(function.DeployId, h)
	}
	return h
}

// SetPredictions replaces the external predictions, which are by function name. They take precedence over what has been learned.
func (f *Forecaster) SetPredictions(predictions map[string]*pb.Forecast) {
	f.predictions.Store(&predictions)
}

// History is the recent CPU use and call durations of one function version.
type History struct {
	forecaster *Forecaster
	function   string

	mu              sync.Mutex // Guards the fields below.
	cpus, durations ring
	learned         *pb.Forecast
	learnedAt       time.Time
}

// RecordCall records how long a call took.
func (h *History) RecordCall(d time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.durations.add(d.Seconds(), durationsKept)
}

// RecordCPU records how many CPUs a replica kept busy for one [SampleTime].
func (h *History) RecordCPU(cpus float64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.cpus.add(cpus, samplesKept)
}

// Forecast returns what to expect of the version. The caller must not change the result.
func (h *History) Forecast() *pb.Forecast {
	learned, predicted := h.learn(), (*h.forecaster.predictions.Load())[h.function]
	if predicted == nil {
		return learned
	}
	both := &pb.Forecast{Function: h.function, Source: "predicted", Cpus: cmp.Or(predicted.Cpus, learned.Cpus), Durations: predicted.Durations}
	if both.Durations == nil {
		both.Durations = learned.Durations
	}
	return both
}

func (h *History) learn() *pb.Forecast {
	h.mu.Lock()
	defer h.mu.Unlock()
	if time.Since(h.learnedAt) < SampleTime {
		return h.learned
	}
	h.learned, h.learnedAt = &pb.Forecast{Function: h.function, Source: "learned"}, time.Now()
	if len(h.cpus.values) >= minSamples {
		h.learned.Cpus = new(math.Round(1000*h.cpus.quantiles(cpuQuantile)[0]) / 1000)
	}
	for i, seconds := range h.durations.quantiles(durationQuantiles...) {
		h.learned.Durations = append(h.learned.Durations, &pb.Quantile{Share: durationQuantiles[i], Seconds: seconds})
	}
	return h.learned
}

// ring holds the latest values of a series, in no order.
type ring struct {
	values []float64
	oldest int
}

func (r *ring) add(value float64, kept int) {
	if len(r.values) < kept {
		r.values = append(r.values, value)
	} else {
		r.values[r.oldest], r.oldest = value, (r.oldest+1)%kept
	}
}

func (r *ring) quantiles(shares ...float64) (quantiles []float64) {
	if len(r.values) == 0 {
		return nil
	}
	sorted := slices.Sorted(slices.Values(r.values))
	for _, share := range shares {
		quantiles = append(quantiles, sorted[int(math.Ceil(share*float64(len(sorted))))-1])
	}
	return quantiles
}
