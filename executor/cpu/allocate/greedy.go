package allocate

import (
	"cmp"
	"context"
	"slices"
)

// Greedy places each new workload in turn, and never moves one. It takes the closest-knit group of
// CPUs that is large enough, in the emptiest package, a whole core at a time.
type Greedy struct{}

// Place fails only for a problem that has no solution.
func (Greedy) Place(_ context.Context, p Problem) (Placement, error) {
	if err := p.Validate(); err != nil {
		return nil, err
	}
	x := newTopologyIndex(p)
	return x.placement(x.greedy()), nil
}

func (x *topologyIndex) greedy() layout {
	l := slices.Clone(x.present)
	for i, w := range x.workloads {
		if len(w.Present) == 0 {
			x.fit(l, i, x.groups[0].span)
		}
	}
	return l
}

// fit gives a workload vacant slots within a span. It reports false if there are too few.
func (x *topologyIndex) fit(l layout, workload int, within span) bool {
	f := &fitter{index: x, layout: l, workload: workload, open: make([]bool, len(l))}
	for slot, owner := range l {
		f.open[slot] = owner == vacant
	}
	size := x.workloads[workload].Size
	if len(f.slots(within, f.isOpen)) < size {
		return false
	}
	f.fill(within, size)
	return true
}

// fitter chooses the slots of one workload.
type fitter struct {
	index    *topologyIndex
	layout   layout
	workload int
	open     []bool // By slot: true if the workload may still take it.
}

func (f *fitter) isOpen(slot int) bool { return f.open[slot] }

func (f *fitter) onOpenCore(slot int) bool {
	core := f.index.coreOf[slot]
	return !slices.Contains(f.open[core.from:core.to], false)
}

func (f *fitter) onFastOpenCore(slot int) bool {
	return !f.index.cpus[slot].Efficiency && f.onOpenCore(slot)
}

func (f *fitter) slots(within span, test func(int) bool) (slots []int) {
	for slot := within.from; slot < within.to; slot++ {
		if test(slot) {
			slots = append(slots, slot)
		}
	}
	return slots
}

func (f *fitter) take(slots []int) {
	for _, slot := range slots {
		f.layout[slot], f.open[slot] = f.workload, false
	}
}

func (f *fitter) fill(within span, size int) {
	g := f.bestGroup(within, size)
	if g.parts == nil {
		slots := f.slots(g.span, f.isOpen)
		slices.SortStableFunc(slots, func(a, b int) int { return slices.Compare(f.rankSlot(a), f.rankSlot(b)) })
		f.take(slots[:size])
		return
	}
	// The workload will be split across parts anyway, so at least let it share no core.
	if len(f.slots(g.span, f.onOpenCore)) >= size {
		for _, slot := range f.slots(g.span, func(slot int) bool { return !f.onOpenCore(slot) }) {
			f.open[slot] = false
		}
	}
	emptiest := slices.MinFunc(g.parts, func(a, b span) int { return len(f.slots(b, f.isOpen)) - len(f.slots(a, f.isOpen)) })
	slots := f.slots(emptiest, f.isOpen)
	f.take(slots)
	f.fill(g.span, size-len(slots))
}

func (f *fitter) bestGroup(within span, size int) (best group) {
	var bestRank []int
	for _, g := range f.index.groups {
		if within.holds(g.span) && len(f.slots(g.span, f.isOpen)) >= size {
			if rank := f.rankGroup(g, size); bestRank == nil || slices.Compare(rank, bestRank) < 0 {
				best, bestRank = g, rank
			}
		}
	}
	return best
}

// rankGroup returns a sort key, in which lower is better and the most important criterion comes first.
func (f *fitter) rankGroup(g group, size int) []int {
	inItsPackage := func(slot int) bool { return f.open[slot] && f.index.packageOf[slot] == f.index.packageOf[g.span.from] }
	return []int{
		oneIf(f.slots(g.span, func(slot int) bool { return f.index.isFar(f.workload, slot) }) != nil),
		oneIf(g.spread.Packages), oneIf(g.spread.Nodes), oneIf(g.spread.L3s),
		oneIf(len(f.slots(g.span, f.onOpenCore)) < size),
		oneIf(len(f.slots(g.span, f.onFastOpenCore)) < size),
		-len(f.slots(f.index.groups[0].span, inItsPackage)),
		len(f.slots(g.span, f.isOpen)), // The tightest fit leaves the other groups whole for larger workloads.
	}
}

func (f *fitter) rankSlot(slot int) []int {
	return []int{oneIf(!f.onOpenCore(slot)), oneIf(f.index.cpus[slot].Efficiency), -len(f.slots(f.index.coreOf[slot], f.isOpen))}
}

func oneIf(holds bool) int {
	if holds {
		return 1
	}
	return 0
}

// largestFirst places every workload afresh, the largest first, which splits the fewest.
func (x *topologyIndex) largestFirst() layout {
	order := make([]int, len(x.workloads))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(x.workloads[b].Size, x.workloads[a].Size) })
	l := slices.Repeat(layout{vacant}, len(x.cpus))
	for _, workload := range order {
		x.fit(l, workload, x.groups[0].span)
	}
	return l
}
