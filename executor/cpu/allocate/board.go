package allocate

import (
	"slices"

	"github.com/hotpin/hotpin/internal/host/topology"
)

const vacant = -1

// layout has, for each place on a board, the index of the workload that holds it, or vacant.
type layout []int

// board is a problem in the form that is quick to search. It has a place for
// each CPU, in an order that makes every core and every group a span.
type board struct {
	workloads []Workload
	cpus      []topology.CPU
	cores     []span
	coreOf    []span // By place, as is packageOf.
	packageOf []int  // Numbered from 0.
	packages  int
	groups    []group // The outer before the inner.
	present   layout
}

type span struct{ from, to int }

func (s span) holds(other span) bool { return s.from <= other.from && other.to <= s.to }

type group struct {
	span
	topology.Spread
	parts []span
}

func newBoard(p Problem) *board {
	root := topology.Nest(p.CPUs)
	b := &board{workloads: p.Workloads, cpus: root.CPUs}
	place, packages := map[int]int{}, map[int]int{}
	for i, cpu := range b.cpus {
		if _, seen := packages[cpu.Package]; !seen {
			packages[cpu.Package] = len(packages)
		}
		place[cpu.ID], b.packageOf, b.present = i, append(b.packageOf, packages[cpu.Package]), append(b.present, vacant)
	}
	b.packages = len(packages)
	spanOf := func(cpus []topology.CPU) span { return span{place[cpus[0].ID], place[cpus[0].ID] + len(cpus)} }
	for _, nested := range root.All() {
		if len(nested.CPUs) == 0 {
			continue
		}
		g := group{span: spanOf(nested.CPUs), Spread: topology.SpreadOf(nested.CPUs)}
		for _, part := range nested.Parts {
			g.parts = append(g.parts, spanOf(part.CPUs))
		}
		if b.groups = append(b.groups, g); g.parts == nil {
			for _, core := range topology.Cores(nested.CPUs) {
				b.cores, b.coreOf = append(b.cores, spanOf(core)), append(b.coreOf, slices.Repeat([]span{spanOf(core)}, len(core))...)
			}
		}
	}
	for i, w := range p.Workloads {
		for _, id := range w.Present {
			b.present[place[id]] = i
		}
	}
	return b
}

func (b *board) placement(l layout) Placement {
	placement := Placement{}
	for place, owner := range l {
		if owner != vacant {
			id := b.workloads[owner].ID
			placement[id] = append(placement[id], b.cpus[place].ID)
		}
	}
	for _, cpus := range placement {
		slices.Sort(cpus)
	}
	return placement
}

// isFar reports whether a place is on another NUMA node than a workload's GPU.
func (b *board) isFar(workload, place int) bool {
	near := b.workloads[workload].Near
	return near != nil && *near != b.cpus[place].Node
}

// without returns a copy in which a workload holds nothing.
func (l layout) without(workload int) layout {
	l = slices.Clone(l)
	for place, owner := range l {
		if owner == workload {
			l[place] = vacant
		}
	}
	return l
}
