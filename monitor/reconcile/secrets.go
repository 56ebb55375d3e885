package reconcile

import (
	"time"

	"github.com/hotpin/hotpin/monitor/placement"
	"github.com/hotpin/hotpin/monitor/replicas"
)

// retireOutdated unpins the replicas that have the old value of a secret, once their successors have all loaded.
// One that takes no calls yet goes at once. It reports whether there were any such replicas.
func (p *Planner) retireOutdated(now time.Time) bool {
	if !p.replicas.MarkOutdated() {
		return false
	}
	for v, group := range p.replicas.Wanted() {
		outdated, successors := partition(group, (*replicas.Replica).Outdated)
		succeeded := successors != nil && allReady(successors)
		for i, r := range outdated {
			if !succeeded && r.Ready() && !v.RollingOut() {
				continue
			}
			p.replicas.Unpin(r, nil, "it has the old value of a secret")
			if i >= len(successors) {
				v.Scaler.Replacements.Add(replicas.Renewing, now)
			}
		}
	}
	return true
}

// addSuccessors asks for replicas to take over from the outdated ones. They are placed as a new version's
// are, so the outdated replicas go on serving, unless one must make room for the first successor.
func (in *input) addSuccessors() {
	for _, old := range in.versions {
		outdated, successors := partition(old.Replicas, func(r placement.Replica) bool { return in.replicaOf[r.ID].Outdated() })
		if outdated == nil || old.Want == 0 {
			continue
		}
		v, next := in.versionOf[old], new(*old)
		next.Replicas, next.Deploying, next.Reason = successors, true, replicas.Renewing
		next.Want, next.Speculative = v.Scaler.Successors(len(successors), min(old.Want, len(outdated)), in.now), 0
		old.Replicas, old.Want, old.Speculative = outdated, len(outdated), 0
		in.versions, in.versionOf[next] = append(in.versions, next), v
	}
}

func partition[T any](all []T, match func(T) bool) (matching, others []T) {
	for _, item := range all {
		if match(item) {
			matching = append(matching, item)
		} else {
			others = append(others, item)
		}
	}
	return matching, others
}
