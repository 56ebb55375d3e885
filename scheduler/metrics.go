package scheduler

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
	"golang.org/x/sync/errgroup"

	"github.com/hotpin/hotpin/internal/cluster/metrics"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// scrapeTimeout is within Prometheus's default timeout, so that one frozen member does not make the whole scrape fail.
	scrapeTimeout        = 5 * time.Second
	maxConcurrentScrapes = 64
)

var (
	callsTotal   = metrics.Counter("hotpin_calls_total", `Calls that have ended or were refused; the outcome is "ok" or an error code.`, "function", "outcome")
	callDuration = metrics.Histogram("hotpin_call_duration_seconds", "Time from accepting a call to answering it, with its queueing and retries.", "function")
	retriesTotal = metrics.Counter("hotpin_retries_total", "Calls run again because their worker or executor died.", "function")
	queuedCalls  = metrics.Gauge("hotpin_queued_calls", "Calls that wait for a replica.", "function")
	runningCalls = metrics.Gauge("hotpin_running_calls", "Calls that have been handed to replicas.", "function")
	storedCalls  = metrics.Gauge("hotpin_stored_calls", "Jobs that are due and wait in storage. Every scheduler counts the same ones.", "function")
	oldestJob    = metrics.Gauge("hotpin_oldest_job_seconds", "How long the oldest of the jobs that wait in storage has been due.", "function")
	memberUp     = metrics.Gauge("hotpin_member_up", "Whether a member answered this scrape.", "member", "tier")
)

// measure reads this scheduler's metrics, which include the calls of its direct clients.
func (s *scheduler) measure() (r metrics.Readings) {
	for _, f := range s.dispatcher.Stats() {
		r.Add(queuedCalls, float64(f.Queued), f.Function)
		r.Add(runningCalls, float64(f.Running), f.Function)
		r.Add(storedCalls, float64(f.Stored.Jobs), f.Function)
		r.Add(oldestJob, f.Stored.Age.Seconds(), f.Function)
		r.Add(retriesTotal, float64(f.Ended.Retries), f.Function)
		for _, o := range f.Ended.Outcomes {
			outcome := "ok"
			if o.Code != 0 {
				outcome = o.Code.Word()
			}
			r.Add(callsTotal, float64(o.Calls), f.Function, outcome)
		}
		if f.Ended.Latencies != nil { // A function that nobody calls gets none of the histogram's 23 series.
			r.AddTimes(callDuration, f.Ended, f.Function)
		}
	}
	return r
}

// httpMetrics answers for the whole cluster, so that Prometheus needs only one target, and other members need no HTTP port.
func (s *scheduler) httpMetrics(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), scrapeTimeout)
	defer cancel()
	others := s.link.Roster()
	answers := make([][]*dto.MetricFamily, len(others))
	var asking errgroup.Group
	asking.SetLimit(maxConcurrentScrapes)
	for i, other := range others {
		asking.Go(func() error {
			answers[i], _ = s.link.MetricsOf(ctx, other) // A member that fails has no metrics, and shows as down.
			return nil
		})
	}
	_ = asking.Wait()

	all := prometheus.Gatherers{prometheus.GathererFunc(s.link.Metrics)}
	// Members may share a name, as when one has restarted and its predecessor is not yet known to be lost.
	type identity struct {
		name string
		tier pb.Tier
	}
	up := map[identity]bool{{s.config.Name, pb.Scheduler}: true}
	for i, other := range others {
		if id := (identity{other.Name, other.Tier}); !up[id] {
			up[id] = answers[i] != nil
			all = append(all, prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) { return answers[i], nil }))
		}
	}
	var upMetrics metrics.Readings
	for id, answered := range up {
		upMetrics.AddFlag(memberUp, answered, id.name, id.tier.Word())
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(upMetrics)
	promhttp.HandlerFor(append(all, registry), promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}).ServeHTTP(w, r)
}
