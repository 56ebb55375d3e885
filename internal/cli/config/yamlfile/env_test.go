package yamlfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func readEnv(t *testing.T, text string) ([]string, error) {
	path := filepath.Join(t.TempDir(), "settings.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	file, err := Read(path, nil, "env")
	require.NoError(t, err)
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	env := flags.StringArray("env", nil, "")
	file.Apply(file.Settings(file.Root), flags)
	return *env, file.Err()
}

func TestVariablesExpandAnywhereInAValueOfEnv(t *testing.T) {
	t.Setenv("HOST", "db")
	t.Setenv("ODD", "${HOST}")
	for text, want := range map[string]string{
		"env:\n  A: redis://${HOST}:1/${HOST}": "A=redis://db:1/db",
		"env:\n  HOST:":                        "HOST=db",
		"env:\n- A=${HOST}/x":                  "A=db/x",
		"env: A=${HOST}/x":                     "A=db/x",
		"env:\n  A: $${HOST} $${a ${HOST}}":    "A=${HOST} ${a db}",
		"env:\n  A: pa$$word $HOST":            "A=pa$$word $HOST",
		"env:\n  A: ${ODD}":                    "A=${HOST}",
	} {
		env, err := readEnv(t, text)
		require.NoError(t, err)
		assert.Equal(t, []string{want}, env, text)
	}
	for text, want := range map[string]string{
		"env:\n  A: a${UNSET_HERE}b": ":2: A: its value is to come from UNSET_HERE, which is not set here",
		"env:\n  A: ${HOST:-other}":  "write $${ for the text ${",
		"env:\n  A: ${HOST":          "write $${ for the text ${",
	} {
		_, err := readEnv(t, text)
		require.ErrorContains(t, err, want)
	}
	_, err := readEnv(t, "env:\n  A: ${UNSET_HERE}/${UNSET_HERE}")
	assert.Equal(t, 1, strings.Count(err.Error(), "is not set here"))
}
