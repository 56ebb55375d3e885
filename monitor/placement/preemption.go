package placement

import (
	"maps"
	"slices"
)

// preemption collects victims, node by node, until evicting those of one node would free enough
// for a replica. Nothing is evicted before then, since part of the capacity is of no use.
type preemption struct {
	search  *search
	when    Availability        // When the victims will have gone.
	reason  func(victim) string // Explains an eviction to users.
	victims map[*Node][]victim
}

// remaining is how many replicas a victim's version would have without the victims already collected on its node.
func (e *preemption) remaining(v victim) int {
	remaining := v.owner.size()
	for _, other := range e.victims[v.replica.Node] {
		if other.owner == v.owner {
			remaining--
		}
	}
	return remaining
}

// collect adds a victim on node n, if that could help. It reports whether the node's victims would now free enough.
func (e *preemption) collect(v victim, n *nodePlan) bool {
	asker := e.search.version
	if n.awaited || v.owner.size()-e.remaining(v) >= v.owner.spareFor(asker) || !e.search.hasCPU(n) || !n.spec.Capacity.Fits(asker.spec.Request) {
		return false
	}
	if e.victims == nil {
		e.victims = map[*Node][]victim{}
	}
	e.victims[n.spec] = append(e.victims[n.spec], v)
	return e.suffice(n, e.victims[n.spec])
}

// suffice reports whether evicting some victims from a node would free enough.
func (e *preemption) suffice(n *nodePlan, victims []victim) bool {
	free := n.free[e.when].Clone()
	for _, v := range victims {
		free.Release(v.replica.Reservation)
	}
	return free.Fits(e.search.version.spec.Request)
}

// preempt collects a victim. If its node's victims then suffice, preempt evicts them, reserves their capacity and reports true.
func (p *planner) preempt(e *preemption, last victim) bool {
	asker, n := e.search.version, p.capacity.of(last.replica.Node)
	if !e.collect(last, n) {
		return false
	}
	victims := e.victims[n.spec]
	for i := len(victims) - 2; i >= 0; i-- { // A large victim may have made smaller ones needless.
		if fewer := slices.Delete(slices.Clone(victims), i, i+1); e.suffice(n, fewer) {
			victims = fewer
		}
	}
	for _, v := range victims {
		p.unpin(v.owner, v.replica, e.reason(v), asker.spec)
		n.release(v.replica.Reservation, e.when)
		if v.owner.spec.Request != asker.spec.Request { // What is left over may fit requests for which the node had been ruled out.
			maps.DeleteFunc(p.capacity.candidates, func(q fitQuery, _ []*nodePlan) bool { return n.free[q.when].Fits(q.request) })
		}
	}
	p.capacity.reserve(asker, n, e.when)
	return true
}
