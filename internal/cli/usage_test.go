package cli

import (
	"regexp"
	"strings"
	"testing"

	"github.com/google/shlex"
	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/cli/config/setting"
)

// invocation is hotpin's part of a line of shell.
var invocation = regexp.MustCompile(`hotpin ([^|>&)\n]*)`)

func TestEveryCommandHasAnExampleThatParses(t *testing.T) {
	walk(newRoot(), func(cmd *cobra.Command) {
		assert.Contains(t, cmd.Example, cmd.CommandPath())
		for _, example := range invocation.FindAllStringSubmatch(cmd.Example, -1) {
			words, err := shlex.Split(example[1])
			require.NoError(t, err, example[0])
			found, rest, err := newRoot().Find(words)
			require.NoError(t, err, example[0])
			require.NoError(t, found.ParseFlags(rest), example[0])
			assert.NoError(t, found.ValidateArgs(found.Flags().Args()), example[0])
			assert.NoError(t, setting.CheckChoices(found.Flags()), example[0])
		}
	})
}

func TestATypoGetsWhatWasMeant(t *testing.T) {
	for typed, want := range map[string]string{
		"stauts":               "unknown command \"stauts\"; did you mean `hotpin status`?",
		"stauts --json":        "unknown command \"stauts\"; did you mean `hotpin status`?",
		"help stauts":          "unknown command \"stauts\"; did you mean `hotpin status`?",
		"stop":                 "unknown command \"stop\"; did you mean `hotpin down`?",
		"frobnicate":           "unknown command \"frobnicate\"; see `hotpin --help`",
		"kv lst":               "unknown command \"lst\"; did you mean `hotpin kv list`?",
		"kv rm x":              "unknown command \"rm\"; did you mean `hotpin kv delete`?",
		"nodes puase cpu":      "unknown command \"puase\"; did you mean `hotpin nodes pause`?",
		"completion bsh":       "unknown command \"bsh\"; did you mean `hotpin completion bash`?",
		"up --max_payload 1":   "unknown flag: --max_payload; did you mean --max-payload?",
		"jobs f --stat failed": "unknown flag: --stat; did you mean --state?",
		"jobs retyr f --json":  "unknown command \"retyr\"; did you mean `hotpin jobs retry`?",
		"status -json":         "unknown shorthand flag: 'j' in -json; did you mean --json?",
		"executor --supervise": "unknown flag: --supervise; see `hotpin executor --help`",
	} {
		root := newRoot()
		root.SetArgs(strings.Fields(typed))
		assert.EqualError(t, root.Execute(), want)
	}
}
