package dispatch

import pb "github.com/hotpin/hotpin/messages"

// plan is a DAG with its names resolved, which its runs share. Steps are numbered in the DAG's order.
type plan struct {
	dag          *pb.Dag
	index        map[string]int
	needs, users [][]int // Of each step.
	colocated    []bool
	roots        []int // Those that need none.
	result       int
}

func (f *function) planned() *plan {
	if f.plan == nil {
		f.plan = newPlan(f.Dag)
	}
	return f.plan
}

func newPlan(dag *pb.Dag) *plan {
	n := len(dag.Steps)
	p := &plan{dag: dag, index: make(map[string]int, n), needs: make([][]int, n), users: make([][]int, n), colocated: make([]bool, n)}
	for i, step := range dag.Steps {
		p.index[step.Name] = i
	}
	for i, step := range dag.Steps {
		for _, input := range step.Inputs {
			if maker, ok := p.index[input.GetStep()]; ok {
				p.needs[i], p.users[maker] = append(p.needs[i], maker), append(p.users[maker], i)
			}
		}
		if p.needs[i] == nil {
			p.roots = append(p.roots, i)
		}
	}
	for _, name := range dag.Colocate {
		p.colocated[p.index[name]] = true
	}
	p.result = p.index[dag.ResultOrDefault()]
	return p
}
