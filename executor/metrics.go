package executor

import (
	"github.com/hotpin/hotpin/internal/cluster/metrics"
	pb "github.com/hotpin/hotpin/messages"
)

var (
	threadCount      = metrics.Gauge("hotpin_threads", "Threads, each of which holds at most one replica.", "kind")
	pinnedThreads    = metrics.Gauge("hotpin_pinned_threads", "Threads that hold a replica.", "kind")
	busyReplicas     = metrics.Gauge("hotpin_busy_replicas", "The sum of the replicas' shares of recent time in calls.", "function")
	replicaMemory    = metrics.Gauge("hotpin_replica_memory_bytes", "The sum of the replicas' resident memory, when each last worked.", "function")
	cachedBytes      = metrics.Gauge("hotpin_object_cache_bytes", "Stored values and kept results that are in memory.")
	fileCacheBytes   = metrics.Gauge("hotpin_file_cache_bytes", "The files of bundles that are in the executor's cache on disk.")
	lentCPUs         = metrics.Gauge("hotpin_lent_cpus", "Dedicated CPUs that are lent to opportunistic functions.")
	placementAnswers = metrics.Counter("hotpin_placement_answers_total", `Placements of CPUs, from the "primary" allocator or by why greedy answered.`, "source")
	placementEvents  = metrics.Counter("hotpin_placement_events_total", "Events of the placement queue that have reached a stage.", "action", "stage")
	placementWait    = metrics.Counter("hotpin_placement_wait_seconds_total", "Time that dequeued events had waited.", "action")
	placementDepth   = metrics.Gauge("hotpin_placement_queued_events", "Events waiting in the placement queue.")
	placementBusy    = metrics.Gauge("hotpin_placement_busy_seconds", "How long the event in hand has taken so far.")
	affinityRepairs  = metrics.Counter("hotpin_affinity_repairs_total", "OS threads whose drifted affinity was put right.")
	gpuUtilization   = metrics.Gauge("hotpin_gpu_utilization_ratio", "The share of time that a GPU is busy.", "gpu")
	gpuMemoryUsed    = metrics.Gauge("hotpin_gpu_memory_used_bytes", "Memory in use on a GPU.", "gpu")
)

func (e *executor) measure() (r metrics.Readings) {
	e.measureThreads(&r)
	resources := e.resources()
	measurePlacement(&r, resources.Placement)
	r.Add(cachedBytes, float64(e.cache.Sweep()))
	r.Add(fileCacheBytes, float64(e.files.Size()))
	r.Add(lentCPUs, float64(len(resources.Window.GetCpus())))
	for _, g := range resources.Gpus {
		if g.Utilization != nil {
			r.Add(gpuUtilization, *g.Utilization, g.Id)
		}
		if g.MemoryUsedBytes != nil {
			r.Add(gpuMemoryUsed, *g.MemoryUsedBytes, g.Id)
		}
	}
	return r
}

func (e *executor) measureThreads(r *metrics.Readings) {
	all, pinned := map[pb.ThreadKind]float64{}, map[pb.ThreadKind]float64{}
	busy, memory := map[string]float64{}, map[string]float64{}
	e.threads.each(func(_ int, t thread) {
		all[t.kind]++
		if p := t.pinned; p != nil {
			pinned[t.kind]++
			utilization, bytes := p.replica.Usage()
			busy[p.pin.Function.Name] += utilization
			memory[p.pin.Function.Name] += float64(bytes)
		}
	})
	for kind := range all {
		r.Add(threadCount, all[kind], kind.Word())
		r.Add(pinnedThreads, pinned[kind], kind.Word())
	}
	for function := range busy {
		r.Add(busyReplicas, busy[function], function)
		r.Add(replicaMemory, memory[function], function)
	}
}

func measurePlacement(r *metrics.Readings, queue *pb.PlacementQueue) {
	for source, count := range queue.GetAnswers() {
		r.Add(placementAnswers, count, source)
	}
	for action, c := range queue.GetActions() {
		for stage, count := range map[string]float64{"enqueued": c.Enqueued, "dequeued": c.Dequeued, "succeeded": c.Succeeded, "failed": c.Failed} {
			r.Add(placementEvents, count, action, stage)
		}
		r.Add(placementWait, c.WaitSeconds, action)
	}
	r.Add(placementDepth, float64(queue.GetDepth()))
	r.Add(placementBusy, queue.GetBusySeconds())
	r.Add(affinityRepairs, queue.GetRepairs())
}
