package allocate

import (
	"cmp"
	"context"
	"slices"
	"time"
)

const (
	// DefaultBudget is about as long as a worker takes to start.
	DefaultBudget = 30 * time.Millisecond
	// maxExhaustiveLayouts is the most layouts that 8 CPUs can have. Trying them all takes a few milliseconds.
	maxExhaustiveLayouts = 8 * 7 * 6 * 5 * 4 * 3 * 2
)

// Optimal places all workloads at the least [Cost] that it can find in its budget,
// which is never more than [Greedy]'s. Where there are few layouts, it tries them all.
type Optimal struct{ Budget time.Duration }

// Place fails only for a problem that has no solution.
func (o Optimal) Place(ctx context.Context, p Problem) (Placement, error) {
	if err := p.Validate(); err != nil || len(p.Workloads) == 0 {
		return Placement{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, o.Budget)
	defer cancel()
	index := newTopologyIndex(p)
	s := &search{index: index, scorer: newScorer(index)}
	s.deadline, _ = ctx.Deadline()
	s.best = index.greedy()
	s.bestCost = s.scorer.cost(s.best)
	if s.layouts() <= maxExhaustiveLayouts {
		s.tryAll(slices.Repeat(layout{vacant}, len(s.index.cpus)), 0, 0, p.Workloads[0].Size)
	} else {
		s.localSearch()
	}
	return index.placement(s.best), nil
}

// search looks for the layout with the lowest cost.
type search struct {
	index    *topologyIndex
	scorer   *scorer
	deadline time.Time
	best     layout
	bestCost Cost
}

// hasTime reads the clock, because a timer may not fire while this search occupies the only processor.
func (s *search) hasTime() bool { return time.Now().Before(s.deadline) }

// try keeps a layout if it is the best so far.
func (s *search) try(l layout) (kept bool) {
	cost := s.scorer.cost(l)
	if kept = cost.Compare(s.bestCost) < 0; kept {
		s.best, s.bestCost = slices.Clone(l), cost
	}
	return kept
}

// layouts counts the ways to place the workloads.
func (s *search) layouts() float64 {
	layouts, left := 1.0, len(s.index.cpus)
	for _, w := range s.index.workloads {
		for i := range w.Size {
			layouts, left = layouts*float64(left)/float64(i+1), left-1
		}
	}
	return layouts
}

// tryAll tries every way to give a workload rest more slots, starting at from, and to place the later workloads.
func (s *search) tryAll(l layout, workload, from, rest int) {
	switch {
	case rest == 0 && workload == len(s.index.workloads)-1:
		s.try(l)
	case rest == 0:
		s.tryAll(l, workload+1, 0, s.index.workloads[workload+1].Size)
	case s.hasTime():
		for slot := from; slot <= len(l)-rest; slot++ {
			if l[slot] == vacant {
				l[slot] = workload
				s.tryAll(l, workload, slot+1, rest-1)
				l[slot] = vacant
			}
		}
	}
}

// localSearch makes small changes for as long as one lowers the cost.
func (s *search) localSearch() {
	s.relocate()
	// Starting afresh moves nearly everything, which only better locality is worth.
	fresh := s.index.largestFirst()
	if cost := s.scorer.cost(fresh); cmp.Or(cost.CrossPackage-s.bestCost.CrossPackage, cost.Scattered-s.bestCost.Scattered) < 0 {
		s.try(fresh)
	}
	for improved := true; improved && s.hasTime(); {
		swapped := s.swap()
		improved = s.relocate() || swapped
	}
}

// relocate tries each workload in each group. No series of single swaps that each lower the cost would take it there.
func (s *search) relocate() (improved bool) {
	for workload := range s.index.workloads {
		for _, g := range s.index.groups {
			if l := s.best.without(workload); s.hasTime() && s.index.fit(l, workload, g.span) && s.try(l) {
				improved = true
			}
		}
	}
	return improved
}

func (s *search) swap() (improved bool) {
	l := slices.Clone(s.best)
	for a := 0; a < len(l) && s.hasTime(); a++ {
		for b := range a {
			if l[a] == l[b] {
				continue
			}
			if l[a], l[b] = l[b], l[a]; s.try(l) {
				improved = true
			} else {
				l[a], l[b] = l[b], l[a]
			}
		}
	}
	return improved
}
