package placement

import (
	"fmt"
	"slices"
)

// nodes returns the node of each of the version's replicas.
func (v *versionPlan) nodes() (nodes []*Node) {
	for _, r := range slices.Concat(v.kept, v.coming) {
		nodes = append(nodes, r.Node)
	}
	return nodes
}

// partnerNodes returns the nodes that run the function with which v should be colocated.
func (p *planner) partnerNodes(v *versionPlan) (nodes []*Node) {
	if v.spec.ColocateWith != "" && p.byName == nil {
		p.byName = map[string][]*versionPlan{}
		for _, other := range p.versions {
			p.byName[other.spec.Function] = append(p.byName[other.spec.Function], other)
		}
	}
	for _, other := range p.byName[v.spec.ColocateWith] {
		nodes = append(nodes, other.nodes()...)
	}
	return nodes
}

// nodesToJoin returns the partner's nodes that have no replica of v.
func (p *planner) nodesToJoin(v *versionPlan) []*Node {
	return slices.DeleteFunc(p.partnerNodes(v), func(n *Node) bool { return slices.Contains(v.nodes(), n) })
}

// colocate moves an idle replica to one of the partner's nodes, if the two share no node and one has capacity free.
func (p *planner) colocate(v *versionPlan) {
	if v.spec.ColocateWith == "" || v.spec.Deploying || v.spec.Queued || len(v.kept) == 0 {
		return
	}
	wanted, r := p.partnerNodes(v), slices.MinFunc(v.kept, leastBusyFirst)
	if r.Idle == 0 || slices.ContainsFunc(v.nodes(), func(n *Node) bool { return slices.Contains(wanted, n) }) {
		return
	}
	s := p.newSearch(v)
	if s.needsCPU = false; p.takeFree(s, Now, wanted, true) {
		reason := fmt.Sprintf("moving it beside %s, with which a DAG colocates it", v.spec.ColocateWith)
		p.actions.Pins[len(p.actions.Pins)-1].Reason = reason
		p.unpin(v, r, reason, nil)
	}
}
