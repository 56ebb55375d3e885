package allocate

import (
	"slices"

	"github.com/hotpin/hotpin/internal/base/topology"
)

const vacant = -1

// layout has, for each slot of a topologyIndex, the index of the workload that holds it, or vacant.
type layout []int

// topologyIndex is a problem in a form that is quick to search. Each CPU has a slot, and the
// slots are ordered so that every core and every group is one span of them.
type topologyIndex struct {
	workloads []Workload
	cpus      []topology.CPU
	cores     []span
	coreOf    []span // By slot.
	packageOf []int  // By slot. Packages are numbered from 0.
	packages  int
	groups    []group // Each group comes before the groups within it.
	present   layout
}

type span struct{ from, to int }

func (s span) holds(other span) bool { return s.from <= other.from && other.to <= s.to }

type group struct {
	span   span
	spread topology.Spread
	parts  []span
}

func newTopologyIndex(p Problem) *topologyIndex {
	root := topology.Nest(p.CPUs)
	x := &topologyIndex{workloads: p.Workloads, cpus: root.CPUs}
	slot, packages := map[int]int{}, map[int]int{}
	for i, cpu := range x.cpus {
		if _, seen := packages[cpu.Package]; !seen {
			packages[cpu.Package] = len(packages)
		}
		slot[cpu.ID], x.packageOf, x.present = i, append(x.packageOf, packages[cpu.Package]), append(x.present, vacant)
	}
	x.packages = len(packages)
	spanOf := func(cpus []topology.CPU) span { return span{slot[cpus[0].ID], slot[cpus[0].ID] + len(cpus)} }
	for _, nested := range root.All() {
		if len(nested.CPUs) == 0 {
			continue
		}
		g := group{span: spanOf(nested.CPUs), spread: topology.SpreadOf(nested.CPUs)}
		for _, part := range nested.Parts {
			g.parts = append(g.parts, spanOf(part.CPUs))
		}
		if x.groups = append(x.groups, g); g.parts == nil {
			for _, core := range topology.Cores(nested.CPUs) {
				x.cores, x.coreOf = append(x.cores, spanOf(core)), append(x.coreOf, slices.Repeat([]span{spanOf(core)}, len(core))...)
			}
		}
	}
	for i, w := range p.Workloads {
		for _, id := range w.Present {
			x.present[slot[id]] = i
		}
	}
	return x
}

func (x *topologyIndex) placement(l layout) Placement {
	placement := Placement{}
	for slot, owner := range l {
		if owner != vacant {
			id := x.workloads[owner].ID
			placement[id] = append(placement[id], x.cpus[slot].ID)
		}
	}
	for _, cpus := range placement {
		slices.Sort(cpus)
	}
	return placement
}

// isFar reports whether a slot is on another NUMA node than a workload's GPU.
func (x *topologyIndex) isFar(workload, slot int) bool {
	near := x.workloads[workload].Near
	return near != nil && *near != x.cpus[slot].Node
}

// without returns a copy in which a workload holds nothing.
func (l layout) without(workload int) layout {
	l = slices.Clone(l)
	for slot, owner := range l {
		if owner == workload {
			l[slot] = vacant
		}
	}
	return l
}
