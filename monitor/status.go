package monitor

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/cluster/callstats"
	"github.com/hotpin/hotpin/internal/cluster/resources"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/catalog"
	"github.com/hotpin/hotpin/monitor/membership"
	"github.com/hotpin/hotpin/monitor/reconcile"
	"github.com/hotpin/hotpin/monitor/replicas"
)

// status returns what `hotpin status` shows.
func (l *leader) status() *pb.Status {
	status := &pb.Status{}
	members := l.members.WithSelf()
	slices.SortStableFunc(members, func(a, b *membership.Member) int {
		// Shorter names come first, which puts executor-10 after executor-9.
		return cmp.Or(cmp.Compare(a.Tier, b.Tier), len(a.Name)-len(b.Name), cmp.Compare(a.Name, b.Name))
	})
	for _, m := range members {
		status.Members = append(status.Members, l.summarizeMember(m))
	}

	summaries := map[string][]*pb.ReplicaSummary{}
	for r := range l.replicas.All() {
		summaries[r.Status.Function] = append(summaries[r.Status.Function], summarizeReplica(r))
	}
	serving, demand := l.replicas.Serving(), l.members.Demand()
	for _, f := range l.catalog.All() {
		v := f.Shown()
		queued, running := demand[f.Name].Calls()
		summary := &pb.FunctionSummary{
			Name:     f.Name,
			Version:  v.Spec.Version,
			State:    "idle",
			Queued:   queued,
			Running:  running,
			Replicas: summaries[f.Name],
			Unmet:    uint32(v.Shortfall.Unmet),
			Limit:    v.Shortfall.Reason,
			Steps:    v.Spec.Dag.Functions(),
			Recent:   l.history.Activity.Latest(f.Name),
			Split:    summarizeSplit(f, serving),

			OldestJobSeconds: reconcile.OldestJob(demand[f.Name]).Round(time.Millisecond).Seconds(),
		}
		if route := l.router.Route(f, serving, l.now()); route.Replicas != nil {
			summary.State = "ready"
		} else if route.Error != nil {
			summary.State, summary.Error = "failed", route.Error.Error()
		}
		status.Functions = append(status.Functions, summary)
	}
	summarizeDags(status.Functions)
	return status
}

func (l *leader) summarizeMember(m *membership.Member) *pb.MemberSummary {
	summary := &pb.MemberSummary{
		Name: m.Name, Tier: m.Tier.Word(), State: m.Report.State.Word(), Leader: m.Identity == l.members.Self,
		Pid: m.Identity.Pid, Address: m.Identity.Address, Http: m.Identity.Http, Warnings: m.Report.Warnings, Store: m.Report.Store,
	}
	if n := l.replicas.NodeOf(m); n != nil {
		summary.CachedBytes, summary.Resources = float64(n.Status().GetCachedBytes()), n.Status().GetResources()
		summary.FileCacheBytes = float64(n.Status().GetFileCacheBytes())
		for _, t := range n.Threads {
			summary.Threads = append(summary.Threads, &pb.ThreadSummary{Id: t.Status.Id, Kind: t.Status.Kind.Word(), Utilization: math.Round(1000*t.Status.Utilization) / 1000})
		}
	}
	return summary
}

// summarizeSplit compares a function's stored version with its canary. It returns nil if there is no canary.
func summarizeSplit(f *catalog.Function, serving replicas.ByVersion) []*pb.VersionSummary {
	canary := f.Canary()
	if canary == nil {
		return nil
	}
	summarize := func(v *catalog.Version, share float64, ended *pb.CallStats) *pb.VersionSummary {
		calls, errors := callstats.Ended(ended)
		return &pb.VersionSummary{
			Version: v.Spec.Version, Share: share, Replicas: uint32(len(serving[f.Version(v.Spec.DeployId)])), Calls: float64(calls), Errors: float64(errors),
			P50Seconds: callstats.Quantile(ended, 0.5).Seconds(), P99Seconds: callstats.Quantile(ended, 0.99).Seconds(),
		}
	}
	ofStable, ofCanary := canary.Outcomes()
	return []*pb.VersionSummary{summarize(f.Stored(), 1-canary.Spec.CanaryShare, ofStable), summarize(canary, canary.Spec.CanaryShare, ofCanary)}
}

func summarizeReplica(r *replicas.Replica) *pb.ReplicaSummary {
	s := r.Status
	summary := &pb.ReplicaSummary{
		Node: r.Thread.Node.Member.Name, Thread: r.Thread.Status.Id, State: s.State.Word(), Pid: s.Pid, Version: s.Version,
		Cpus: s.Cpus, MemoryBytes: float64(s.Memory), Gpus: s.Reservation.GetGpus(), GpuShare: float64(s.Reservation.GetShare()) / resources.WholeGPU,
	}
	if !r.Wanted() {
		summary.State = pb.ReplicaDraining.Word()
	}
	return summary
}

// summarizeDags gives each DAG the worst state of its steps.
func summarizeDags(summaries []*pb.FunctionSummary) {
	for _, dag := range summaries {
		if dag.Steps == nil || dag.Error != "" {
			continue
		}
		dag.State = "ready"
		for _, step := range summaries {
			if slices.Contains(dag.Steps, step.Name) && step.State != "ready" && dag.State != "failed" {
				if dag.State = step.State; step.Error != "" {
					dag.Error = fmt.Sprintf("%s cannot run, because %s has failed", dag.Name, step.Name)
				}
			}
		}
	}
}
