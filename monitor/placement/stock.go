package placement

import (
	"cmp"
	"slices"

	"github.com/hotpin/hotpin/internal/cluster/resources"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/order"
)

// saturated is the CPU utilization from which a node has no CPU to give.
const saturated = 0.9

// stock is what the nodes have left, as the plan so far leaves them.
type stock struct {
	nodes  []*node
	byNode map[*Node]*node
	// shelves remember which nodes may have room, so that a full cluster is searched once and not once a function.
	shelves map[shelf][]*node
}

type shelf struct {
	needs resources.Request
	when  Availability
}

type node struct {
	*Node
	// free is what it will have by each availability, so each holds the one before.
	free   [Someday + 1]resources.Capacity
	memory int64
	// atWork counts its CPU-bound replicas that are in a call or about to be. Unlike a measurement, it sees those still to start.
	atWork int
	// own is the others that belong to the function of the search numbered ownIn.
	own, ownIn int
	// spokenFor says that a function is waiting for turns to end here, so no later one may start another.
	spokenFor bool
}

func newStock(nodes []*Node, claims []*Claim) stock {
	s := stock{byNode: make(map[*Node]*node, len(nodes)), shelves: map[shelf][]*node{}}
	for _, given := range nodes {
		n := &node{Node: given, memory: given.FreeMemory}
		n.free[Now] = given.Capacity.Clone()
		s.nodes, s.byNode[given] = append(s.nodes, n), n
	}
	for _, claim := range claims {
		for _, r := range claim.Replicas {
			s.node(r.Node).free[Now].Take(r.Grant)
		}
	}
	for _, n := range s.nodes {
		for _, v := range n.Vacancies {
			n.free[Now].Take(v.Grant)
		}
		for when := Soon; when <= Someday; when++ {
			n.free[when] = n.free[Now].Clone()
		}
		for _, v := range n.Vacancies {
			n.release(v.Grant, v.When)
		}
	}
	return s
}

func (s *stock) node(n *Node) *node { return s.byNode[n] }

func (n *node) release(grant *pb.Grant, when Availability) {
	for ; when <= Someday; when++ {
		n.free[when].Give(grant)
	}
}

// reserve also holds back what is free already, as far as the grant needs it, so that small replicas cannot starve a large one.
func (n *node) reserve(grant *pb.Grant, when Availability) {
	for later := when; later <= Someday; later++ {
		n.free[later].Take(grant)
	}
	for earlier := range when {
		n.free[earlier].Limit(n.free[when])
	}
}

// withRoom returns the nodes where a replica fits.
func (s *stock) withRoom(on shelf) []*node {
	nodes, known := s.shelves[on]
	if !known {
		nodes = slices.Clone(s.nodes)
	}
	s.shelves[on] = slices.DeleteFunc(nodes, func(n *node) bool { return !n.free[on.when].Fits(on.needs) })
	return s.shelves[on]
}

func (s *share) usesCPU() bool { return s.Needs.GPUs == 0 && s.Needs.CPUs == 0 && s.Profile.CPUBound() }

func (s *share) atWork(r Replica) bool { return s.usesCPU() && !r.Blocked && r.Idle == 0 }

// occupy counts a replica in with a sign of 1, and out with -1. What is free of a node's memory already allows for a ready one.
func (s *stock) occupy(of *share, r Replica, sign int) {
	n := s.node(r.Node)
	if of.atWork(r) {
		n.atWork += sign
	}
	if r.Starting || sign < 0 {
		n.memory -= int64(sign) * of.Memory
	}
}

// search is one function's for one more replica.
type search struct {
	*share
	number                  int
	needsCPU, needsMemory   bool
	lackedCPU, lackedMemory bool // Some node was passed over for that.
}

func (p *planner) seek(s *share) *search {
	p.searches++
	q := &search{share: s, number: p.searches, needsCPU: s.usesCPU() && s.size() > 0 && !s.essential() && !s.Deploying, needsMemory: s.Memory > 0}
	own := func(r Replica) {
		n := p.node(r.Node)
		if n.ownIn != q.number {
			n.own, n.ownIn = 0, q.number
		}
		n.own++
	}
	for _, r := range s.replicas {
		if !r.Blocked && !s.atWork(r) {
			own(r)
		}
	}
	for _, r := range s.coming {
		if !s.usesCPU() {
			own(r)
		}
	}
	return q
}

func (q *search) whateverTheMemory() *search {
	q.needsMemory = false
	return q
}

// spareCPUs counts those that are left after the function's own replicas and the CPU-bound ones that are at work.
func (q *search) spareCPUs(n *node) int {
	spare := n.CPUs + q.borrowable(n) - n.atWork
	if n.ownIn == q.number {
		spare -= n.own
	}
	return spare
}

// lastFailure is higher for a node where the function has failed to load more recently.
func (q *search) lastFailure(n *node) int { return slices.Index(q.FailedOn, n.Node) }

func (q *search) borrowable(n *node) int {
	if q.Opportunistic {
		return n.Lent
	}
	return 0
}

func (q *search) hasCPU(n *node) bool {
	lacks := q.needsCPU && (q.spareCPUs(n) <= 0 || (n.CPUUtilization >= saturated && q.borrowable(n) == 0))
	q.lackedCPU = q.lackedCPU || lacks
	return !lacks
}

func (q *search) hasMemory(n *node) bool {
	lacks := q.needsMemory && n.memory < q.Memory
	q.lackedMemory = q.lackedMemory || lacks
	return !lacks
}

// takeVacancy gives a function room beside its companion or else on the node with the most to spare, which spreads its replicas.
func (p *planner) takeVacancy(q *search, when Availability) bool {
	return p.takeVacancyOn(q, when, p.nodesToJoin(q.share), false)
}

func (p *planner) takeVacancyOn(q *search, when Availability, wanted []*Node, nowhereElse bool) bool {
	var best *node
	var bestIsWanted bool
	for _, n := range p.withRoom(shelf{q.Needs, when}) {
		isWanted := wanted != nil && slices.Contains(wanted, n.Node)
		if (isWanted || !nowhereElse) && q.hasCPU(n) && q.hasMemory(n) &&
			(best == nil || cmp.Or(q.lastFailure(n)-q.lastFailure(best), order.TrueFirst(isWanted, bestIsWanted), q.spareCPUs(best)-q.spareCPUs(n)) < 0) {
			best, bestIsWanted = n, isWanted
		}
	}
	if best == nil {
		return false
	}
	if grant := p.promise(q.share, best, when); when == Now {
		p.Pins = append(p.Pins, Pin{q.Claim, best.Node, grant, q.Reason})
	}
	return true
}

// promise gives a function room that is known to fit.
func (p *planner) promise(s *share, n *node, when Availability) *pb.Grant {
	r := Replica{Node: n.Node, Starting: true}
	r.Grant, _ = n.free[when].Fit(s.Needs)
	n.reserve(r.Grant, when)
	s.coming = append(s.coming, r)
	p.occupy(s, r, 1)
	return r.Grant
}
