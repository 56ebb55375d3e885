package scheduler

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

var (
	callsTotal    = describe("hotpin_calls_total", `Calls that ended at this scheduler or its clients; the outcome is "ok" or an error code.`, "outcome")
	retriesTotal  = describe("hotpin_retries_total", "Calls run again because their worker or executor died.")
	queuedCalls   = describe("hotpin_queued_calls", "Calls waiting at this scheduler or its clients.")
	runningCalls  = describe("hotpin_running_calls", "Calls that this scheduler or its clients have handed to replicas.")
	readyReplicas = describe("hotpin_ready_replicas", "Replicas that this scheduler routes to.")
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append([]string{"function"}, labels...), nil)
}

// metricsHandler reads the dispatcher's own counts when it is scraped, so a call pays nothing for them.
func (s *scheduler) metricsHandler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		nodeMetrics{s},
		prometheus.CollectorFunc(func(metrics chan<- prometheus.Metric) {
			for _, s := range s.dispatcher.Stats() {
				metrics <- prometheus.MustNewConstMetric(retriesTotal, prometheus.CounterValue, float64(s.Retries), s.Function)
				metrics <- prometheus.MustNewConstMetric(queuedCalls, prometheus.GaugeValue, float64(s.Queued), s.Function)
				metrics <- prometheus.MustNewConstMetric(runningCalls, prometheus.GaugeValue, float64(s.Running), s.Function)
				metrics <- prometheus.MustNewConstMetric(readyReplicas, prometheus.GaugeValue, float64(s.Replicas), s.Function)
				for code, count := range s.Outcomes {
					outcome := "ok"
					if code != 0 {
						outcome = code.Word()
					}
					metrics <- prometheus.MustNewConstMetric(callsTotal, prometheus.CounterValue, float64(count), s.Function, outcome)
				}
			}
		}),
	)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}
