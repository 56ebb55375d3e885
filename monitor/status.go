package monitor

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/cluster/resources"
	pb "github.com/hotpin/hotpin/messages"
)

func (c *core) status() *pb.Status {
	status := &pb.Status{}
	members := append(slices.Clone(c.members), &memberRecord{Member: c.self, state: pb.MemberUp})
	slices.SortStableFunc(members, func(a, b *memberRecord) int {
		// Shorter first puts executor-10 after executor-9.
		return cmp.Or(cmp.Compare(a.Tier, b.Tier), len(a.Name)-len(b.Name), cmp.Compare(a.Name, b.Name))
	})
	for _, m := range members {
		summary := summarize(m)
		summary.Leader = m.Member == c.self
		status.Members = append(status.Members, summary)
	}

	replicas := map[string][]*pb.ReplicaSummary{}
	for r := range c.replicas() {
		replicas[r.Function] = append(replicas[r.Function], r.summary())
	}
	serving, demand := c.servingReplicas(), c.totalDemand()
	for _, f := range c.sorted {
		summary := &pb.FunctionSummary{
			Name:     f.name,
			Version:  f.shown().Version,
			State:    "idle",
			Queued:   demand[f.name].GetQueued(),
			Running:  demand[f.name].GetRunning(),
			Replicas: replicas[f.name],
			Unmet:    uint32(f.shown().unmet),
			Limit:    f.shown().held,
			Steps:    f.shown().Dag.Functions(),
			Recent:   c.activity.Latest(f.name),

			OldestJobSeconds: oldestJob(demand[f.name]).Round(time.Millisecond).Seconds(),
		}
		if route := c.route(f, serving); route.Replicas != nil {
			summary.State = "ready"
		} else if route.Error != nil {
			summary.State, summary.Error = "failed", route.Error.Error()
		}
		status.Functions = append(status.Functions, summary)
	}
	summarizeDags(status.Functions)
	return status
}

func summarize(m *memberRecord) *pb.MemberSummary {
	summary := &pb.MemberSummary{Name: m.Name, Tier: m.Tier.Word(), State: m.state.Word(), Pid: m.Pid, Address: m.Address, Http: m.Http, Warnings: m.warnings}
	summary.CachedBytes, summary.Resources, summary.Store = float64(m.node.GetCachedBytes()), m.node.GetResources(), m.store
	for _, t := range m.threads {
		summary.Threads = append(summary.Threads, &pb.ThreadSummary{Id: t.Id, Kind: t.Kind.Word(), Utilization: math.Round(1000*t.Utilization) / 1000})
	}
	return summary
}

func (r *replica) summary() *pb.ReplicaSummary {
	summary := &pb.ReplicaSummary{Node: r.thread.node.Name, Thread: r.thread.Id, State: r.State.Word(), Pid: r.Pid, Version: r.Version}
	if r.leaving {
		summary.State = pb.ReplicaDraining.Word()
	}
	summary.Cpus, summary.MemoryBytes = r.Cpus, float64(r.Memory)
	summary.Gpus, summary.GpuShare = r.Grant.GetGpus(), float64(r.Grant.GetShare())/resources.Whole
	return summary
}
