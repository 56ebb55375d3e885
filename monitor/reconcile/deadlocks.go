package reconcile

import (
	"fmt"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/cluster/resources"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/catalog"
	"github.com/hotpin/hotpin/monitor/replicas"
)

// counted is the replicas that count against max_replicas.
type counted struct{ wanted, recycling replicas.ByVersion }

func (c counted) of(v *catalog.Version) []*replicas.Replica {
	return slices.Concat(c.wanted[v], c.recycling[v])
}

func (c counted) count(v *catalog.Version) int { return len(c.wanted[v]) + len(c.recycling[v]) }

func (c counted) atMax(v *catalog.Version) bool {
	limit := int(v.Spec.Options.GetMaxReplicas())
	return limit > 0 && c.count(v) >= limit
}

// markDeadlocks finds the functions whose queued calls can never start, because each thread that could run them is held
// by a call that waits for such a call. It suspects every awaited function, and clears suspects until it can clear no more.
func markDeadlocks(table *replicas.Table, active []*catalog.Function, c counted, demand map[string]*pb.Demand, now time.Time) {
	suspects := slices.DeleteFunc(awaitedVersions(table), func(v *catalog.Version) bool { return v.Demand(demand).GetQueued() == 0 })
	stuck := func(r *replicas.Replica) bool {
		return slices.ContainsFunc(table.AwaitedBy(r), func(v *catalog.Version) bool { return slices.Contains(suspects, v) })
	}
	for {
		i := slices.IndexFunc(suspects, func(v *catalog.Version) bool { return couldRun(table, v, c, stuck) })
		if i < 0 {
			break
		}
		suspects = slices.Delete(suspects, i, i+1)
	}
	for _, f := range active {
		for v := range f.Serving {
			v.Shortfall.SetDeadlocked(slices.Contains(suspects, v), now)
		}
	}
}

// awaitedVersions returns the versions that any replica's calls wait for.
func awaitedVersions(table *replicas.Table) (awaited []*catalog.Version) {
	for r := range table.All() {
		for _, v := range table.AwaitedBy(r) {
			if !slices.Contains(awaited, v) {
				awaited = append(awaited, v)
			}
		}
	}
	return awaited
}

// couldRun reports whether a version has a replica that will be free, or can get room for one.
func couldRun(table *replicas.Table, v *catalog.Version, c counted, stuck func(*replicas.Replica) bool) bool {
	if slices.ContainsFunc(c.of(v), func(r *replicas.Replica) bool { return !r.Status.Blocked || !stuck(r) }) {
		return true
	}
	stays := func(r *replicas.Replica) bool {
		owner := table.VersionOf(r)
		return stuck(r) || (r.Wanted() && owner != nil && c.count(owner) <= int(owner.Spec.Options.GetMinReplicas()))
	}
	return !c.atMax(v) && slices.ContainsFunc(table.Nodes(), func(n *replicas.Node) bool {
		_, fits := n.Fits(resources.RequestOf(v.Spec.Options), stays)
		return fits && n.Member.Up()
	})
}

// deadlockError returns the error for the nested calls of a version that is in a deadlock.
func deadlockError(table *replicas.Table, v *catalog.Version) *pb.Error {
	switch needs := resources.RequestOf(v.Spec.Options); {
	case counted{table.Wanted(), table.Recycling()}.atMax(v):
		return noCapacity(v, fmt.Sprintf("it has its max_replicas of %d, and each is held by a call that waits for another call; raise max_replicas or concurrency", v.Spec.Options.MaxReplicas))
	case needs != resources.Request{}:
		return noCapacity(v, fmt.Sprintf("it needs %s, and calls that wait for other calls leave no node with that; add a node, or limit the caller with max_replicas", needs))
	}
	return noCapacity(v, "every cpu thread that it could have is held by a call that waits for another call; add threads, or limit the caller with max_replicas")
}
