package monitor

import (
	"fmt"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/cluster/resources"
	pb "github.com/hotpin/hotpin/messages"
)

// deadlockPatience outlasts several reports, so that a deadlock is not just a picture that is out of date.
const deadlockPatience = 1500 * time.Millisecond

// findDeadlocks marks the functions whose queued calls can never start, because
// each thread that could run them is held by a call that waits for such a call.
// It supposes that all are so, and clears each that is not until none is left to clear.
func (c *core) findDeadlocks(awake []*function, live map[*version][]*replica, demand map[string]*pb.Demand) {
	suspects := slices.DeleteFunc(c.awaitedVersions(), func(v *version) bool { return demand[v.Name].GetQueued() == 0 })
	stuck := func(r *replica) bool {
		return slices.ContainsFunc(c.awaitedBy(r), func(v *version) bool { return slices.Contains(suspects, v) })
	}
	for {
		i := slices.IndexFunc(suspects, func(v *version) bool { return c.couldRun(v, live, stuck) })
		if i < 0 {
			break
		}
		suspects = slices.Delete(suspects, i, i+1)
	}
	for _, f := range awake {
		if v := f.current; v != nil && !slices.Contains(suspects, v) {
			v.stuckSince = time.Time{}
		} else if v != nil && v.stuckSince.IsZero() {
			v.stuckSince = c.now
		}
	}
}

// awaitedVersions returns those that any replica's calls wait for.
func (c *core) awaitedVersions() (awaited []*version) {
	for r := range c.replicas() {
		for _, v := range c.awaitedBy(r) {
			if !slices.Contains(awaited, v) {
				awaited = append(awaited, v)
			}
		}
	}
	return awaited
}

// awaitedBy returns the functions that a replica's calls wait for, with a DAG's steps in its place.
func (c *core) awaitedBy(r *replica) (awaited []*version) {
	names := slices.Clone(r.Awaits)
	for i := 0; i < len(names); i++ {
		if f := c.functions[names[i]]; f != nil && f.storedID() != 0 {
			if awaited = append(awaited, f.current); i < len(r.Awaits) {
				names = append(names, f.current.Dag.Functions()...)
			}
		}
	}
	return awaited
}

// couldRun reports whether a function has a replica that will be free, or can get room for one.
func (c *core) couldRun(v *version, live map[*version][]*replica, stuck func(*replica) bool) bool {
	if slices.ContainsFunc(live[v], func(r *replica) bool { return !r.Blocked || !stuck(r) }) {
		return true
	}
	if v.atMaxReplicas(live) {
		return false
	}
	obtainable := func(r *replica) bool {
		owner := c.versionOf(r)
		return !stuck(r) && (r.leaving || owner == nil || len(live[owner]) > int(owner.Options.GetMinReplicas()))
	}
	return slices.ContainsFunc(c.members, func(m *memberRecord) bool {
		left := m.capacity()
		for _, t := range m.threads {
			if t.replica != nil && !obtainable(t.replica) {
				left.Take(t.replica.Grant)
			}
		}
		return m.state == pb.MemberUp && left.Fits(resources.RequestOf(v.Options))
	})
}

func (v *version) atMaxReplicas(live map[*version][]*replica) bool {
	limit := int(v.Options.GetMaxReplicas())
	return limit > 0 && len(live[v]) >= limit
}

// deadlock returns the error for a function's nested calls, or nil if they may wait.
func (c *core) deadlock(v *version) *pb.Error {
	if v.stuckSince.IsZero() || c.now.Sub(v.stuckSince) < deadlockPatience {
		return nil
	}
	cause := "every cpu thread that it could have is held by a call that waits for another call; add threads, or limit the caller with max_replicas"
	if needs := resources.RequestOf(v.Options); needs != (resources.Request{}) {
		cause = fmt.Sprintf("it needs %s, and calls that wait for other calls leave no node with that; add a node, or limit the caller with max_replicas", needs)
	}
	if v.atMaxReplicas(c.limitedReplicas(c.liveReplicas())) {
		cause = fmt.Sprintf("it has its max_replicas of %d, and each is held by a call that waits for another call; raise max_replicas or concurrency", v.Options.MaxReplicas)
	}
	return pb.Errorf(pb.ErrNoCapacity, "%s has nowhere to run: %s", v.Name, cause)
}
