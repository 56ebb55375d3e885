// Package forecast learns how much CPU each function uses and how long its calls
// take, from the recent past. It is safe from any goroutine.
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
	// SampleTime is what one sample of CPU use covers. One replica fills samplesKept in ten minutes.
	SampleTime    = time.Second
	samplesKept   = 600
	fewestSamples = 5
	durationsKept = 512
	versionsKept  = 4096
	cpuQuantile   = 0.95
)

var durationQuantiles = []float64{0.05, 0.25, 0.5, 0.75, 0.95}

// Book has the functions of one executor.
type Book struct {
	histories   *lru.Cache[uint64, *History] // By deploy.
	predictions atomic.Pointer[map[string]*pb.Forecast]
}

// NewBook returns one that knows nothing.
func NewBook() *Book {
	b := &Book{}
	b.histories, _ = lru.New[uint64, *History](versionsKept) // Fails only for a size under 1.
	b.Override(nil)
	return b
}

// History returns where a version's replicas note what they do. A new version starts afresh.
func (b *Book) History(f *pb.Function) *History {
	h, ok := b.histories.Get(f.DeployId)
	if !ok {
		h = &History{book: b, function: f.Name}
		b.histories.Add(f.DeployId, h)
	}
	return h
}

// Override replaces the predictions, by function, that outrank what has been learned.
func (b *Book) Override(predictions map[string]*pb.Forecast) { b.predictions.Store(&predictions) }

// History is what one version of a function has lately done.
type History struct {
	book     *Book
	function string

	mu              sync.Mutex
	cpus, durations ring
	learned         *pb.Forecast
	learnedAt       time.Time
}

// Ran notes a call.
func (h *History) Ran(d time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.durations.add(d.Seconds(), durationsKept)
}

// Used notes how many CPUs a replica kept busy for a [SampleTime].
func (h *History) Used(cpus float64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.cpus.add(cpus, samplesKept)
}

// Forecast returns what to expect, which must not be changed.
func (h *History) Forecast() *pb.Forecast {
	learned, predicted := h.learn(), (*h.book.predictions.Load())[h.function]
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
	if len(h.cpus.values) >= fewestSamples {
		h.learned.Cpus = new(math.Round(1000*h.cpus.quantiles(cpuQuantile)[0]) / 1000)
	}
	for i, seconds := range h.durations.quantiles(durationQuantiles...) {
		h.learned.Durations = append(h.learned.Durations, &pb.Quantile{Share: durationQuantiles[i], Seconds: seconds})
	}
	return h.learned
}

// ring is the latest values of a series, in no order.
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
