package placement

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// coldAfter is how long a replica must be idle to give way to a function that
// could do without it. Any sooner, it is just between two calls.
const coldAfter = time.Second

type victim struct {
	owner *share
	Replica
}

// victims lists the replicas that could make way for s and that eligible accepts.
func (p *planner) victims(s *share, fits func(Thread) bool, eligible func(victim) bool) (all []victim) {
	for _, owner := range p.shares {
		if owner == s || owner.Deploying || (owner.size() <= owner.Min && !s.replaces(owner)) {
			continue
		}
		for _, r := range owner.replicas {
			if v := (victim{owner, r}); fits(r.Thread) && eligible(v) {
				all = append(all, v)
			}
		}
	}
	return all
}

func (s *share) replaces(old *share) bool { return s.Deploying && s.Function == old.Function }

func (p *planner) evictIdle(s *share, fits func(Thread) bool) bool {
	idle := p.victims(s, fits, func(v victim) bool {
		return !v.owner.Queued && (v.Idle >= coldAfter || (v.Idle > 0 && s.essential()))
	})
	if idle == nil {
		return false
	}
	v := slices.MinFunc(idle, func(a, b victim) int { return byExpendability(a.Replica, b.Replica) })
	p.evict(v, s, fmt.Sprintf("evicted for %s: no thread was free, and this was the coldest, idle for %s", s.Function, v.Idle.Round(time.Millisecond)))
	return true
}

// evictBusy takes from the function that has most. Its call is not cut: the thread is free when that ends.
func (p *planner) evictBusy(s *share, fits func(Thread) bool) bool {
	busy := p.victims(s, fits, func(v victim) bool {
		evens := v.owner.size() >= s.size()+2
		return evens || s.replaces(v.owner) || (s.essential() && v.TurnOver)
	})
	if busy == nil {
		return false
	}
	v := slices.MinFunc(busy, func(a, b victim) int {
		return cmp.Or(b.owner.size()-a.owner.size(), byExpendability(a.Replica, b.Replica), a.owner.LastPinned.Compare(b.owner.LastPinned))
	})
	p.evict(v, s, fmt.Sprintf("evicted for %s: no thread was free, and it had %d replicas to this function's %d", s.Function, s.size(), v.owner.size()))
	return true
}

func (p *planner) evict(v victim, s *share, reason string) {
	p.unpin(v.owner, v.Replica, reason, s.Claim)
	s.coming = append(s.coming, v.Thread)
}
