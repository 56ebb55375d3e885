package allocate

import (
	"cmp"
	"context"
	"slices"
)

// Greedy places each new workload in turn, and never moves one. It takes the
// nearest group of CPUs that has room, in the emptiest package, a whole core at a time.
type Greedy struct{}

// Place fails only for a problem that has no solution.
func (Greedy) Place(_ context.Context, p Problem) (Placement, error) {
	if err := p.Validate(); err != nil {
		return nil, err
	}
	b := newBoard(p)
	return b.placement(b.greedy()), nil
}

func (b *board) greedy() layout {
	l := slices.Clone(b.present)
	for i, w := range b.workloads {
		if len(w.Present) == 0 {
			b.seat(l, i, b.groups[0].span)
		}
	}
	return l
}

// seat gives a workload vacant places within a span, and reports false if there are too few.
func (b *board) seat(l layout, workload int, within span) bool {
	s := &seating{board: b, layout: l, workload: workload, open: make([]bool, len(l))}
	for place, owner := range l {
		s.open[place] = owner == vacant
	}
	size := b.workloads[workload].Size
	if len(s.places(within, s.isOpen)) < size {
		return false
	}
	s.fill(within, size)
	return true
}

// seating is the search for one workload's places.
type seating struct {
	*board
	layout   layout
	workload int
	open     []bool
}

func (s *seating) isOpen(place int) bool { return s.open[place] }

func (s *seating) onOpenCore(place int) bool {
	core := s.coreOf[place]
	return !slices.Contains(s.open[core.from:core.to], false)
}

func (s *seating) onFastOpenCore(place int) bool {
	return !s.cpus[place].Efficiency && s.onOpenCore(place)
}

func (s *seating) places(within span, test func(int) bool) (places []int) {
	for place := within.from; place < within.to; place++ {
		if test(place) {
			places = append(places, place)
		}
	}
	return places
}

func (s *seating) take(places []int) {
	for _, place := range places {
		s.layout[place], s.open[place] = s.workload, false
	}
}

func (s *seating) fill(within span, size int) {
	g := s.bestGroup(within, size)
	if g.parts == nil {
		places := s.places(g.span, s.isOpen)
		slices.SortStableFunc(places, func(a, b int) int { return slices.Compare(s.rankPlace(a), s.rankPlace(b)) })
		s.take(places[:size])
		return
	}
	// It will be split whatever is done, so at least it need share no core.
	if len(s.places(g.span, s.onOpenCore)) >= size {
		for _, place := range s.places(g.span, func(place int) bool { return !s.onOpenCore(place) }) {
			s.open[place] = false
		}
	}
	roomiest := slices.MinFunc(g.parts, func(a, b span) int { return len(s.places(b, s.isOpen)) - len(s.places(a, s.isOpen)) })
	places := s.places(roomiest, s.isOpen)
	s.take(places)
	s.fill(g.span, size-len(places))
}

func (s *seating) bestGroup(within span, size int) (best group) {
	var bestRank []int
	for _, g := range s.groups {
		if within.holds(g.span) && len(s.places(g.span, s.isOpen)) >= size {
			if rank := s.rankGroup(g, size); bestRank == nil || slices.Compare(rank, bestRank) < 0 {
				best, bestRank = g, rank
			}
		}
	}
	return best
}

// rankGroup lists what is wrong with a group, the worst first.
func (s *seating) rankGroup(g group, size int) []int {
	inItsPackage := func(place int) bool { return s.open[place] && s.packageOf[place] == s.packageOf[g.from] }
	return []int{
		count(s.places(g.span, func(place int) bool { return s.isFar(s.workload, place) }) != nil),
		count(g.Packages), count(g.Nodes), count(g.L3s),
		count(len(s.places(g.span, s.onOpenCore)) < size),
		count(len(s.places(g.span, s.onFastOpenCore)) < size),
		-len(s.places(s.groups[0].span, inItsPackage)),
		len(s.places(g.span, s.isOpen)), // The tightest, which leaves the others whole for larger workloads.
	}
}

func (s *seating) rankPlace(place int) []int {
	return []int{count(!s.onOpenCore(place)), count(s.cpus[place].Efficiency), -len(s.places(s.coreOf[place], s.isOpen))}
}

func count(holds bool) int {
	if holds {
		return 1
	}
	return 0
}

// largestFirst places every workload afresh, in the order that splits fewest.
func (b *board) largestFirst() layout {
	order := make([]int, len(b.workloads))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(x, y int) int { return cmp.Compare(b.workloads[y].Size, b.workloads[x].Size) })
	l := slices.Repeat(layout{vacant}, len(b.cpus))
	for _, workload := range order {
		b.seat(l, workload, b.groups[0].span)
	}
	return l
}
