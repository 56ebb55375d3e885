package placement

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/cluster/resources"
)

const (
	// coldAfter is how long a replica must be idle before it is evicted for one that is not essential.
	// Until then, it may just be between two calls.
	coldAfter = time.Second
	// minWorthRatio is how many times its victim's worth a speculative replica must have, so that the two never swap back and forth.
	minWorthRatio = 2
)

// victim is a replica that could be evicted.
type victim struct {
	owner   *versionPlan
	replica Replica
	worth   float64
}

// victimLists has the candidates for eviction, in the order in which they are tried.
type victimLists struct {
	cold, warm []victim // The replicas that have been idle for coldAfter, and for less. The least valuable come first.
	bySize     []ranked // The versions that could lose a replica. The largest come first.
	// failed has the kinds of search for a busy victim that have found none. Later searches are for larger versions, and would fail too.
	failed map[busySearch]bool
}

// ranked is a version, and the size that it had when it was last put in order.
type ranked struct {
	version *versionPlan
	size    int
}

type busySearch struct {
	request   resources.Request
	essential bool
}

// victimLists builds the lists the first time that it is called.
func (p *planner) victimLists() *victimLists {
	if p.victims != nil {
		return p.victims
	}
	l, beingReplaced := &victimLists{failed: map[busySearch]bool{}}, map[string]bool{}
	for _, v := range p.versions {
		if v.spec.Deploying {
			beingReplaced[v.spec.Function] = true
		}
	}
	for _, v := range p.versions {
		if v.spec.Deploying || len(v.kept) == 0 || (v.size() <= v.spec.Min && !beingReplaced[v.spec.Function]) {
			continue
		}
		l.bySize = append(l.bySize, ranked{v, v.size()})
		lastToGo := slices.MaxFunc(v.kept, leastBusyFirst).ID
		for _, r := range v.kept {
			candidate := victim{v, r, v.worthOf(2)}
			if r.ID == lastToGo {
				candidate.worth = v.worthOf(1)
			}
			if !v.spec.Queued && r.Idle >= max(coldAfter, v.spec.Startup) {
				l.cold = append(l.cold, candidate)
			} else if !v.spec.Queued && r.Idle > 0 {
				l.warm = append(l.warm, candidate)
			}
		}
	}
	byWorth := func(a, b victim) int {
		return cmp.Or(cmp.Compare(a.worth, b.worth), cmp.Compare(b.replica.Idle, a.replica.Idle), cmp.Compare(a.replica.ID, b.replica.ID))
	}
	slices.SortFunc(l.cold, byWorth)
	slices.SortFunc(l.warm, byWorth)
	slices.SortFunc(l.bySize, largestFirst)
	p.victims = l
	return l
}

func largestFirst(a, b ranked) int {
	return cmp.Or(b.size-a.size, a.version.spec.LastPinned.Compare(b.version.spec.LastPinned), a.version.index-b.version.index)
}

// nthLargest moves the versions that have lost replicas down the list as it meets them, which is cheaper than sorting after each eviction.
func (l *victimLists) nthLargest(n int) *versionPlan {
	for r := l.bySize[n]; r.version.size() < r.size; r = l.bySize[n] {
		r.size = r.version.size()
		after, _ := slices.BinarySearchFunc(l.bySize[n+1:], r, largestFirst)
		copy(l.bySize[n:], l.bySize[n+1:][:after])
		l.bySize[n+after] = r
	}
	return l.bySize[n].version
}

// replaces reports whether v is being deployed in place of old.
func (v *versionPlan) replaces(old *versionPlan) bool {
	return v.spec.Deploying && v.spec.Function == old.spec.Function
}

// yieldsTo reports whether v may lose a replica to another version, and that version could use the capacity.
func (v *versionPlan) yieldsTo(other *versionPlan) bool {
	return v != other && other.spec.Request.Competes(v.spec.Request) && v.spareFor(other) > 0
}

// spareFor is how many replicas v may lose to another version.
func (v *versionPlan) spareFor(other *versionPlan) int {
	if other.replaces(v) {
		return v.size()
	}
	return v.size() - v.spec.Min
}

// isPinned reports whether the plan so far has not unpinned the victim.
func (v victim) isPinned() bool {
	return slices.ContainsFunc(v.owner.kept, func(r Replica) bool { return r.ID == v.replica.ID })
}

// anyNodeHasCPU saves looking at every replica for a version that no eviction would help.
func (p *planner) anyNodeHasCPU(s *search) bool {
	return slices.ContainsFunc(p.capacity.nodes, s.hasCPU)
}

// evictIdle frees capacity by evicting cold replicas or, for an essential replica, any idle ones.
func (p *planner) evictIdle(s *search) bool {
	lists := p.victimLists()
	e := &preemption{search: s, when: AfterExit, reason: func(v victim) string {
		return fmt.Sprintf("evicted for %s: there was no room, and this was the least valuable, idle for %s",
			s.version.spec.Function, v.replica.Idle.Round(time.Millisecond))
	}}
	return p.evictFrom(e, &lists.cold) || (s.version.nextIsEssential() && p.evictFrom(e, &lists.warm))
}

func (p *planner) evictFrom(e *preemption, idle *[]victim) bool {
	asker := e.search.version
	for len(*idle) > 0 && !(*idle)[0].isPinned() {
		*idle = (*idle)[1:]
	}
	if len(*idle) == 0 || !p.anyNodeHasCPU(e.search) {
		return false
	}
	for _, v := range *idle {
		if asker.nextIsSpeculative() && minWorthRatio*v.worth >= asker.worthOf(asker.size()+1) {
			break
		}
		// A version's last replica keeps its turn, unless it has been idle for as long as a swap would take.
		mayEvict := v.replica.TurnEnded || v.replica.Idle >= v.owner.spec.Startup || e.remaining(v) > 1 || asker.spec.Deploying
		if mayEvict && v.owner.yieldsTo(asker) && v.isPinned() && p.preempt(e, v) {
			return true
		}
	}
	return false
}

// evictBusy frees capacity by evicting from the version that has the most replicas. No call is cut: the capacity is free when the call ends.
func (p *planner) evictBusy(s *search) bool {
	lists, asker, essential := p.victimLists(), s.version, s.version.nextIsEssential()
	kind := busySearch{asker.spec.Request, essential}
	if (lists.failed[kind] && !asker.spec.Deploying) || !p.anyNodeHasCPU(s) {
		return false
	}
	e := &preemption{search: s, when: AfterCall, reason: func(v victim) string {
		return fmt.Sprintf("evicted for %s, which had %d replicas to this function's %d", asker.spec.Function, asker.size(), v.owner.size())
	}}
	var midTurn []victim
	for i := range lists.bySize {
		owner := lists.nthLargest(i)
		if owner.size() < asker.size()+2 && !essential && !asker.spec.Deploying {
			break
		} else if !owner.yieldsTo(asker) {
			continue
		}
		for _, r := range slices.SortedStableFunc(slices.Values(owner.kept), leastBusyFirst) {
			v := victim{owner: owner, replica: r}
			if mayEvict := e.remaining(v) >= asker.size()+2 || asker.replaces(owner) || (essential && r.TurnEnded); !mayEvict {
				midTurn = append(midTurn, v)
			} else if p.preempt(e, v) {
				return true
			}
		}
	}
	// Small replicas that take turns on a node would never all end a turn together, so new turns there are stopped.
	for _, v := range midTurn {
		if n := p.capacity.of(v.replica.Node); essential && e.victims[n.spec] != nil && e.collect(v, n) {
			n.awaited = true
			break
		}
	}
	lists.failed[kind] = !s.lackedCPU && asker.size() >= asker.spec.Min
	return false
}
