package monitor

import (
	"cmp"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/cluster/resources"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/nodepool"
	"github.com/hotpin/hotpin/monitor/placement"
)

const (
	// recentCall is how long after a call a replica still counts as work. It covers the time between reports.
	recentCall = time.Second
	// memoryStep is what a measured size is rounded up to, so that there are few shapes to pack.
	memoryStep = 32 << 20
)

// askForNodes passes on the replicas that a plan found no room for, and lets what the pools last said of them amend its limit.
func (c *core) askForNodes(v *version, limit *placement.Limit, demand *pb.Demand) nodepool.Prospect {
	claim, count := limit.Claim, limit.Unmet
	if !claim.Deploying && demand.GetQueued()+demand.GetRunning() == 0 { // A replica that is only being kept warm is not worth a machine.
		count = min(count, claim.Min-(claim.Want-claim.Hopeful-limit.Unmet))
	}
	if len(c.pools.Pools) == 0 || count <= 0 || limit.Unsure {
		return nodepool.Blocked
	}
	shape := nodepool.Shape{Request: claim.Needs, Computes: v.computes() && demand.GetQueued() > 0}
	if limit.LacksMemory {
		shape.Memory = v.footprint()
	}
	c.waiting = append(c.waiting, nodepool.Demand{ID: v.DeployId, Function: v.Name, Shape: shape, Count: count})
	verdict := c.nodes.Verdict(v.DeployId)
	if limit.Hopeless = limit.Hopeless && verdict.Prospect != nodepool.Coming; verdict.Prospect == nodepool.Coming && verdict.Reason == "" {
		if verdict.Reason = "the pools are being asked for a node"; len(claim.Replicas) == 0 {
			c.nextStep = c.now
		}
	}
	limit.Reason = "no node has room, and " + verdict.Reason
	return verdict.Prospect
}

// footprint is what a replica has declared, or else what one has been seen to hold.
func (v *version) footprint() int64 {
	if declared := v.Options.GetMemory(); declared > 0 {
		return int64(declared)
	}
	return int64(v.memory+memoryStep-1) / memoryStep * memoryStep
}

// computes reports whether a replica at work is known to keep a shared CPU busy.
func (v *version) computes() bool {
	return v.profile.Known() && v.profile.CPUBound() && !v.Options.UsesGPU() && v.Options.GetCpus() == 0
}

// executors describes them all to the node manager.
func (c *core) executors() (all []*nodepool.Executor) {
	byMember := map[*memberRecord]*nodepool.Executor{}
	for _, m := range c.tier(pb.Executor) {
		e := &nodepool.Executor{Name: m.Name, Joined: m.joined, Draining: m.state != pb.MemberUp, Threads: m.capacity().Threads, Resources: m.node.GetResources()}
		used := int64(e.Resources.GetMemoryBytes()) - int64(m.node.GetAvailableMemory())
		for _, t := range m.threads {
			if e.Load += t.Utilization; t.replica != nil {
				e.Replicas, used = e.Replicas+1, used-int64(t.replica.Memory)
			}
		}
		e.ForeignMemory = max(0, used)
		all, byMember[m] = append(all, e), e
	}
	for v, replicas := range c.liveReplicas() {
		if v == nil {
			continue
		}
		kept := int(v.Options.GetMinReplicas())
		if v.deployment != nil {
			kept = len(replicas)
		}
		slices.SortStableFunc(replicas, func(a, b *replica) int { return cmp.Compare(a.Idle.AsDuration(), b.Idle.AsDuration()) })
		for i, r := range replicas {
			// A function's own idle_timeout is a promise to keep its replicas, where a learned one is only a bet.
			if e := byMember[r.thread.node]; i < kept || r.Idle.AsDuration() < max(recentCall, v.Options.GetIdleTimeout().AsDuration()) {
				shape := nodepool.Shape{Request: resources.RequestOf(v.Options), Computes: v.computes() && r.thread.Utilization > 0.5}
				shape.Memory = v.footprint()
				e.Work = append(e.Work, shape)
			}
		}
	}
	return all
}
