package placement

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/cluster/resources"
)

// coldAfter is the least that a replica must be idle to give way to a function that
// could do without it. Any sooner, it is just between two calls.
const coldAfter = time.Second

// clearlyMore is how many times its victim's worth a hopeful replica must have, so that two never swap back and forth.
const clearlyMore = 2

type victim struct {
	owner *share
	Replica
	worth float64
}

// evictions is who could make way, in order. It is worked out when the first needs to, so a plan with room costs nothing for it.
type evictions struct {
	listed     bool
	cold, warm []victim // Idle for coldAfter, or for less. The least valuable are first.
	crowded    []holder // The largest are first.
	// fruitless has the kinds of search for a busy replica that have failed. Later ones are for larger functions, and would too.
	fruitless map[busySearch]bool
}

type holder struct {
	*share
	held int // When it was last put in order.
}

type busySearch struct {
	needs     resources.Request
	essential bool
}

func (p *planner) listVictims() {
	if p.listed {
		return
	}
	p.listed, p.fruitless = true, map[busySearch]bool{}
	replaced := map[string]bool{}
	for _, s := range p.shares {
		if s.Deploying {
			replaced[s.Function] = true
		}
	}
	for _, s := range p.shares {
		if s.Deploying || len(s.replicas) == 0 || (s.size() <= s.Min && !replaced[s.Function]) {
			continue
		}
		p.crowded = append(p.crowded, holder{s, s.size()})
		last := slices.MaxFunc(s.replicas, byExpendability).ID
		for _, r := range s.replicas {
			v := victim{s, r, s.worthOf(2)}
			if r.ID == last {
				v.worth = s.worthOf(1)
			}
			if !s.Queued && r.Idle >= max(coldAfter, s.Startup) {
				p.cold = append(p.cold, v)
			} else if !s.Queued && r.Idle > 0 {
				p.warm = append(p.warm, v)
			}
		}
	}
	byWorth := func(a, b victim) int {
		return cmp.Or(cmp.Compare(a.worth, b.worth), cmp.Compare(b.Idle, a.Idle), cmp.Compare(a.ID, b.ID))
	}
	slices.SortFunc(p.cold, byWorth)
	slices.SortFunc(p.warm, byWorth)
	slices.SortFunc(p.crowded, largestFirst)
}

func largestFirst(a, b holder) int {
	return cmp.Or(b.held-a.held, a.LastPinned.Compare(b.LastPinned), a.index-b.index)
}

func (s *share) replaces(old *share) bool { return s.Deploying && s.Function == old.Function }

func (s *share) yieldsTo(other *share) bool {
	return s != other && other.Needs.Competes(s.Needs) && s.spare(other) > 0
}

// spare is how many replicas it can give up to another.
func (s *share) spare(other *share) int {
	if other.replaces(s) {
		return s.size()
	}
	return s.size() - s.Min
}

func (s *share) has(id uint64) bool {
	return slices.ContainsFunc(s.replicas, func(r Replica) bool { return r.ID == id })
}

// anyNodeHasCPU saves a look at every replica for a function that no eviction would help.
func (p *planner) anyNodeHasCPU(q *search) bool {
	return slices.ContainsFunc(p.nodes, q.hasCPU)
}

func (p *planner) evictIdle(q *search) bool {
	p.listVictims()
	c := &clearing{planner: p, search: q, when: Soon, reason: func(v victim) string {
		return fmt.Sprintf("evicted for %s: there was no room, and this was the least valuable, idle for %s", q.Function, v.Idle.Round(time.Millisecond))
	}}
	return c.considerIdle(&p.cold) || (q.essential() && c.considerIdle(&p.warm))
}

func (c *clearing) considerIdle(idle *[]victim) bool {
	q := c.search
	for len(*idle) > 0 && !(*idle)[0].owner.has((*idle)[0].ID) {
		*idle = (*idle)[1:]
	}
	if len(*idle) == 0 || !c.anyNodeHasCPU(q) {
		return false
	}
	for _, v := range *idle {
		if q.hopeful() && clearlyMore*v.worth >= q.worthOf(q.size()+1) {
			break
		}
		// A function's last replica has its turn, unless it has been idle for as long as a swap would take.
		hadTurn := v.TurnOver || v.Idle >= v.owner.Startup || c.left(v) > 1 || q.Deploying
		if hadTurn && v.owner.yieldsTo(q.share) && v.owner.has(v.ID) && c.consider(v) {
			return true
		}
	}
	return false
}

// evictBusy takes from the function that has most. Its call is not cut: the room is free when that ends.
func (p *planner) evictBusy(q *search) bool {
	p.listVictims()
	essential := q.essential()
	kind := busySearch{q.Needs, essential}
	if (p.fruitless[kind] && !q.Deploying) || !p.anyNodeHasCPU(q) {
		return false
	}
	c := &clearing{planner: p, search: q, when: Later, reason: func(v victim) string {
		return fmt.Sprintf("evicted for %s, which had %d replicas to this function's %d", q.Function, q.size(), v.owner.size())
	}}
	var inTurn []victim
	for i := range p.crowded {
		owner := p.nthLargest(i)
		if owner.size() < q.size()+2 && !essential && !q.Deploying {
			break
		} else if !owner.yieldsTo(q.share) {
			continue
		}
		for _, r := range slices.SortedStableFunc(slices.Values(owner.replicas), byExpendability) {
			v := victim{owner: owner, Replica: r}
			if mayGo := c.left(v) >= q.size()+2 || q.replaces(owner) || (essential && r.TurnOver); !mayGo {
				inTurn = append(inTurn, v)
			} else if c.consider(v) {
				return true
			}
		}
	}
	// Smaller functions that take turns would never all be at the end of one together.
	for _, v := range inTurn {
		if essential && c.victims[v.Node] != nil && c.gather(v) {
			p.node(v.Node).spokenFor = true
			break
		}
	}
	p.fruitless[kind] = !q.lackedCPU && q.size() >= q.Min
	return false
}

// nthLargest moves those that have lost replicas down as it meets them, which is cheaper than sorting after each eviction.
func (p *planner) nthLargest(n int) *share {
	for h := p.crowded[n]; h.size() < h.held; h = p.crowded[n] {
		h.held = h.size()
		after, _ := slices.BinarySearchFunc(p.crowded[n+1:], h, largestFirst)
		copy(p.crowded[n:], p.crowded[n+1:][:after])
		p.crowded[n+after] = h
	}
	return p.crowded[n].share
}
