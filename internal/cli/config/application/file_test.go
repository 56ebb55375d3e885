package application

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func writeFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "hotpin.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func ignoreNote(string) {}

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
		_, err := readFile(t.Context(), writeFile(t, text), &codeReader{}, ignoreNote)
		assert.ErrorContains(t, err, "aliases repeat over a mebibyte, or an anchor contains itself")
	}
}

func TestEveryFaultOfAFileIsReportedWithItsLine(t *testing.T) {
	path := writeFile(t, `function:
functions:
  a:
    batch: 2
    timeout: 5
  b: {code: missing.py}
  c: {code: program, env: [UNSET_HERE]}
dags:
  d:
    steps:
      s: {args: [$x]}
`)
	require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(path), "program"), []byte("#!/bin/sh\n"), 0o700))
	_, err := readFile(t.Context(), path, &codeReader{}, ignoreNote)
	require.Error(t, err)
	for _, want := range []string{
		`hotpin.yaml:1: function: there is no such setting; did you mean functions\?`,
		"hotpin.yaml:3: a: it needs `code`",
		`hotpin.yaml:4: batch: there is no such setting; .*batch_size`,
		`hotpin.yaml:5: timeout: "5" is not a duration`,
		`hotpin.yaml:6: b: .*missing.py: no such file`,
		`hotpin.yaml:7: c: env names UNSET_HERE`,
		`hotpin.yaml:11: args: \$x is not an argument`,
	} {
		assert.Regexp(t, want, err.Error())
	}
}

func FuzzApplication(f *testing.F) {
	f.Add("x-all: &all {min_replicas: 1, env: {A: b}}\nfunctions:\n  f: {<<: *all, code: program, init: {a: [1.0, 007, 2024-01-01]}, memory: 1GiB}\n")
	f.Add("dags:\n  d: {colocate: true, result: b, steps: {a: {args: [$1, 2, {value: x}]}, b: {function: f, kwargs: {k: a, n: .inf}}}}\n")
	f.Add("dags:\n  d: {steps: {a: {args: [$*, null, [1e3, 0x1f, {1: 2}], {value: {<<: {a: b}}}]}}}\n")
	f.Fuzz(func(t *testing.T, text string) {
		ended, cancel := context.WithCancel(t.Context())
		cancel() // With its context ended, the reader starts no interpreter.
		if strings.ContainsAny(text, `/\`) || strings.Contains(text, "..") {
			t.Skip("the file could name another outside its own folder")
		}
		path := writeFile(t, text)
		all, err := readFile(ended, path, &codeReader{}, ignoreNote)
		if err != nil {
			require.ErrorContains(t, err, path)
			return
		}
		require.NotEmpty(t, all)
		for _, d := range all {
			for _, step := range d.Definition.Dag.GetSteps() {
				for _, input := range step.Inputs {
					require.NotNil(t, input.Source)
					assert.True(t, input.GetJson() == "" || json.Valid([]byte(input.GetJson())), "%v", input)
				}
			}
		}
	})
}
