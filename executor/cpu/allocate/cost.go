package allocate

import (
	"cmp"
	"math"
	"slices"
)

// Cost is what [Optimal] minimises. Each field matters more than all that follow it.
type Cost struct {
	// CrossPackage counts workloads that are in several packages.
	CrossPackage int
	// Scattered counts workloads on several NUMA nodes, workloads on several L3 caches, and workloads away from their GPU.
	Scattered int
	// SharedCores counts cores with several workloads. It is zero when there are
	// forecasts, since the aim is then to pair the busy with the quiet.
	SharedCores int
	// Doubled is how many more CPUs than cores are in use.
	Doubled int
	// Weighted is a weighted sum of the imbalance of packages, the imbalance of cores, the CPUs moved and the slow cores used.
	Weighted float64
}

const (
	packageWeight         = 10
	forecastPackageWeight = 5
	coreWeight            = 250
	moveWeight            = 10
	efficiencyWeight      = 100
	lowCPUWeight          = 1e-7 // It only breaks ties.
	// loadSteps is how many levels a CPU's forecast load is rounded to. With more, noise would move replicas.
	loadSteps = 10
)

// Compare is negative if c is the lower cost.
func (c Cost) Compare(other Cost) int {
	const rounding = 1e-10
	order := cmp.Or(c.CrossPackage-other.CrossPackage, c.Scattered-other.Scattered, c.SharedCores-other.SharedCores, c.Doubled-other.Doubled)
	if order != 0 || math.Abs(c.Weighted-other.Weighted) < rounding {
		return order
	}
	return cmp.Compare(c.Weighted, other.Weighted)
}

// scorer computes the cost of layouts. It does thousands in a millisecond, so it must not allocate.
type scorer struct {
	index       *topologyIndex
	forecasting bool
	loads       []int // What each workload puts on each of its CPUs, in loadSteps.

	// These are scratch space.
	firstSlots   []int
	spread       []spread
	packageLoads []int
	coreLoads    []int
	histogram    []int
}

// spread says which boundaries a workload's CPUs cross, and whether any is far from its GPU.
type spread struct{ packages, nodes, l3s, far bool }

func newScorer(x *topologyIndex) *scorer {
	s := &scorer{
		index:        x,
		firstSlots:   make([]int, len(x.workloads)),
		spread:       make([]spread, len(x.workloads)),
		packageLoads: make([]int, x.packages),
		coreLoads:    make([]int, len(x.cores)),
	}
	for _, w := range x.workloads {
		s.forecasting = s.forecasting || w.Forecast != nil
		s.loads = append(s.loads, int(math.Round(loadSteps*w.load())))
	}
	return s
}

// load returns the share of each of its CPUs that the workload keeps busy. Without a forecast, that is 1.
func (w Workload) load() float64 {
	if w.Forecast == nil {
		return 1
	}
	return min(max(*w.Forecast/float64(w.Size), 0), 1)
}

func (s *scorer) cost(l layout) (c Cost) {
	c.CrossPackage, c.Scattered = s.locality(l)
	c.SharedCores, c.Doubled = s.loadCores(l)
	clear(s.packageLoads)
	changed, slow, numbers := 0, 0, 0
	for slot, owner := range l {
		if was := s.index.present[slot]; owner != was {
			changed += oneIf(owner != vacant) + oneIf(was != vacant)
		}
		if owner != vacant {
			s.packageLoads[s.index.packageOf[slot]]++
			slow, numbers = slow+oneIf(s.index.cpus[slot].Efficiency), numbers+s.index.cpus[slot].ID
		}
	}
	cpus, unevenPackages := float64(len(l)), s.unevenness(s.packageLoads)
	c.Weighted = moveWeight*float64(changed)/cpus/float64(len(s.index.workloads)) + efficiencyWeight*float64(slow)/cpus
	if s.forecasting {
		c.SharedCores = 0
		c.Weighted += forecastPackageWeight*unevenPackages + coreWeight*s.unevenness(s.coreLoads)/loadSteps
	} else {
		c.Weighted += packageWeight*unevenPackages + lowCPUWeight*float64(numbers)
	}
	return c
}

func (s *scorer) locality(l layout) (crossPackage, scattered int) {
	clear(s.spread)
	for workload := range s.firstSlots {
		s.firstSlots[workload] = vacant
	}
	for slot, owner := range l {
		if owner == vacant {
			continue
		}
		if s.firstSlots[owner] == vacant {
			s.firstSlots[owner] = slot
		}
		f, first, cpu := &s.spread[owner], &s.index.cpus[s.firstSlots[owner]], &s.index.cpus[slot]
		f.packages, f.nodes, f.l3s = f.packages || cpu.Package != first.Package, f.nodes || cpu.Node != first.Node, f.l3s || cpu.L3 != first.L3
		f.far = f.far || s.index.isFar(owner, slot)
	}
	for _, f := range s.spread {
		crossPackage, scattered = crossPackage+oneIf(f.packages), scattered+oneIf(f.nodes)+oneIf(f.l3s)+oneIf(f.far)
	}
	return crossPackage, scattered
}

// loadCores fills in coreLoads, and returns the layout's SharedCores and Doubled.
func (s *scorer) loadCores(l layout) (shared, doubled int) {
	for i, core := range s.index.cores {
		first, mixed, load := vacant, false, 0
		for _, owner := range l[core.from:core.to] {
			if owner == vacant {
				continue
			}
			if load += s.loads[owner]; first == vacant {
				first = owner
			} else {
				doubled, mixed = doubled+1, mixed || owner != first
			}
		}
		s.coreLoads[i], shared = load, shared+oneIf(mixed)
	}
	return shared, doubled
}

// unevenness returns the mean distance of some loads from their median.
func (s *scorer) unevenness(loads []int) float64 {
	s.histogram = append(s.histogram[:0], make([]int, slices.Max(loads)+1)...)
	for _, load := range loads {
		s.histogram[load]++
	}
	// Each step up in level is crossed by the loads on whichever side of it has fewer.
	gaps, below := 0, 0
	for _, n := range s.histogram {
		below += n
		gaps += min(below, len(loads)-below)
	}
	return float64(gaps) / float64(len(loads))
}
