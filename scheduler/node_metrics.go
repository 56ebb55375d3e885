package scheduler

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	pb "github.com/hotpin/hotpin/messages"
)

// statusWait keeps the loss of every monitor from costing a scrape the scheduler's own metrics.
const statusWait = time.Second

var (
	placementAnswers = describeNode("hotpin_placement_answers_total", `Placements of CPUs, from the "primary" allocator or by why greedy answered.`, "source")
	placementEvents  = describeNode("hotpin_placement_events_total", "Events of the placement queue that have reached a stage.", "action", "stage")
	placementWait    = describeNode("hotpin_placement_wait_seconds_total", "Time that dequeued events had waited.", "action")
	placementDepth   = describeNode("hotpin_placement_queued_events", "Events waiting in the placement queue.")
	placementBusy    = describeNode("hotpin_placement_busy_seconds", "How long the event in hand has taken so far.")
	affinityRepairs  = describeNode("hotpin_affinity_repairs_total", "OS threads whose drifted affinity was put right.")
	lentCPUs         = describeNode("hotpin_lent_cpus", "Dedicated CPUs that are lent to opportunistic functions.")
	gpuUtilization   = describeNode("hotpin_gpu_utilization_ratio", "The share of time that a GPU is busy.", "gpu")
	gpuMemoryUsed    = describeNode("hotpin_gpu_memory_used_bytes", "Memory in use on a GPU.", "gpu")
)

func describeNode(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append([]string{"node"}, labels...), nil)
}

// nodeMetrics passes on what executors report, since they serve no HTTP.
type nodeMetrics struct{ *scheduler }

// Describe says nothing, because to describe by collecting would ask the monitor before there is one.
func (nodeMetrics) Describe(chan<- *prometheus.Desc) {}

func (n nodeMetrics) Collect(metrics chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), statusWait)
	defer cancel()
	response, _ := n.link.Request(ctx, &pb.Message{Body: &pb.Message_GetStatus{GetStatus: &pb.GetStatus{}}})
	seen := map[string]bool{} // Two members of one name would fail the whole scrape.
	for _, m := range response.GetResponse().GetStatus().GetMembers() {
		if m.Resources != nil && !seen[m.Name] {
			seen[m.Name] = true
			collectNode(m.Resources, func(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
				metrics <- prometheus.MustNewConstMetric(desc, kind, value, append([]string{m.Name}, labels...)...)
			})
		}
	}
}

func collectNode(r *pb.Resources, emit func(*prometheus.Desc, prometheus.ValueType, float64, ...string)) {
	const counter, gauge = prometheus.CounterValue, prometheus.GaugeValue
	queue := r.Placement
	for source, count := range queue.GetAnswers() {
		emit(placementAnswers, counter, count, source)
	}
	for action, c := range queue.GetActions() {
		for stage, count := range map[string]float64{"enqueued": c.Enqueued, "dequeued": c.Dequeued, "succeeded": c.Succeeded, "failed": c.Failed} {
			emit(placementEvents, counter, count, action, stage)
		}
		emit(placementWait, counter, c.WaitSeconds, action)
	}
	emit(placementDepth, gauge, float64(queue.GetDepth()))
	emit(placementBusy, gauge, queue.GetBusySeconds())
	emit(affinityRepairs, counter, queue.GetRepairs())
	emit(lentCPUs, gauge, float64(len(r.Window.GetCpus())))
	for _, g := range r.Gpus {
		if g.Utilization != nil {
			emit(gpuUtilization, gauge, *g.Utilization, g.Id)
		}
		if g.MemoryUsedBytes != nil {
			emit(gpuMemoryUsed, gauge, *g.MemoryUsedBytes, g.Id)
		}
	}
}
