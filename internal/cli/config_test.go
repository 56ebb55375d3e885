package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/cli/config/setting"
)

func saved(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "cluster.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestAFileMeansTheSameHoweverItWasSaved(t *testing.T) {
	const clean = "threads: 3\nmax_payload: 1MiB\npools:\n  - name: cpu\n    provider: process\n"
	for name, text := range map[string]string{
		"clean":             clean,
		"CRLF":              strings.ReplaceAll(clean, "\n", "\r\n"),
		"a byte-order mark": "\ufeff" + clean,
		"blank rows":        "\n" + strings.ReplaceAll(clean, "\n", "\n\n  \n"),
		"other letter case": strings.NewReplacer("threads", "THREADS", "max_payload", "Max-Payload", "provider", "Provider").Replace(clean),
		"an empty heading":  clean + "gpus:\n",
		"a title":           "\ufeffHome lab\r\n(kept by the lab)\r\n\r\n" + clean,
	} {
		var s settings
		flags := s.flags()
		pools, err := readConfiguration(saved(t, text), flags, false)
		require.NoError(t, err, name)
		assert.Equal(t, []string{"--threads=3", "--max-payload=1MiB"}, setting.Arguments(flags, "threads", "max-payload"), name)
		assert.Nil(t, s.gpus, name)
		assert.Equal(t, "cpu", pools[0].Name, name)
	}
}

func TestASlipIsNotTakenForATitle(t *testing.T) {
	for text, want := range map[string]string{
		"threads 3\nport: 0\n":          `line 1: "threads 3" could be a title, or threads without its colon`,
		"# Ours\ntreads 3\nport: 0\n":   `line 2: "treads 3" could be a title, or threads without its colon`,
		"HOTPIN_THREADS=3\nport: 0\n":   "line 2",
		"Nothing but prose\n":           "line 1: expected settings",
		"A title\n\nport: 0\nprot: 1\n": "cluster.yaml:4: prot: there is no such setting; did you mean port?",
	} {
		_, err := readConfiguration(saved(t, text), setting.NewSet(), false)
		assert.ErrorContains(t, err, want)
	}
}

func TestAMonitorOnItsOwnPassesSettingsToItsPools(t *testing.T) {
	t.Setenv("HOTPIN_HOME", t.TempDir())
	t.Setenv("HOTPIN_DEDICATE", "none")
	t.Setenv("HOTPIN_CONFIG", saved(t, "max_payload: 1MiB\npools: [{name: a, provider: process}, {name: b, provider: docker, args: [--threads=2]}]"))
	m := newMonitor()
	require.NoError(t, m.prepare(setting.NewSet(configFlag(), m.configurable)))
	assert.Equal(t, []string{"--max-payload=1MiB", "--dedicate=none"}, m.pools.Pools[0].Args)
	assert.Equal(t, []string{"--max-payload=1MiB", "--threads=2"}, m.pools.Pools[1].Args)
}
