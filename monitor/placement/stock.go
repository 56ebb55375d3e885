package placement

import (
	"cmp"
	"slices"

	pb "github.com/hotpin/hotpin/messages"
)

// saturated is the CPU utilization from which a node has no CPU to give.
const saturated = 0.9

// stock is what the nodes have left, as the plan so far leaves them.
type stock struct {
	nodes  map[*Node]*node
	vacant map[shelf][]*vacancies // By node, in the order offered. None is empty.
}

type shelf struct {
	kind pb.ThreadKind
	when Availability
}

type vacancies struct {
	*node
	threads []Thread
}

type node struct {
	*Node
	memory int64
	// atWork counts its CPU-bound replicas that are in a call or about to be. Unlike a measurement, it sees those still to start.
	atWork int
	// own is the others that belong to the function of the search numbered ownIn.
	own, ownIn int
	shelves    map[shelf]*vacancies
}

func newStock() stock { return stock{nodes: map[*Node]*node{}, vacant: map[shelf][]*vacancies{}} }

func (s *stock) node(n *Node) *node {
	if s.nodes[n] == nil {
		s.nodes[n] = &node{Node: n, memory: n.FreeMemory, shelves: map[shelf]*vacancies{}}
	}
	return s.nodes[n]
}

func (s *stock) offer(v Vacancy) {
	n, on := s.node(v.Node), shelf{v.Kind, v.When}
	if n.shelves[on] == nil {
		n.shelves[on] = &vacancies{node: n}
		s.vacant[on] = append(s.vacant[on], n.shelves[on])
	}
	n.shelves[on].threads = append(n.shelves[on].threads, v.Thread)
}

func (s *share) usesCPU() bool { return s.Kind == pb.CPU && s.Profile.CPUBound() }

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

// search is one function's for one more thread.
type search struct {
	*share
	number                  int
	needsCPU, needsMemory   bool
	lackedCPU, lackedMemory bool // Some node was passed over for that.
}

func (p *planner) seek(s *share) *search {
	p.searches++
	q := &search{share: s, number: p.searches, needsCPU: s.usesCPU() && s.size() > 0 && !s.essential() && !s.Deploying, needsMemory: s.Memory > 0}
	own := func(t Thread) {
		n := p.node(t.Node)
		if n.ownIn != q.number {
			n.own, n.ownIn = 0, q.number
		}
		n.own++
	}
	for _, r := range s.replicas {
		if !r.Blocked && !s.atWork(r) {
			own(r.Thread)
		}
	}
	for _, t := range s.coming {
		if !s.usesCPU() {
			own(t)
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
	if n.ownIn == q.number {
		return n.CPUs - n.atWork - n.own
	}
	return n.CPUs - n.atWork
}

func (q *search) hasCPU(n *node) bool {
	lacks := q.needsCPU && (q.spareCPUs(n) <= 0 || n.CPUUtilization >= saturated)
	q.lackedCPU = q.lackedCPU || lacks
	return !lacks
}

func (q *search) hasMemory(n *node) bool {
	lacks := q.needsMemory && n.memory < q.Memory
	q.lackedMemory = q.lackedMemory || lacks
	return !lacks
}

// takeVacancy gives a function a vacant thread beside its companion or else on the node with the most to spare, which spreads its replicas.
func (p *planner) takeVacancy(q *search, when Availability) bool {
	return p.takeVacancyOn(q, when, p.nodesToJoin(q.share), false)
}

func (p *planner) takeVacancyOn(q *search, when Availability, wanted []*Node, nowhereElse bool) bool {
	on := shelf{q.Kind, when}
	var best *vacancies
	var bestIsWanted bool
	for _, v := range p.vacant[on] {
		isWanted := wanted != nil && slices.Contains(wanted, v.Node)
		if (isWanted || !nowhereElse) && q.hasCPU(v.node) && q.hasMemory(v.node) &&
			(best == nil || cmp.Or(first(isWanted, bestIsWanted), q.spareCPUs(best.node)-q.spareCPUs(v.node)) < 0) {
			best, bestIsWanted = v, isWanted
		}
	}
	if best == nil {
		return false
	}
	t := best.threads[0]
	if best.threads = best.threads[1:]; len(best.threads) == 0 {
		delete(best.shelves, on)
		p.vacant[on] = slices.DeleteFunc(p.vacant[on], func(v *vacancies) bool { return v == best })
	}
	if p.promise(q.share, t); when == Now {
		p.Pins = append(p.Pins, Pin{q.Claim, t, q.Reason})
	}
	return true
}

func (p *planner) promise(s *share, t Thread) {
	s.coming = append(s.coming, t)
	p.occupy(s, Replica{Thread: t, Starting: true}, 1)
}
