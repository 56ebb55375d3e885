package placement

import (
	"cmp"
	"container/heap"
	"slices"

	"github.com/hotpin/hotpin/internal/cluster/resources"
	"github.com/hotpin/hotpin/monitor/order"
)

// share is a claim as the plan so far leaves it.
type share struct {
	*Claim
	index    int
	replicas []Replica // Those that stay.
	coming   []Replica // Pinned by this plan, or being freed for it.
}

func (s *share) size() int { return len(s.replicas) + len(s.coming) }

// hopeful reports whether the next replica is for calls that may come.
func (s *share) hopeful() bool { return s.size() >= s.Want-s.Hopeful }

// essential reports whether the next replica is one that the function cannot do without.
func (s *share) essential() bool {
	return s.size() < s.Min || (!s.hopeful() && s.coming == nil && !slices.ContainsFunc(s.replicas, func(r Replica) bool { return !r.Blocked }))
}

// unblocks reports whether the next replica is one that others wait for. Room that is held back for anyone else may never be completed without it.
func (s *share) unblocks() bool { return s.Awaited && s.essential() }

// worthOf is that of the function's nth replica. Those after the first are held only as long as they just pay.
func (s *share) worthOf(n int) float64 {
	if n > 1 {
		return min(1, s.Worth)
	}
	return s.Worth
}

type planner struct {
	Actions
	shares []*share
	stock
	evictions
	searches  int
	byName    map[string][]*share // Nil until a function has a companion.
	shortages map[resources.Request]shortage
}

// Plan returns the actions that bring the claims nearest to what they want.
func Plan(claims []*Claim, nodes []*Node) Actions {
	p := &planner{shares: make([]*share, len(claims)), stock: newStock(nodes, claims), shortages: map[resources.Request]shortage{}}
	var needy byNeed
	for i, claim := range claims {
		s := &share{Claim: claim, index: i, replicas: claim.Replicas}
		p.shares[i] = s
		for _, r := range s.replicas {
			p.occupy(s, r, 1)
		}
		p.shrink(s)
		if s.size() < s.Want {
			needy = append(needy, s)
		}
	}
	// One replica at a time, so that the functions grow evenly.
	for heap.Init(&needy); len(needy) > 0; {
		if s := needy[0]; p.grow(s) && s.size() < s.Want {
			heap.Fix(&needy, 0)
		} else {
			heap.Pop(&needy)
		}
	}
	for _, s := range p.shares {
		p.gather(s)
	}
	return p.Actions
}

// byNeed is a heap.
type byNeed []*share

func (h byNeed) Len() int      { return len(h) }
func (h byNeed) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *byNeed) Push(s any)   { *h = append(*h, s.(*share)) }
func (h *byNeed) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

func (h byNeed) Less(i, j int) bool {
	a, b := h[i], h[j]
	rank := cmp.Or(
		order.TrueFirst(a.unblocks(), b.unblocks()),
		order.TrueFirst(a.Deploying, b.Deploying),
		order.TrueFirst(a.size() < a.Min, b.size() < b.Min),
		order.TrueFirst(!a.hopeful(), !b.hopeful()),
		a.size()-b.size(),
	)
	if rank == 0 && a.hopeful() {
		rank = cmp.Compare(b.Worth, a.Worth)
	}
	return cmp.Or(rank, a.LastPinned.Compare(b.LastPinned), a.index-b.index) < 0
}

// byExpendability puts the longest idle first, then those starting, then those in the youngest call.
func byExpendability(a, b Replica) int {
	return cmp.Or(cmp.Compare(b.Idle, a.Idle), order.TrueFirst(a.Starting, b.Starting), cmp.Compare(a.CallAge, b.CallAge))
}

func (p *planner) shrink(s *share) {
	for len(s.replicas) > s.Want {
		// One that is still starting goes first, so that a ready one is never given up for it.
		r := slices.MinFunc(s.replicas, func(a, b Replica) int { return cmp.Or(order.TrueFirst(a.Starting, b.Starting), byExpendability(a, b)) })
		p.unpin(s, r, s.Reason, nil)
		when := Later
		if r.Idle > 0 || r.Starting {
			when = Soon
		}
		p.node(r.Node).release(r.Grant, when)
	}
}

func (p *planner) unpin(s *share, r Replica, reason string, forClaim *Claim) {
	s.replicas = slices.DeleteFunc(slices.Clone(s.replicas), func(other Replica) bool { return other.ID == r.ID })
	p.occupy(s, r, -1)
	p.Unpins = append(p.Unpins, Unpin{r.ID, reason, forClaim})
}

// grow finds room for one more replica of s, by the least disruptive means, or records why there is none.
func (p *planner) grow(s *share) bool {
	q := p.seek(s)
	take := func(when Availability) bool { return p.takeVacancy(q, when) }
	switch {
	case s.Deploying && s.size() > 0:
		return take(Now)
	case take(Now), take(Soon), p.evictIdle(q), take(Later):
		return true
	case s.hopeful():
	case s.essential() && q.lackedMemory && p.takeVacancy(q.whateverTheMemory(), Now): // What is free is only an estimate.
		return true
	case s.essential() && p.evictBusy(q): // It must not starve behind one long call.
		return true
	case take(Someday), !s.essential() && p.evictBusy(q):
		return true
	}
	p.Limits = append(p.Limits, p.explain(q))
	return false
}
