package reconcile

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/hotpin/hotpin/internal/cluster/resources"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
	"github.com/hotpin/hotpin/monitor/catalog"
)

// Explain says why a function has the replicas that it has. Of a DAG, it gives only the backlog.
func (p *Planner) Explain(f *catalog.Function, now time.Time) *pb.Explanation {
	v, demand := f.Shown(), p.members.Demand()[f.Name]
	e := &pb.Explanation{Function: f.Name, Policy: v.Scaler.PolicyName()}
	if jobs := int(demand.GetJobs()); jobs > 0 {
		e.Measured = []string{fmt.Sprintf("%s waiting, the oldest for %s", english.Plural(jobs, "job is", "jobs are"), policy.Round(OldestJob(demand)))}
	}
	if v.Spec.Dag != nil {
		return e
	}
	e.Measured = append(e.Measured, f.Measured(now)...)
	if cpu := v.Usage.CPU; cpu.Known() && cpu.CPUBound() {
		e.Measured = append(e.Measured, "calls mostly compute")
	} else if cpu.Known() {
		e.Measured = append(e.Measured, "calls mostly wait")
	}
	if v.Usage.Memory > 0 {
		e.Measured = append(e.Measured, "a replica holds "+humanize.IBytes(v.Usage.Memory))
	}

	wanted := p.replicas.Wanted()[v]
	told, unlimited := v.Scaler.Explain(snapshot(wanted, 0, demand, p.members.ReportOverdue()), now)
	e.Replicas, e.Wanted, e.Reason, e.Next = uint32(len(wanted)), uint32(told.Replicas), told.Why, told.Next
	switch failure, limit := v.Failure(), v.Spec.Options.GetMaxReplicas(); {
	case v.Phase() == catalog.Rejected:
		e.Wanted, e.Reason, e.Limit, e.Next = 0, "its deploy failed", failure.Headline(), "nothing starts until it is deployed again"
	case failure != nil && demand.GetQueued() > 0:
		e.Limit, e.Next = failure.Headline(), "its jobs wait until it loads, and it is being tried again now"
		if wait := v.Scaler.Starts.RetryAt().Sub(now); wait > 0 {
			e.Next = fmt.Sprintf("its jobs wait until it loads, and it is tried again in %s", policy.Round(wait))
		}
		e.Wanted, e.Reason = 1, "one replica at a time finds out whether it loads again"
	case failure != nil:
		e.Limit, e.Next = failure.Headline(), "it is tried again, at the latest when it is called"
	case v.Shortfall.Reason != "":
		e.Limit = v.Shortfall.Reason
	case told.Replicas > len(wanted):
		e.Limit = "it waits for a replica that is leaving to give up its place"
	case unlimited > told.Replicas && demand.GetJobs() > 0: // One decision provides for only part of a long backlog, so its number would mislead.
		e.Limit = fmt.Sprintf("max_replicas is %d, and its jobs could use more", limit)
	case unlimited > told.Replicas:
		e.Limit = fmt.Sprintf("max_replicas is %d, and it would take %d", limit, unlimited)
	}
	if canary := f.Canary(); canary != nil {
		e.Measured = append(e.Measured, fmt.Sprintf("version %d is a canary, and scales by itself on %s of the calls", canary.Spec.Version, pb.FormatShare(canary.Spec.CanaryShare)))
	}
	if next := f.Deploying(); next != nil && next.Spec.IsCanary() {
		e.Next = fmt.Sprintf("version %d takes %s of the calls once it has loaded", next.Spec.Version, pb.FormatShare(next.Spec.CanaryShare))
	} else if next != nil {
		e.Next = fmt.Sprintf("version %d takes the calls once it has loaded", next.Spec.Version)
	}
	return e
}

// OldestJob returns how long the oldest of a function's jobs in storage has been due.
func OldestJob(demand *pb.Demand) time.Duration {
	return time.Duration(demand.GetOldestJobMicros()) * time.Microsecond
}

// Warnings returns what is probably a mistake in a version that has loaded.
func (p *Planner) Warnings(v *catalog.Version) (warnings []string) {
	minReplicas, needs, framework := int(v.Spec.Options.GetMinReplicas()), resources.RequestOf(v.Spec.Options), v.Usage.Framework
	fit, gpus := 0, 0
	for _, n := range p.replicas.Nodes() {
		if fit == minReplicas && (framework == "" || gpus > 0) {
			break // The other executors cannot change the answer.
		}
		left := n.Capacity()
		gpus += len(left.GPUs)
		for reservation, fits := left.Fit(needs); fits && fit < minReplicas; reservation, fits = left.Fit(needs) {
			left.Reserve(reservation)
			fit++
		}
	}
	if framework != "" && needs.GPUs == 0 && gpus > 0 {
		warnings = append(warnings, fmt.Sprintf("%s uses %s but has not asked for a GPU, so it sees none and runs on the CPU; deploy it with --gpus 1 to give it one", v.Spec.Name, framework))
	}
	if fit < minReplicas && !p.pools.Enabled() {
		warnings = append(warnings, fmt.Sprintf("%s has a min_replicas of %d, and the executors have room for %d at most; lower it, or add a node", v.Spec.Name, minReplicas, fit))
	}
	return warnings
}
