package allocate

import (
	"cmp"
	"math"
	"slices"
)

// Cost is what [Optimal] minimises. Each field outranks all that follow it.
type Cost struct {
	// CrossPackage counts workloads that are in several packages.
	CrossPackage int
	// Scattered counts those on several NUMA nodes, those on several L3s, and those away from their GPU.
	Scattered int
	// SharedCores counts cores with several workloads. It is zero given forecasts, whose use is to pair the busy with the quiet.
	SharedCores int
	// Doubled is how many more CPUs than cores are in use.
	Doubled int
	// Weighted is the sum of uneven packages, uneven cores, moves and slow cores.
	Weighted float64
}

const (
	packageWeight         = 10
	forecastPackageWeight = 5
	coreWeight            = 250
	moveWeight            = 10
	efficiencyWeight      = 100
	lowCPUWeight          = 1e-7 // It only breaks ties.
	// loadSteps is how finely a CPU's forecast load is told. Any finer, and noise would move replicas.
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

// judge costs the layouts of one board, thousands a millisecond and so without allocating.
type judge struct {
	*board
	forecasting bool
	loads       []int // What each workload puts on each of its CPUs, in loadSteps.

	firsts       []int
	flaws        []flaws
	packageLoads []int
	coreLoads    []int
	tally        []int
}

type flaws struct{ packages, nodes, l3s, far bool }

func newJudge(b *board) *judge {
	j := &judge{
		board:        b,
		firsts:       make([]int, len(b.workloads)),
		flaws:        make([]flaws, len(b.workloads)),
		packageLoads: make([]int, b.packages),
		coreLoads:    make([]int, len(b.cores)),
	}
	for _, w := range b.workloads {
		j.forecasting = j.forecasting || w.Forecast != nil
		j.loads = append(j.loads, int(math.Round(loadSteps*w.load())))
	}
	return j
}

// load is the share of each of its CPUs that it keeps busy, which is all unless forecast.
func (w Workload) load() float64 {
	if w.Forecast == nil {
		return 1
	}
	return min(max(*w.Forecast/float64(w.Size), 0), 1)
}

func (j *judge) cost(l layout) (c Cost) {
	c.CrossPackage, c.Scattered = j.locality(l)
	c.SharedCores, c.Doubled = j.loadCores(l)
	clear(j.packageLoads)
	changed, slow, numbers := 0, 0, 0
	for place, owner := range l {
		if was := j.present[place]; owner != was {
			changed += count(owner != vacant) + count(was != vacant)
		}
		if owner != vacant {
			j.packageLoads[j.packageOf[place]]++
			slow, numbers = slow+count(j.cpus[place].Efficiency), numbers+j.cpus[place].ID
		}
	}
	cpus, unevenPackages := float64(len(l)), j.unevenness(j.packageLoads)
	c.Weighted = moveWeight*float64(changed)/cpus/float64(len(j.workloads)) + efficiencyWeight*float64(slow)/cpus
	if j.forecasting {
		c.SharedCores = 0
		c.Weighted += forecastPackageWeight*unevenPackages + coreWeight*j.unevenness(j.coreLoads)/loadSteps
	} else {
		c.Weighted += packageWeight*unevenPackages + lowCPUWeight*float64(numbers)
	}
	return c
}

func (j *judge) locality(l layout) (crossPackage, scattered int) {
	clear(j.flaws)
	for workload := range j.firsts {
		j.firsts[workload] = vacant
	}
	for place, owner := range l {
		if owner == vacant {
			continue
		}
		if j.firsts[owner] == vacant {
			j.firsts[owner] = place
		}
		f, first, cpu := &j.flaws[owner], &j.cpus[j.firsts[owner]], &j.cpus[place]
		f.packages, f.nodes, f.l3s = f.packages || cpu.Package != first.Package, f.nodes || cpu.Node != first.Node, f.l3s || cpu.L3 != first.L3
		f.far = f.far || j.isFar(owner, place)
	}
	for _, f := range j.flaws {
		crossPackage, scattered = crossPackage+count(f.packages), scattered+count(f.nodes)+count(f.l3s)+count(f.far)
	}
	return crossPackage, scattered
}

// loadCores fills in coreLoads.
func (j *judge) loadCores(l layout) (shared, doubled int) {
	for i, core := range j.cores {
		first, mixed, load := vacant, false, 0
		for _, owner := range l[core.from:core.to] {
			if owner == vacant {
				continue
			}
			if load += j.loads[owner]; first == vacant {
				first = owner
			} else {
				doubled, mixed = doubled+1, mixed || owner != first
			}
		}
		j.coreLoads[i], shared = load, shared+count(mixed)
	}
	return shared, doubled
}

// unevenness is the mean gap between some loads and the level that is nearest to all, which is their median.
func (j *judge) unevenness(loads []int) float64 {
	j.tally = append(j.tally[:0], make([]int, slices.Max(loads)+1)...)
	for _, load := range loads {
		j.tally[load]++
	}
	// Each step up in level is crossed by the loads on whichever side of it has fewer.
	gaps, below := 0, 0
	for _, n := range j.tally {
		below += n
		gaps += min(below, len(loads)-below)
	}
	return float64(gaps) / float64(len(loads))
}
