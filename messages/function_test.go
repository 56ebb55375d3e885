package messages

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/base/limit"
)

func after(step string) *Input { return &Input{Source: &Input_Step{Step: step}} }

// chain returns a DAG in which each step takes the one before.
func chain(steps int) *Dag {
	dag := &Dag{Steps: []*Step{{Name: "s0", Function: "f"}}}
	for i := 1; i < steps; i++ {
		dag.Steps = append(dag.Steps, &Step{Name: fmt.Sprint("s", i), Function: "f", Inputs: []*Input{after(fmt.Sprint("s", i-1))}})
	}
	return dag
}

func deployOf(dag *Dag) *Deploy { return &Deploy{Functions: []*Function{{Name: "dag", Dag: dag}}} }

func TestADeployPastALimitIsRefusedBriefly(t *testing.T) {
	with := func(o *Options) *Deploy {
		return &Deploy{Functions: []*Function{{Name: "f", File: "f.py", Symbol: "f", Options: o}}}
	}
	first := func(inputs ...*Input) *Deploy {
		dag := chain(limit.Steps)
		dag.Steps[0].Inputs = inputs
		return deployOf(dag)
	}
	require.NoError(t, first().Validate())
	for says, deploy := range map[string]*Deploy{
		"has 10001 functions":   {Functions: slices.Repeat([]*Function{{}}, limit.DeployFunctions+1)},
		"deploy fewer":          with(&Options{Init: strings.Repeat("1", limit.DeployBytes)}),
		"options and constants": with(&Options{Requirements: []string{strings.Repeat("a", limit.DefinitionBytes)}}),
		"env is 122881 bytes":   with(&Options{Env: map[string]string{"A": strings.Repeat("a", limit.EnvBytes)}}),
		"this one has 1001":     deployOf(chain(limit.Steps + 1)),
		"of over 256 bytes":     deployOf(&Dag{Steps: []*Step{{Name: strings.Repeat("a", 1<<20), Function: "f"}}}),
		"pass constants as one": first(slices.Repeat([]*Input{{}}, limit.StepInputs)...),
		"there are more faults": first(slices.Repeat([]*Input{after("absent")}, 10_000)...),
		"needs s1 needs s0;":    first(after("s999")),
	} {
		err := deploy.Validate()
		require.ErrorContains(t, err, says)
		assert.Less(t, len(err.Error()), 10_000, says)
	}
}

// A DAG that is valid can be run to its end, and has a result.
func FuzzDeploy(f *testing.F) {
	cycle := chain(3)
	cycle.Steps[0].Inputs = []*Input{after("s2"), {Source: &Input_Json{Json: "1"}}}
	for _, seed := range []*Deploy{deployOf(chain(4)), deployOf(cycle), {Functions: []*Function{{Name: "f", File: "../f.py", Symbol: "f"}}}} {
		f.Add(Pack(seed).Data)
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		var deploy Deploy
		if deploy.UnmarshalVT(encoded) != nil || deploy.Validate() != nil {
			return
		}
		for _, function := range deploy.Functions {
			require.NotContains(t, function.Name, "/")
			require.False(t, strings.HasPrefix(function.File, "../") || strings.HasPrefix(function.File, "/"))
			if function.Dag == nil {
				continue
			}
			ended := map[string]bool{"": true} // An input that is no step is there from the start.
			for range function.Dag.Steps {
				for _, step := range function.Dag.Steps {
					ended[step.Name] = !slices.ContainsFunc(step.Inputs, func(i *Input) bool { return !ended[i.GetStep()] })
				}
			}
			for _, step := range function.Dag.Steps {
				require.True(t, ended[step.Name], "%q can never start", step.Name)
			}
			require.GreaterOrEqual(t, function.Dag.Index(function.Dag.ResultOrDefault()), 0)
		}
	})
}
