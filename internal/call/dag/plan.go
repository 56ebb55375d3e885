// Package dag carries out the call of a DAG. A [Run] is a caller like any other: it submits each
// step as an ordinary call once the step's inputs are ready, and is given the response.
// So steps get queues, credits, retries and scaling with no second mechanism.
//
// The package does no I/O, and has no lock, goroutine or clock.
package dag

import (
	"fmt"

	"github.com/dustin/go-humanize/english"
	"google.golang.org/protobuf/proto"

	pb "github.com/hotpin/hotpin/messages"
)

// Plan is a DAG with its names resolved, which all its runs share and none changes. Steps are numbered in the DAG's order.
type Plan struct {
	Steps []*pb.Step
	// Result is the number of the step whose result is the DAG's.
	Result int
	// Colocated is true for each of the steps that should run on the same node.
	Colocated []bool

	index     map[string]int // Each step's number, by its name.
	producers [][]int        // For each step, the steps whose results it takes.
	consumers [][]int        // For each step, the steps that take its result.
	roots     []int          // The steps that have no producer.

	declared  int  // How many arguments the DAG says that it has. Only a DAG from Python says so.
	arguments int  // How many arguments the DAG needs.
	variadic  bool // True if a step takes all the arguments, however many there are.
}

// NewPlan resolves a DAG, which must be valid.
func NewPlan(dag *pb.Dag) *Plan {
	n := len(dag.Steps)
	p := &Plan{Steps: dag.Steps, index: make(map[string]int, n), declared: int(dag.Arguments), arguments: int(dag.Arguments)}
	p.producers, p.consumers, p.Colocated = make([][]int, n), make([][]int, n), make([]bool, n)
	for i, step := range dag.Steps {
		p.index[step.Name] = i
	}
	for i, step := range dag.Steps {
		for _, input := range step.Inputs {
			switch source := input.Source.(type) {
			case *pb.Input_Step:
				producer := p.index[source.Step]
				p.producers[i], p.consumers[producer] = append(p.producers[i], producer), append(p.consumers[producer], i)
			case *pb.Input_Argument:
				p.arguments, p.variadic = max(p.arguments, int(source.Argument)), p.variadic || source.Argument == 0
			}
		}
		if p.producers[i] == nil {
			p.roots = append(p.roots, i)
		}
	}
	for _, name := range dag.Colocate {
		p.Colocated[p.index[name]] = true
	}
	p.Result = p.index[dag.ResultOrDefault()]
	return p
}

// CheckArguments says why the DAG of some name cannot be called with the given arguments, or returns nil.
func (p *Plan) CheckArguments(name string, args []*pb.Value) *pb.Error {
	given, keywords := 0, false
	for argument := range pb.Arguments(args) {
		given, keywords = given+1, keywords || argument[0].Codec == pb.Keyword
	}
	switch {
	case keywords && (p.arguments > 0 || !p.variadic):
		return pb.Errorf(pb.ErrInvalid, "%s takes its arguments by position; pass them without keywords", name)
	case given < p.declared:
		return pb.Errorf(pb.ErrInvalid, "%s takes %s, and was given %d; give them all, since a parameter's default applies only when Python calls the decorated DAG itself",
			name, english.Plural(p.arguments, "argument", ""), given)
	case given < p.arguments || (given > p.arguments && !p.variadic):
		return pb.Errorf(pb.ErrInvalid, "%s takes %s, and was given %d", name, english.Plural(p.arguments, "argument", ""), given)
	}
	return nil
}

// StepError returns a copy of a step's failure as the failure of its DAG.
func StepError(dag, step string, failure *pb.Error) *pb.Error {
	failure = proto.CloneOf(failure)
	if failure.Step = step; failure.Code != pb.ErrRejected { // A refusal's text is the function's own, and may be shown to people or parsed.
		failure.Message = fmt.Sprintf("%s failed at step %q: %s", dag, step, failure.Message)
	}
	return failure
}
