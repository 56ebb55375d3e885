package placement

import (
	"cmp"
	"container/heap"
	"slices"

	"github.com/hotpin/hotpin/internal/cluster/resources"
)

// versionPlan is a function version as it would be after the actions planned so far.
type versionPlan struct {
	spec   *Version
	index  int       // Its place in the input, which is the last tie-break.
	kept   []Replica // The replicas that it has and keeps.
	coming []Replica // The replicas that this plan pins, or frees capacity for.
}

func (v *versionPlan) size() int { return len(v.kept) + len(v.coming) }

// nextIsSpeculative reports whether the next replica is only for calls that may come.
func (v *versionPlan) nextIsSpeculative() bool { return v.size() >= v.spec.Want-v.spec.Speculative }

// nextIsEssential reports whether the next replica is within the minimum, or would be the only one that can take a call.
func (v *versionPlan) nextIsEssential() bool {
	return v.size() < v.spec.Min ||
		(!v.nextIsSpeculative() && v.coming == nil && !slices.ContainsFunc(v.kept, func(r Replica) bool { return !r.Blocked }))
}

// nextUnblocks reports whether other replicas are waiting for the next replica. It is placed first, because
// capacity that is held back for any other version may never become free without it.
func (v *versionPlan) nextUnblocks() bool { return v.spec.Awaited && v.nextIsEssential() }

// worthOf returns the worth of the version's nth replica. Replicas after the first are kept only while they just pay for themselves.
func (v *versionPlan) worthOf(n int) float64 {
	if n > 1 {
		return min(1, v.spec.Worth)
	}
	return v.spec.Worth
}

// planner holds the state of one call of [Plan].
type planner struct {
	actions  Actions
	versions []*versionPlan
	capacity freeCapacity
	searches int // How many have begun.

	// These are built only when first needed, so a plan with enough capacity pays nothing for them.
	victims   *victimLists
	byName    map[string][]*versionPlan
	shortages map[resources.Request]shortage
}

// Plan returns the actions that bring the versions nearest to the numbers of replicas that they want.
func Plan(versions []*Version, nodes []*Node) Actions {
	p := &planner{versions: make([]*versionPlan, len(versions)), capacity: newFreeCapacity(nodes, versions), shortages: map[resources.Request]shortage{}}
	var growing byPriority
	for i, spec := range versions {
		v := &versionPlan{spec: spec, index: i, kept: spec.Replicas}
		p.versions[i] = v
		for _, r := range v.kept {
			p.capacity.countLoad(v, r, 1)
		}
		if p.shrink(v); v.size() < spec.Want {
			growing = append(growing, v)
		}
	}
	// Replicas are added one at a time, so that the versions grow evenly.
	for heap.Init(&growing); len(growing) > 0; {
		if v := growing[0]; p.grow(v) && v.size() < v.spec.Want {
			heap.Fix(&growing, 0)
		} else {
			heap.Pop(&growing)
		}
	}
	for _, v := range p.versions {
		p.colocate(v)
	}
	return p.actions
}

// byPriority is a heap whose top is the version that should get the next replica.
type byPriority []*versionPlan

func (h byPriority) Len() int      { return len(h) }
func (h byPriority) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *byPriority) Push(v any)   { *h = append(*h, v.(*versionPlan)) }
func (h *byPriority) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

func (h byPriority) Less(i, j int) bool {
	a, b := h[i], h[j]
	order := cmp.Or(
		trueFirst(a.nextUnblocks(), b.nextUnblocks()),
		trueFirst(a.spec.Deploying, b.spec.Deploying),
		trueFirst(a.size() < a.spec.Min, b.size() < b.spec.Min),
		trueFirst(!a.nextIsSpeculative(), !b.nextIsSpeculative()),
		a.size()-b.size(),
	)
	if order == 0 && a.nextIsSpeculative() {
		order = cmp.Compare(b.spec.Worth, a.spec.Worth)
	}
	return cmp.Or(order, a.spec.LastPinned.Compare(b.spec.LastPinned), a.index-b.index) < 0
}

// trueFirst compares as [cmp.Compare] does, with true before false.
func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// leastBusyFirst orders replicas: the longest idle, then those that are starting, then those in the youngest call.
func leastBusyFirst(a, b Replica) int {
	return cmp.Or(cmp.Compare(b.Idle, a.Idle), trueFirst(a.Starting, b.Starting), cmp.Compare(a.CallAge, b.CallAge))
}

// shrink unpins the replicas that a version has beyond those that it wants.
func (p *planner) shrink(v *versionPlan) {
	for len(v.kept) > v.spec.Want {
		// A replica that is still starting goes first, so that a ready one is never given up for it.
		r := slices.MinFunc(v.kept, func(a, b Replica) int { return cmp.Or(trueFirst(a.Starting, b.Starting), leastBusyFirst(a, b)) })
		p.unpin(v, r, v.spec.Reason, nil)
		when := AfterCall
		if r.Idle > 0 || r.Starting {
			when = AfterExit
		}
		p.capacity.of(r.Node).release(r.Reservation, when)
	}
}

func (p *planner) unpin(v *versionPlan, r Replica, reason string, beneficiary *Version) {
	v.kept = slices.DeleteFunc(slices.Clone(v.kept), func(other Replica) bool { return other.ID == r.ID })
	p.capacity.countLoad(v, r, -1)
	p.actions.Unpins = append(p.actions.Unpins, Unpin{r.ID, reason, beneficiary})
}

// grow finds capacity for one more replica, by the least disruptive means. If there is none, it records why and reports false.
func (p *planner) grow(v *versionPlan) bool {
	s := p.newSearch(v)
	take := func(when Availability) bool { return p.takeFree(s, when, p.nodesToJoin(v), false) }
	takeIgnoringMemory := func() bool { s.needsMemory = false; return take(Now) }
	switch {
	case v.spec.Deploying && v.size() > 0:
		return take(Now)
	case take(Now), take(AfterExit), p.evictIdle(s), take(AfterCall):
		return true
	case v.nextIsSpeculative():
	case v.nextIsEssential() && s.lackedMemory && takeIgnoringMemory(): // A node's free memory is only an estimate.
		return true
	case v.nextIsEssential() && p.evictBusy(s): // The version must not starve behind one long call.
		return true
	case take(AfterLongCall), !v.nextIsEssential() && p.evictBusy(s):
		return true
	}
	p.actions.Shortfalls = append(p.actions.Shortfalls, p.explain(s))
	return false
}
