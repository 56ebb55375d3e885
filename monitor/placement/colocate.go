package placement

import (
	"fmt"
	"slices"
)

func (s *share) nodes() (nodes []*Node) {
	for _, r := range slices.Concat(s.replicas, s.coming) {
		nodes = append(nodes, r.Node)
	}
	return nodes
}

// companionNodes returns the nodes that have the function that s should be beside.
func (p *planner) companionNodes(s *share) (nodes []*Node) {
	if s.Beside != "" && p.byName == nil {
		p.byName = map[string][]*share{}
		for _, other := range p.shares {
			p.byName[other.Function] = append(p.byName[other.Function], other)
		}
	}
	for _, other := range p.byName[s.Beside] {
		nodes = append(nodes, other.nodes()...)
	}
	return nodes
}

// nodesToJoin returns those of them that lack s.
func (p *planner) nodesToJoin(s *share) []*Node {
	return slices.DeleteFunc(p.companionNodes(s), func(n *Node) bool { return slices.Contains(s.nodes(), n) })
}

// gather moves an idle replica of a function that shares no node with its companion, if there is room there.
func (p *planner) gather(s *share) {
	if s.Beside == "" || s.Deploying || s.Queued || len(s.replicas) == 0 {
		return
	}
	wanted := p.companionNodes(s)
	r := slices.MinFunc(s.replicas, byExpendability)
	if r.Idle == 0 || slices.ContainsFunc(s.nodes(), func(n *Node) bool { return slices.Contains(wanted, n) }) {
		return
	}
	q := p.seek(s)
	if q.needsCPU = false; p.takeVacancyOn(q, Now, wanted, true) {
		reason := fmt.Sprintf("moving it beside %s, with which a DAG colocates it", s.Beside)
		p.Pins[len(p.Pins)-1].Reason = reason
		p.unpin(s, r, reason, nil)
	}
}
