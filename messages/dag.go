package messages

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/hotpin/hotpin/internal/base/limit"
)

// Index returns the position of the step that has a name, or -1.
func (d *Dag) Index(name string) int {
	return slices.IndexFunc(d.GetSteps(), func(s *Step) bool { return s.Name == name })
}

// Functions returns the names of the functions that the DAG calls, each once.
func (d *Dag) Functions() (names []string) {
	seen := map[string]bool{}
	for _, step := range d.GetSteps() {
		if name := FunctionOf(step.Function); !seen[name] {
			names, seen[name] = append(names, name), true
		}
	}
	return names
}

// ResultOrDefault names the step whose result is the DAG's result. The DAG must be valid.
func (d *Dag) ResultOrDefault() string { return cmp.Or(d.Result, d.sinks()[0]) }

// sinks returns the steps whose results no other step uses.
func (d *Dag) sinks() (names []string) {
	used := map[string]bool{}
	for _, step := range d.Steps {
		for _, input := range step.Inputs {
			used[input.GetStep()] = true
		}
	}
	for _, step := range d.Steps {
		if !used[step.Name] {
			names = append(names, step.Name)
		}
	}
	return names
}

func (d *Dag) faults() (all faults) {
	if all.require(len(d.Steps) > 0 && len(d.Steps) <= limit.Steps, "a DAG has 1 to %d steps, and this one has %d", limit.Steps, len(d.Steps)); all != nil {
		return all
	}
	var names []string
	steps, inputs := map[string]*Step{}, 0
	for _, step := range d.Steps {
		all.require(step.Name != "" && step.Function != "", "each step needs a name and a function")
		all.require(max(len(step.Name), len(step.Function)) <= limit.StepNameBytes, "step %.64q has a name, or a function's, of over %d bytes", step.Name, limit.StepNameBytes)
		all.require(steps[step.Name] == nil, "two steps are named %q; give one another name", step.Name)
		names, steps[step.Name], inputs = append(names, step.Name), step, inputs+len(step.Inputs)
	}
	if all.require(inputs <= limit.StepInputs, "its steps have %d inputs, over the limit of %d; pass constants as one list", inputs, limit.StepInputs); inputs > limit.StepInputs {
		return all
	}
	known := joinAbridged(names, ", ")
	requireStep := func(user, name string) {
		if steps[name] == nil {
			all.require(false, "%s names %q, which is not a step (in YAML, constant text is {value: TEXT}); the steps are %s", user, name, known)
		}
	}
	for _, step := range d.Steps {
		for i, input := range step.Inputs {
			switch source := input.GetSource().(type) {
			case *Input_Step:
				requireStep(fmt.Sprintf("step %.256s", step.Name), source.Step)
			case *Input_Json:
				all.require(json.Valid([]byte(source.Json)), "input %d of step %s is not JSON", i+1, step.Name)
			case *Input_Argument:
				all.require(source.Argument > 0 || input.Keyword == "", "input %d of step %s is all of the call's arguments, which cannot have one keyword", i+1, step.Name)
			case nil:
				all.require(false, "input %d of step %s has no source", i+1, step.Name)
			}
		}
	}
	for _, name := range d.Colocate {
		requireStep("colocate", name)
	}
	if d.Result != "" {
		requireStep("result", d.Result)
	}
	if d.StoreAs != "" {
		err := ValidateKey(d.StoreAs)
		all.require(err == nil, "store_as: %v", err)
	}
	if all != nil {
		return all
	}
	cycle, sinks := d.cycle(steps), d.sinks()
	all.require(cycle == nil, "its steps form a cycle, in which %s; remove one of those inputs", joinAbridged(cycle, " needs "))
	all.require(d.Result != "" || len(sinks) <= 1, "it ends in several steps (%s); name one as its result, or add a step that takes them all", joinAbridged(sinks, ", "))
	return all
}

// joinAbridged joins names, with the middle of a long list left out.
func joinAbridged(names []string, separator string) string {
	const atEachEnd = 10
	if len(names) > 2*atEachEnd {
		names = slices.Concat(names[:atEachEnd], []string{"…"}, names[len(names)-atEachEnd:])
	}
	return strings.Join(names, separator)
}

// cycle returns a cycle of steps, in which each needs the next and the last repeats the first. It returns nil if there is none.
func (d *Dag) cycle(steps map[string]*Step) []string {
	entered, cleared := map[string]bool{}, map[string]bool{}
	var visit func(path []string, name string) []string
	visit = func(path []string, name string) []string {
		if name == "" || cleared[name] {
			return nil
		}
		if path = append(path, name); entered[name] {
			return path[slices.Index(path, name):]
		}
		entered[name] = true
		for _, input := range steps[name].Inputs {
			if found := visit(path, input.GetStep()); found != nil {
				return found
			}
		}
		cleared[name] = true
		return nil
	}
	for _, step := range d.Steps {
		if found := visit(nil, step.Name); found != nil {
			return found
		}
	}
	return nil
}
