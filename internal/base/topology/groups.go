package topology

import (
	"fmt"
	"slices"
)

// Group is a set of CPUs that are near each other, and the smaller groups within it. NUMA nodes divide an L3 cache on
// some machines, and L3 caches divide a node on others, so the nesting is discovered and not assumed.
type Group struct {
	// CPUs is ordered so that the CPUs of each core, and of each part, are adjacent.
	CPUs  []CPU
	Parts []*Group
}

// levels are the ways in which CPUs are near.
var levels = []struct {
	name string
	of   func(CPU) int
}{
	{"package", func(cpu CPU) int { return cpu.Package }},
	{"node", func(cpu CPU) int { return cpu.Node }},
	{"L3", func(cpu CPU) int { return cpu.L3 }},
}

// Nest arranges CPUs in a tree. It divides each group by the level that gives the fewest parts, if any gives more than one.
func Nest(cpus []CPU) *Group {
	var coarsest [][]CPU
	for _, level := range levels {
		if parts := divide(cpus, level.of); len(parts) > 1 && (coarsest == nil || len(parts) < len(coarsest)) {
			coarsest = parts
		}
	}
	if coarsest == nil {
		return &Group{CPUs: slices.Concat(Cores(cpus)...)}
	}
	g := &Group{}
	for _, cpus := range coarsest {
		part := Nest(cpus)
		g.CPUs, g.Parts = append(g.CPUs, part.CPUs...), append(g.Parts, part)
	}
	return g
}

// Cores divides CPUs by core. A CPU whose core is unknown counts as a core by itself.
func Cores(cpus []CPU) [][]CPU {
	return divide(cpus, func(cpu CPU) int {
		if cpu.Core == Unknown {
			return Unknown - cpu.ID
		}
		return cpu.Core
	})
}

func divide(cpus []CPU, by func(CPU) int) (parts [][]CPU) {
	indexes := map[int]int{}
	for _, cpu := range cpus {
		index, seen := indexes[by(cpu)]
		if !seen {
			index, indexes[by(cpu)], parts = len(parts), len(parts), append(parts, nil)
		}
		parts[index] = append(parts[index], cpu)
	}
	return parts
}

// All returns the group and those within it, the outer before the inner.
func (g *Group) All() []*Group {
	all := []*Group{g}
	for _, part := range g.Parts {
		all = append(all, part.All()...)
	}
	return all
}

// Names returns what all its CPUs have in common, such as "package 0" and "node 1".
func (g *Group) Names() (names []string) {
	for _, level := range levels {
		if len(divide(g.CPUs, level.of)) == 1 && level.of(g.CPUs[0]) != Unknown {
			names = append(names, fmt.Sprintf("%s %d", level.name, level.of(g.CPUs[0])))
		}
	}
	return names
}

// Spread says whether a set of CPUs spans several packages, NUMA nodes or L3 caches.
type Spread struct{ Packages, Nodes, L3s bool }

// SpreadOf says which boundaries CPUs cross.
func SpreadOf(cpus []CPU) (s Spread) {
	for _, cpu := range cpus {
		s.Packages = s.Packages || cpu.Package != cpus[0].Package
		s.Nodes = s.Nodes || cpu.Node != cpus[0].Node
		s.L3s = s.L3s || cpu.L3 != cpus[0].L3
	}
	return s
}
