package monitor

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/hotpin/hotpin/internal/cluster/resources"
	pb "github.com/hotpin/hotpin/messages"
)

// thread is a slot of an executor.
type thread struct {
	*pb.ThreadStatus // As last reported.
	node             *memberRecord
	replica          *replica // The reported one or, failing that, one whose pin is in flight.
	shunnedUntil     time.Time
	refused          *pb.Grant // What the pin that it is shunned for asked for.
	// It has been told to depart, and has acknowledged that.
	departing, departed bool
}

// capacity is an executor's room with nothing on it.
func (m *memberRecord) capacity() resources.Capacity {
	threads := 0
	for _, t := range m.threads {
		if t.Kind == pb.CPU && !t.Extra {
			threads++
		}
	}
	return resources.Of(threads, m.node.GetResources())
}

// vacantThread returns a thread for a pin that there is room for. A share of a GPU
// can need a new one, and so can a replica that takes the place of one that is hung.
func (m *memberRecord) vacantThread(kind pb.ThreadKind, now time.Time) *thread {
	for _, t := range m.threads {
		if t.Kind == kind && t.replica == nil && !now.Before(t.shunnedUntil) {
			return t
		}
	}
	t := &thread{node: m, ThreadStatus: &pb.ThreadStatus{Id: uint32(len(m.threads)), Kind: kind, Extra: kind == pb.CPU}}
	m.threads = append(m.threads, t)
	return t
}

// noteResources records what has changed between two of an executor's reports.
func (c *core) noteResources(m *memberRecord, was, is *pb.Resources) {
	for i, gpu := range is.GetGpus() {
		if i < len(was.GetGpus()) && gpu.State != was.Gpus[i].State {
			reason := "GPU %s is back in service"
			if gpu.State == pb.GPULost {
				reason = "GPU %s is out of service: nvidia-smi no longer lists it"
			}
			c.record(&pb.Event{Kind: "gpu", Member: m.Name, Reason: fmt.Sprintf(reason, gpu.Id)})
		}
	}
	if w := is.GetWindow(); w != nil && w.Count != was.GetWindow().GetCount() {
		c.record(&pb.Event{Kind: "lend", Member: m.Name,
			Reason: fmt.Sprintf("%s forecast idle, and lent for %s", english.Plural(int(w.Count), "dedicated CPU is", "dedicated CPUs are"), w.End.AsTime().Sub(w.Start.AsTime()))})
	}
}

// warnings are about a version that has loaded, and is probably not what its author meant.
func (c *core) warnings(v *version) (warnings []string) {
	least, fit, gpus, needs := int(v.Options.GetMinReplicas()), 0, 0, resources.RequestOf(v.Options)
	for _, m := range c.tier(pb.Executor) {
		if fit == least && (v.framework == "" || gpus > 0) {
			break // The other executors cannot change the answer.
		}
		left := m.capacity()
		gpus += len(left.GPUs)
		for grant, fits := left.Fit(needs); fits && fit < least; grant, fits = left.Fit(needs) {
			left.Take(grant)
			fit++
		}
	}
	if v.framework != "" && needs.GPUs == 0 && gpus > 0 {
		warnings = append(warnings, fmt.Sprintf("%s uses %s but has not asked for a GPU, so it sees none and runs on the CPU; deploy it with --gpus 1 to give it one", v.Name, v.framework))
	}
	if fit < least && len(c.pools.Pools) == 0 {
		warnings = append(warnings, fmt.Sprintf("%s has a min_replicas of %d, and the executors have room for %d at most; lower it, or add a node", v.Name, least, fit))
	}
	return warnings
}
