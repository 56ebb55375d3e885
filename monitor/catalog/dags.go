package catalog

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	pb "github.com/hotpin/hotpin/messages"
)

// checkSteps returns an error unless every step of every DAG would call a plain function once specs were deployed.
func (c *Catalog) checkSteps(specs []*pb.Function) error {
	if !slices.ContainsFunc(specs, func(spec *pb.Function) bool { return spec.Dag != nil }) { // A plain function can be any DAG's step.
		return nil
	}
	after := map[string]*pb.Function{}
	for name, f := range c.byName {
		if v := f.Stored(); v != nil {
			after[name] = v.Spec
		}
	}
	for _, spec := range specs {
		after[spec.Name] = spec
	}
	callers := c.callingDags(specs)
	for _, spec := range specs {
		for _, step := range spec.Dag.GetSteps() {
			name, method := pb.SplitTarget(step.Function)
			switch target := after[name]; {
			case target == nil:
				return fmt.Errorf("%s was not deployed, because of its step %q: %w", spec.Name, step.Name, pb.NotFound(name, slices.Collect(maps.Keys(after))))
			case target.Dag != nil:
				return pb.Errorf(pb.ErrInvalid, "%s was not deployed, because its step %q calls %s, which is a DAG; list that one's steps in it instead", spec.Name, step.Name, name)
			}
			if _, unknown := after[name].FindMethod(method); unknown != nil {
				return fmt.Errorf("%s was not deployed, because of its step %q: %w", spec.Name, step.Name, unknown)
			}
		}
		if dag := callers[spec.Name]; spec.Dag != nil && dag != "" {
			return pb.Errorf(pb.ErrConflict, "%s is a step of %s, so it cannot become a DAG; give the DAG another name", spec.Name, dag)
		}
	}
	return nil
}

// checkMethodsStay returns an error if specs would remove a method that is a step of another DAG.
func (c *Catalog) checkMethodsStay(specs []*pb.Function) error {
	callers := sync.OnceValue(func() map[string]string { return c.callingDags(specs) })
	for _, spec := range specs {
		v := c.Get(spec.Name).Stored()
		if v == nil {
			continue
		}
		for _, method := range v.Spec.Options.MethodNames() {
			target := pb.JoinTarget(spec.Name, method)
			if _, removed := spec.FindMethod(method); removed != nil && callers()[target] != "" {
				return pb.Errorf(pb.ErrConflict, "%s is a step of %s, and the new version lacks that method; keep it, or deploy the DAG without this step", target, callers()[target])
			}
		}
	}
	return nil
}

// callingDags maps each function or method that is a step of a DAG, and the function of each such method, to the first such DAG.
// It leaves out the DAGs that are about to be replaced.
func (c *Catalog) callingDags(replacements []*pb.Function) map[string]string {
	replaced, callers := map[string]bool{}, map[string]string{}
	for _, spec := range replacements {
		replaced[spec.Name] = true
	}
	for _, f := range c.sorted {
		for _, v := range [...]*Version{f.Stored(), f.deploying} {
			if v == nil || replaced[f.Name] {
				continue
			}
			for _, step := range v.Spec.Dag.GetSteps() {
				for _, name := range [...]string{step.Function, pb.FunctionOf(step.Function)} {
					callers[name] = cmp.Or(callers[name], f.Name)
				}
			}
		}
	}
	return callers
}
