// Package metrics lets a tier expose Prometheus metrics. They are computed at each scrape from
// state that the tier keeps anyway, so they cost nothing between scrapes.
package metrics

import (
	"math"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hotpin/hotpin/internal/cluster/callstats"
	pb "github.com/hotpin/hotpin/messages"
)

// bounds are the buckets of every histogram. Each is also a bound in package callstats, so the counts are exact.
var bounds = []float64{
	0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1000,
}

// Metric declares a name and its labels. A label must have few values, or only the names of things that are deployed or configured.
type Metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

// Counter declares a metric that only rises.
func Counter(name, help string, labels ...string) Metric {
	return Metric{prometheus.NewDesc(name, help, labels, nil), prometheus.CounterValue}
}

// Gauge declares a metric that rises and falls.
func Gauge(name, help string, labels ...string) Metric {
	return Metric{prometheus.NewDesc(name, help, labels, nil), prometheus.GaugeValue}
}

// Histogram declares a metric for [Readings.AddTimes].
func Histogram(name, help string, labels ...string) Metric {
	return Metric{desc: prometheus.NewDesc(name, help, labels, nil)}
}

// Readings are a member's metrics at one moment.
type Readings []prometheus.Metric

// Add appends a reading.
func (r *Readings) Add(m Metric, value float64, labels ...string) {
	r.add(prometheus.NewConstMetric(m.desc, m.kind, value, labels...))
}

// AddFlag appends a reading of 1 or 0.
func (r *Readings) AddFlag(m Metric, set bool, labels ...string) {
	r.Add(m, map[bool]float64{true: 1}[set], labels...)
}

// AddTimes appends a histogram of the call times in t.
func (r *Readings) AddTimes(m Metric, t *pb.CallStats, labels ...string) {
	buckets := make(map[float64]uint64, len(bounds))
	for _, bound := range bounds {
		buckets[bound] = callstats.Within(t, time.Duration(math.Round(bound*float64(time.Second))))
	}
	r.add(prometheus.NewConstHistogram(m.desc, callstats.Timed(t), t.GetSeconds(), buckets, labels...))
}

func (r *Readings) add(reading prometheus.Metric, err error) {
	if err != nil { // Prometheus reports an invalid metric when it gathers.
		reading = prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
	}
	*r = append(*r, reading)
}

// Describe sends nothing, which makes Readings an unchecked collector.
func (Readings) Describe(chan<- *prometheus.Desc) {}

// Collect yields the readings.
func (r Readings) Collect(to chan<- prometheus.Metric) {
	for _, reading := range r {
		to <- reading
	}
}
