package allocate

import (
	"context"
	"slices"
	"time"
)

const (
	// DefaultBudget is about as long as a worker takes to start.
	DefaultBudget = 30 * time.Millisecond
	// fewLayouts is how many there are of 8 CPUs at most, which take a few milliseconds to try.
	fewLayouts = 8 * 7 * 6 * 5 * 4 * 3 * 2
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
	s := &search{judge: newJudge(newBoard(p))}
	s.deadline, _ = ctx.Deadline()
	s.best = s.greedy()
	s.least = s.cost(s.best)
	if s.layouts() <= fewLayouts {
		s.tryAll(slices.Repeat(layout{vacant}, len(s.cpus)), 0, 0, p.Workloads[0].Size)
	} else {
		s.descend()
	}
	return s.placement(s.best), nil
}

type search struct {
	*judge
	deadline time.Time
	best     layout
	least    Cost
}

// hasTime reads the clock, since a timer may not fire while the only processor is here.
func (s *search) hasTime() bool { return time.Now().Before(s.deadline) }

// try keeps a layout if it is the best so far.
func (s *search) try(l layout) (kept bool) {
	cost := s.cost(l)
	if kept = cost.Compare(s.least) < 0; kept {
		s.best, s.least = slices.Clone(l), cost
	}
	return kept
}

// layouts counts the ways to place the workloads.
func (s *search) layouts() float64 {
	layouts, left := 1.0, len(s.cpus)
	for _, w := range s.workloads {
		for i := range w.Size {
			layouts, left = layouts*float64(left)/float64(i+1), left-1
		}
	}
	return layouts
}

// tryAll tries each way to give a workload the rest of its places from one on, and the later workloads all of theirs.
func (s *search) tryAll(l layout, workload, from, rest int) {
	switch {
	case rest == 0 && workload == len(s.workloads)-1:
		s.try(l)
	case rest == 0:
		s.tryAll(l, workload+1, 0, s.workloads[workload+1].Size)
	case s.hasTime():
		for place := from; place <= len(l)-rest; place++ {
			if l[place] == vacant {
				l[place] = workload
				s.tryAll(l, workload, place+1, rest-1)
				l[place] = vacant
			}
		}
	}
}

// descend makes small changes for as long as one helps.
func (s *search) descend() {
	// Starting afresh moves nearly everything, which only better locality is worth.
	s.relocate()
	fresh := s.largestFirst()
	if cost := s.cost(fresh); (Cost{CrossPackage: cost.CrossPackage, Scattered: cost.Scattered}).
		Compare(Cost{CrossPackage: s.least.CrossPackage, Scattered: s.least.Scattered}) < 0 {
		s.try(fresh)
	}
	for improved := true; improved && s.hasTime(); {
		swapped := s.swap()
		improved = s.relocate() || swapped
	}
}

// relocate tries each workload in each group, which no run of single swaps would carry it to.
func (s *search) relocate() (improved bool) {
	for workload := range s.workloads {
		for _, g := range s.groups {
			if l := s.best.without(workload); s.hasTime() && s.seat(l, workload, g.span) && s.try(l) {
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
