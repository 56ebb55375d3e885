package provision

import (
	"cmp"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/cluster/resources"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/catalog"
	"github.com/hotpin/hotpin/monitor/nodepool"
	"github.com/hotpin/hotpin/monitor/placement"
	"github.com/hotpin/hotpin/monitor/replicas"
)

const (
	// recentCall is how long after a call a replica still counts as work. It covers the time between reports.
	recentCall = time.Second
	// memoryStep is what a measured size is rounded up to, so that there are few shapes to pack.
	memoryStep = 32 << 20
)

// ClearDemand forgets the replicas that the previous plan found no room for.
func (p *Provisioner) ClearDemand() { p.demand = nil }

// AddDemand asks for nodes for the replicas that a plan found no room for.
// It amends the plan's shortfall with what the pools last said of those replicas.
func (p *Provisioner) AddDemand(v *catalog.Version, shortfall *placement.Shortfall, calls *pb.Demand) nodepool.DemandState {
	planned, count := shortfall.Version, shortfall.Unmet
	if !planned.Deploying && calls.GetQueued()+calls.GetRunning() == 0 { // A replica that is only being kept warm is not worth a machine.
		count = min(count, planned.Min-(planned.Want-planned.Speculative-shortfall.Unmet))
	}
	if !p.Enabled() || count <= 0 || shortfall.Provisional {
		return nodepool.Blocked
	}
	shape := nodepool.Shape{Request: planned.Request, CPUBound: usesSharedCPU(v) && calls.GetQueued() > 0}
	if shortfall.LacksMemory {
		shape.Request.Memory = footprint(v)
	}
	p.demand = append(p.demand, nodepool.Demand{ID: v.Spec.DeployId, Function: v.Spec.Name, Shape: shape, Count: count})
	status := p.manager.DemandStatus(v.Spec.DeployId)
	coming := status.State == nodepool.Coming
	if coming && status.Reason == "" { // The manager has yet to see this demand.
		status.Reason = "the pools are being asked for a node"
		if len(planned.Replicas) == 0 {
			p.nextStep = p.config.Now()
		}
	}
	shortfall.Unschedulable, shortfall.Reason = shortfall.Unschedulable && !coming, "no node has room, and "+status.Reason
	return status.State
}

// footprint returns the memory that a version has declared, or else what one of its replicas has been seen to hold.
func footprint(v *catalog.Version) int64 {
	if declared := v.Spec.Options.GetMemory(); declared > 0 {
		return int64(declared)
	}
	return int64(v.Usage.Memory+memoryStep-1) / memoryStep * memoryStep
}

// usesSharedCPU reports whether a replica of a version is known to keep a shared CPU busy while it works.
func usesSharedCPU(v *catalog.Version) bool {
	return v.Usage.CPU.Known() && v.Usage.CPU.CPUBound() && !v.Spec.Options.UsesGPU() && v.Spec.Options.GetCpus() == 0
}

// executors describes every executor to the node manager.
func (p *Provisioner) executors() (all []*nodepool.Executor) {
	byNode := map[*replicas.Node]*nodepool.Executor{}
	for _, n := range p.config.Replicas.Nodes() {
		e := &nodepool.Executor{Name: n.Member.Name, Joined: n.Member.Joined, Draining: !n.Member.Up(), Threads: n.Capacity().Threads, Resources: n.Status().GetResources()}
		// The clock of an earlier leader may have been ahead, which must not make an executor seem older than its machine.
		if e.Joined.Before(p.loadedAt) {
			e.Joined = p.loadedAt
		}
		used := int64(e.Resources.GetMemoryBytes()) - int64(n.Status().GetAvailableMemory())
		for _, t := range n.Threads {
			if e.Load += t.Status.Utilization; t.Replica() != nil {
				e.Replicas, used = e.Replicas+1, used-int64(t.Replica().Status.Memory)
			}
		}
		e.ForeignMemory = max(0, used)
		all, byNode[n] = append(all, e), e
	}
	for v, group := range p.config.Replicas.Wanted() {
		if v == nil {
			continue
		}
		kept := int(v.Spec.Options.GetMinReplicas())
		if v.RollingOut() {
			kept = len(group)
		}
		// A function's own idle_timeout is a promise to keep its replicas. A learned one is only a bet, and is not worth a node.
		keptFor := max(recentCall, v.Spec.Options.GetIdleTimeout().AsDuration())
		slices.SortStableFunc(group, func(a, b *replicas.Replica) int {
			return cmp.Compare(a.Status.Idle.AsDuration(), b.Status.Idle.AsDuration())
		})
		for i, r := range group {
			if e := byNode[r.Thread.Node]; i < kept || r.Status.Idle.AsDuration() < keptFor {
				shape := nodepool.Shape{Request: resources.RequestOf(v.Spec.Options), CPUBound: usesSharedCPU(v) && r.Thread.Status.Utilization > 0.5}
				shape.Request.Memory = footprint(v)
				e.Work = append(e.Work, shape)
			}
		}
	}
	return all
}
