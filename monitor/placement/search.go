package placement

import (
	"cmp"
	"slices"
)

// saturated is the CPU utilization at which a node has no CPU to spare.
const saturated = 0.9

// search finds a node for one more replica of a version.
type search struct {
	version                 *versionPlan
	number                  int
	needsCPU, needsMemory   bool // True if only a node with a spare CPU, or with enough free memory, will do.
	lackedCPU, lackedMemory bool // True once a node has been passed over for that reason.
}

func (p *planner) newSearch(v *versionPlan) *search {
	p.searches++
	s := &search{version: v, number: p.searches, needsMemory: v.spec.Memory > 0}
	s.needsCPU = v.usesSharedCPU() && v.size() > 0 && !v.nextIsEssential() && !v.spec.Deploying
	countSibling := func(r Replica) {
		n := p.capacity.of(r.Node)
		if n.siblingsOf != s.number {
			n.siblings, n.siblingsOf = 0, s.number
		}
		n.siblings++
	}
	// The replicas that keep a CPU busy are in busyCPUs already.
	for _, r := range v.kept {
		if !r.Blocked && !v.keepsCPUBusy(r) {
			countSibling(r)
		}
	}
	for _, r := range v.coming {
		if !v.usesSharedCPU() {
			countSibling(r)
		}
	}
	return s
}

// spareCPUs counts a node's CPUs, less one for each busy CPU-bound replica and for each of the version's own replicas.
func (s *search) spareCPUs(n *nodePlan) int {
	spare := n.spec.CPUs + s.borrowableCPUs(n) - n.busyCPUs
	if n.siblingsOf == s.number {
		spare -= n.siblings
	}
	return spare
}

func (s *search) borrowableCPUs(n *nodePlan) int {
	if s.version.spec.Opportunistic {
		return n.spec.LentCPUs
	}
	return 0
}

// lastFailure is higher for a node where the version has failed to load more recently.
func (s *search) lastFailure(n *nodePlan) int { return slices.Index(s.version.spec.FailedOn, n.spec) }

func (s *search) hasCPU(n *nodePlan) bool {
	lacks := s.needsCPU && (s.spareCPUs(n) <= 0 || (n.spec.CPUUtilization >= saturated && s.borrowableCPUs(n) == 0))
	s.lackedCPU = s.lackedCPU || lacks
	return !lacks
}

func (s *search) hasMemory(n *nodePlan) bool {
	lacks := s.needsMemory && n.memory < s.version.spec.Memory
	s.lackedMemory = s.lackedMemory || lacks
	return !lacks
}

// savesFetch reports whether a node has most of the bytes of the version's largest files. That counts only on a node that has
// a CPU to spare and none of the version's replicas, since a fetch is paid for once, and crowding replicas costs for as long as they run.
func (s *search) savesFetch(n *nodePlan) bool {
	var present, absent uint64
	for _, file := range s.version.spec.Files {
		if _, found := slices.BinarySearch(n.spec.Files, file.Fingerprint()); found {
			present += file.Size
		} else {
			absent += file.Size
		}
	}
	return present > absent && s.spareCPUs(n) > 0 && !slices.Contains(s.version.nodes(), n.spec)
}

// takeFree reserves capacity that is free by an availability, and pins the replica if that is now. It takes a preferred node, or else one that
// has the version's files, or else the one with the most spare CPUs, which spreads a version's replicas. It reports whether any node would do.
func (p *planner) takeFree(s *search, when Availability, preferred []*Node, onlyPreferred bool) bool {
	var best *nodePlan
	var bestIsPreferred, bestSavesFetch bool
	spec := s.version.spec
	for _, n := range p.capacity.fitting(fitQuery{spec.Request, when}) {
		isPreferred := slices.Contains(preferred, n.spec)
		if (onlyPreferred && !isPreferred) || !s.hasCPU(n) || !s.hasMemory(n) {
			continue
		}
		savesFetch := s.savesFetch(n)
		if best == nil || cmp.Or(
			s.lastFailure(n)-s.lastFailure(best), trueFirst(isPreferred, bestIsPreferred), trueFirst(savesFetch, bestSavesFetch), s.spareCPUs(best)-s.spareCPUs(n),
		) < 0 {
			best, bestIsPreferred, bestSavesFetch = n, isPreferred, savesFetch
		}
	}
	if best == nil {
		return false
	}
	if reservation := p.capacity.reserve(s.version, best, when); when == Now {
		p.actions.Pins = append(p.actions.Pins, Pin{spec, best.spec, reservation, spec.Reason})
	}
	return true
}
