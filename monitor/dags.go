package monitor

import (
	"fmt"
	"maps"
	"slices"

	pb "github.com/hotpin/hotpin/messages"
)

// checkSteps makes sure that each step of each DAG would be a function, were these deployed.
func (c *core) checkSteps(specs []*pb.Function) error {
	after := map[string]*pb.Function{}
	for name, f := range c.functions {
		if f.storedID() != 0 {
			after[name] = f.current.Function
		}
	}
	for _, spec := range specs {
		after[spec.Name] = spec
	}
	callers := c.callers(specs)
	for _, spec := range specs {
		for _, step := range spec.Dag.GetSteps() {
			switch target := after[step.Function]; {
			case target == nil:
				return fmt.Errorf("%s was not deployed, because of its step %q: %w", spec.Name, step.Name, pb.NotFound(step.Function, slices.Collect(maps.Keys(after))))
			case target.Dag != nil:
				return pb.Errorf(pb.ErrInvalid, "%s was not deployed, because its step %q calls %s, which is a DAG; list that one's steps in it instead", spec.Name, step.Name, step.Function)
			}
		}
		if dag := callers[spec.Name]; spec.Dag != nil && dag != "" {
			return pb.Errorf(pb.ErrConflict, "%s is a step of %s, so it cannot become a DAG; give the DAG another name", spec.Name, dag)
		}
	}
	return nil
}

// callers names, for each function that is a step of a DAG that is not about to be replaced, the first such DAG.
func (c *core) callers(replacements []*pb.Function) map[string]string {
	replaced, callers := map[string]bool{}, map[string]string{}
	for _, spec := range replacements {
		replaced[spec.Name] = true
	}
	for _, f := range c.sorted {
		for _, v := range f.versions() {
			for _, step := range v.Dag.GetSteps() {
				if !replaced[f.name] && callers[step.Function] == "" {
					callers[step.Function] = f.name
				}
			}
		}
	}
	return callers
}

// companions returns, for each function that is colocated, the one that it should be beside.
// Each follows the first of its group by name, so that no two chase each other.
func companions(functions []*function) map[string]string {
	follows := map[string]string{}
	for _, f := range functions {
		dag := f.shown().Dag
		var group []string
		for _, step := range dag.GetColocate() {
			group = append(group, dag.Steps[dag.Index(step)].Function)
		}
		for _, name := range group {
			if first := slices.Min(group); first != name && (follows[name] == "" || first < follows[name]) {
				follows[name] = first
			}
		}
	}
	return follows
}

// summarizeDags gives each DAG the worst state of its steps.
func summarizeDags(summaries []*pb.FunctionSummary) {
	for _, dag := range summaries {
		if dag.Steps == nil || dag.Error != "" {
			continue
		}
		dag.State = "ready"
		for _, step := range summaries {
			if slices.Contains(dag.Steps, step.Name) && step.State != "ready" && dag.State != "failed" {
				if dag.State = step.State; step.Error != "" {
					dag.Error = fmt.Sprintf("%s cannot run, because %s has failed", dag.Name, step.Name)
				}
			}
		}
	}
}
