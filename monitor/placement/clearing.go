package placement

import (
	"maps"
	"slices"
)

// clearing gathers victims, node by node, until those of one node would make room
// for a replica. Nothing is evicted before that, since half of the room is no use.
type clearing struct {
	*planner
	search  *search
	when    Availability // By which the victims will have gone.
	reason  func(victim) string
	victims map[*Node][]victim
}

// left is how many replicas a victim's function would have without those already gathered on its node.
func (c *clearing) left(v victim) int {
	left := v.owner.size()
	for _, other := range c.victims[v.Node] {
		if other.owner == v.owner {
			left--
		}
	}
	return left
}

// gather adds a victim, and reports whether those of its node would now make room.
func (c *clearing) gather(v victim) bool {
	q, n := c.search, c.node(v.Node)
	if n.spokenFor || v.owner.size()-c.left(v) >= v.owner.spare(q.share) || !q.hasCPU(n) || !n.Capacity.Fits(q.Needs) {
		return false
	}
	if c.victims == nil {
		c.victims = map[*Node][]victim{}
	}
	c.victims[v.Node] = append(c.victims[v.Node], v)
	return c.suffice(n, c.victims[v.Node])
}

// consider is gather, and makes the room if it can.
func (c *clearing) consider(v victim) bool {
	if !c.gather(v) {
		return false
	}
	q, n, victims := c.search, c.node(v.Node), c.victims[v.Node]
	for i := len(victims) - 2; i >= 0; i-- { // A large one may have made smaller ones needless.
		if fewer := slices.Delete(slices.Clone(victims), i, i+1); c.suffice(n, fewer) {
			victims = fewer
		}
	}
	for _, v := range victims {
		c.unpin(v.owner, v.Replica, c.reason(v), q.Claim)
		n.release(v.Grant, c.when)
		if v.owner.Needs != q.Needs { // Some may be left over.
			maps.DeleteFunc(c.shelves, func(on shelf, _ []*node) bool { return n.free[on.when].Fits(on.needs) })
		}
	}
	c.promise(q.share, n, c.when)
	return true
}

func (c *clearing) suffice(n *node, victims []victim) bool {
	free := n.free[c.when].Clone()
	for _, v := range victims {
		free.Give(v.Grant)
	}
	return free.Fits(c.search.Needs)
}
