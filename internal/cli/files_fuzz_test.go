package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// aliasBomb has a billion arguments in 30 kB.
func aliasBomb() string {
	var steps, dags strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&steps, "s%d: *step, ", i)
		fmt.Fprintf(&dags, "d%d: *dag, ", i)
	}
	return fmt.Sprintf("x-step: &step {args: [%s]}\nx-dag: &dag {steps: {%s}}\ndags: {%s}\n", strings.Repeat("1, ", 1000), &steps, &dags)
}

func TestAliasesCannotMakeAFileHuge(t *testing.T) {
	for _, text := range []string{aliasBomb(), "x-loop: &loop [*loop]\n"} {
		_, err := readApplication(t.Context(), saved(t, text), &codeReader{})
		assert.ErrorContains(t, err, "aliases repeat over a mebibyte, or an anchor contains itself")
	}
}

func TestAPodTemplateWithNoContainersNeedsAnImage(t *testing.T) {
	text := "pools: [{name: p, provider: kubernetes, pod_template: " + saved(t, "spec: {containers: []}") + "}]"
	_, err := readConfiguration(saved(t, text), new(settings).flags(), true)
	assert.ErrorContains(t, err, "it needs an `image`")
}

// savedAlone skips a file that could name one outside its own folder.
func savedAlone(t *testing.T, text string) string {
	if strings.ContainsAny(text, `/\`) || strings.Contains(text, "..") {
		t.Skip()
	}
	return saved(t, text)
}

func FuzzConfiguration(f *testing.F) {
	f.Add("threads: 3\nmax_payload: 1MiB\ngpus: [0, 1]\ndedicate: 0-4000000000\n")
	f.Add("pools:\n- &p {name: a, provider: process, setpoint: 0.5, max_spend: 9, sizes: [{name: s, cpus: 2, memory: 1GiB, price: 1}]}\n- {<<: *p, name: b}\n")
	f.Add("pools: [{name: a, provider: docker, env: {A: b}, volumes: ['.:v'], billing_period: 1h, shutdown_windows: [50m, 55m]}]\n")
	f.Add("pools: [{name: a, provider: command, create: [c], list: [l], delete: [d], margin: NaN, max_spend: Inf}]\n")
	f.Add("pools: [{name: a, provider: kubernetes, image: i, max_step_up: Inf}]\n")
	f.Fuzz(func(t *testing.T, text string) {
		path := savedAlone(t, text)
		pools, err := readConfiguration(path, new(settings).flags(), true)
		if err != nil {
			require.ErrorContains(t, err, path)
			return
		}
		for _, pool := range pools {
			assert.Empty(t, pool.Faults())
		}
		_, err = json.Marshal(localPools{Pools: pools})
		assert.NoError(t, err, "up could not pass the pools to its monitors")
	})
}

func FuzzApplication(f *testing.F) {
	f.Add("x-all: &all {min_replicas: 1, env: {A: b}}\nfunctions:\n  f: {<<: *all, code: program, init: {a: [1.0, 007, 2024-01-01]}, memory: 1GiB}\n")
	f.Add("dags:\n  d: {colocate: true, result: b, steps: {a: {args: [$1, 2, {value: x}]}, b: {function: f, kwargs: {k: a, n: .inf}}}}\n")
	f.Add("dags:\n  d: {steps: {a: {args: [$*, null, [1e3, 0x1f, {1: 2}], {value: {<<: {a: b}}}]}}}\n")
	f.Fuzz(func(t *testing.T, text string) {
		ended, cancel := context.WithCancel(t.Context())
		cancel() // So that no interpreter is started.
		path := savedAlone(t, text)
		all, err := readApplication(ended, path, &codeReader{})
		if err != nil {
			require.ErrorContains(t, err, path)
			return
		}
		require.NotEmpty(t, all)
		for _, d := range all {
			for _, step := range d.Dag.GetSteps() {
				for _, input := range step.Inputs {
					require.NotNil(t, input.Source)
					assert.True(t, input.GetJson() == "" || json.Valid([]byte(input.GetJson())), "%v", input)
				}
			}
		}
	})
}
