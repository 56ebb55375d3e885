package reconcile

import (
	"fmt"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/cluster/resources"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/catalog"
	"github.com/hotpin/hotpin/monitor/membership"
	"github.com/hotpin/hotpin/monitor/replicas"
)

// lastResortInterval spaces the pins of one version on a draining node, in case they fail.
const lastResortInterval = time.Second

// Evacuate tells each thread of a draining executor to depart, once its replica can be spared.
// It calls release for an executor when all its threads have acknowledged that.
func Evacuate(members *membership.Table, table *replicas.Table, release func(*membership.Member, *pb.Departure), now time.Time) {
	draining := slices.DeleteFunc(slices.Clone(table.Nodes()), func(n *replicas.Node) bool { return n.Member.Report.State != pb.MemberDraining })
	if len(draining) == 0 {
		return
	}
	wanted, demand := table.Wanted(), members.Demand()
	for _, n := range draining {
		// A replica of last resort stays for as long as any other on its node might call it.
		hasCallers := slices.ContainsFunc(n.Threads, func(t *replicas.Thread) bool { return t.Replica() != nil && !t.Replica().LastResort() })
		for _, t := range n.Threads {
			switch r := t.Replica(); {
			case t.Departing(), r != nil && r.LastResort() && hasCallers:
			case r == nil || r.LastResort() || !r.Serving() || canSpare(table.VersionOf(r), wanted, demand):
				t.Depart(func() {
					release(n.Member, &pb.Departure{Reason: fmt.Sprintf("left: all %d of its threads acknowledged their departure", len(n.Threads))})
				})
			}
		}
		if hasCallers {
			pinAwaited(table, n, now)
		}
	}
}

// canSpare reports whether a version's replica on a draining node has been replaced, as far as it can be.
func canSpare(v *catalog.Version, wanted replicas.ByVersion, demand map[string]*pb.Demand) bool {
	switch {
	case v == nil:
		return true
	case !allReady(wanted[v]):
		return false
	case !v.Scaler.Replacements.Pending():
		return true
	case len(wanted[v]) > 0:
		return v.Shortfall.Reason != ""
	}
	// With nowhere else to run, the replica serves the calls that are waiting. The jobs in storage can wait for another node.
	noReplacement := v.Shortfall.Unschedulable() || (v.Shortfall.Reason != "" && v.Shortfall.Unmet == 0)
	return noReplacement && v.Demand(demand).GetQueued() == v.Demand(demand).GetJobs()
}

// pinAwaited starts on a draining node the functions that its calls wait for, if those can run nowhere else.
func pinAwaited(table *replicas.Table, n *replicas.Node, now time.Time) {
	for _, t := range n.Threads {
		if t.Replica() == nil {
			continue
		}
		for _, v := range table.AwaitedBy(t.Replica()) {
			if v.Spec.Dag != nil || now.Sub(v.Pins.Last) < lastResortInterval || canRunElsewhere(table, v) {
				continue
			}
			if reservation, fits := n.Fits(resources.RequestOf(v.Spec.Options), func(*replicas.Replica) bool { return true }); fits {
				table.Pin(v, n, reservation, fmt.Sprintf("a call on %s, which is leaving, waits for it", n.Member.Name))
			}
		}
	}
}

// canRunElsewhere reports whether a version has a replica that takes calls or is starting, or fits on an executor that stays.
func canRunElsewhere(table *replicas.Table, v *catalog.Version) bool {
	for r := range table.All() {
		if table.VersionOf(r) == v && (r.Serving() || (r.Status.State == pb.ReplicaStarting && !r.Thread.Departing())) {
			return true
		}
	}
	return slices.ContainsFunc(table.Nodes(), func(n *replicas.Node) bool {
		empty := n.Capacity()
		return n.Member.Up() && empty.Fits(resources.RequestOf(v.Spec.Options))
	})
}
