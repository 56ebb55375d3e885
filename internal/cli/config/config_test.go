package config

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/cli/config/pools"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
	pb "github.com/hotpin/hotpin/messages"
)

func writeFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "cluster.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func ignoreNote(string) {}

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
		var s Shared
		flags := s.declare()
		declared, err := readFile(writeFile(t, text), flags, pools.ToRun, ignoreNote)
		require.NoError(t, err, name)
		assert.Equal(t, []string{"--threads=3", "--max-payload=1MiB"}, setting.Arguments(flags, "threads", "max-payload"), name)
		assert.Nil(t, s.GPUs, name)
		assert.Equal(t, "cpu", declared[0].Rules.Name, name)
	}
}

func TestATypoIsNotTakenForATitle(t *testing.T) {
	for text, want := range map[string]string{
		"threads 3\nport: 0\n":          `line 1: "threads 3" could be a title, or threads without its colon`,
		"# Ours\ntreads 3\nport: 0\n":   `line 2: "treads 3" could be a title, or threads without its colon`,
		"HOTPIN_THREADS=3\nport: 0\n":   "line 2",
		"Nothing but prose\n":           "line 1: expected settings",
		"A title\n\nport: 0\nprot: 1\n": "cluster.yaml:4: prot: there is no such setting; did you mean port?",
	} {
		_, err := ReadPools(writeFile(t, text), pools.ToRun, ignoreNote)
		assert.ErrorContains(t, err, want)
	}
}

func TestAMonitorOnItsOwnPassesSettingsToItsPools(t *testing.T) {
	t.Setenv("HOTPIN_HOME", t.TempDir())
	t.Setenv("HOTPIN_DEDICATE", "none")
	t.Setenv("HOTPIN_CONFIG", writeFile(t, "max_payload: 1MiB\npools: [{name: a, provider: process}, {name: b, provider: docker, args: [--threads=2]}]"))
	m := NewMember(pb.Monitor)
	require.NoError(t, m.Load(ignoreNote))
	assert.Equal(t, []string{"--max-payload=1MiB", "--dedicate=none"}, m.Pools.Pools[0].Args)
	assert.Equal(t, []string{"--max-payload=1MiB", "--threads=2"}, m.Pools.Pools[1].Args)
}

func TestEveryFaultOfTheSettingsIsReportedWithItsOrigin(t *testing.T) {
	const typos = "port: 0\ntreads: 2\nexecutors: two\nport: 0\n"
	for _, test := range []struct {
		name, command, env, file string
		want                     []string
	}{
		{name: "values out of range", command: "up --port 70000 --schedulers 0 --gpus 0,0 --max-payload 2TiB", want: []string{
			`--port \(70000\)`, `--schedulers \(0\)`, `--gpus must name each device once`, `--max-payload .* must be from 1KiB to 1TiB`,
		}},
		{name: "settings of CPUs", command: "up --dedicate 9999 --allocator remote --sharing most --prediction-url http://localhost", want: []string{
			`--dedicate names CPUs 9999, and hotpin may use only`, `--allocator remote and --allocator-url go together`,
			`--sharing \(most\) must be`, `--prediction-url .* must be an https URL`,
		}},
		{name: "a policy that is only simulated", command: "up --policy knative", want: []string{`must be adaptive or threshold`}},
		{name: "a collector with no port", command: "scheduler --otlp-endpoint http://127.0.0.1:", want: []string{`--otlp-endpoint must be an http or https URL`}},
		{name: "typos in a file", command: "up", file: typos, want: []string{
			`cluster.yaml:2: treads: there is no such setting; did you mean threads\?`,
			`cluster.yaml:3: executors: "two" is not a whole number`,
			`cluster.yaml:4: port: it is already set on line 1`,
		}},
		{name: "a typo in another command's setting", command: "storage", file: typos, want: []string{`cluster.yaml:2: treads: there is no such setting`}},
		{name: "a typo in a pool", command: "monitor", file: "pools: [{provider: process, max_node: 2}]", want: []string{`max_node: there is no such setting`}},
		{name: "pods and loopback", command: "up", file: "pools: [{name: pods, provider: kubernetes, image: hotpin}]", want: []string{
			`the pods of pool pods could not reach a cluster on loopback`,
		}},
		{name: "containers and loopback", command: "up", file: "pools: [{name: c, provider: docker, network: lab}]", want: []string{
			`on the network lab, the containers of pool c could not reach a cluster on loopback`,
		}},
		{name: "a variable", command: "executor", env: "HOTPIN_THREADS=lots", want: []string{`HOTPIN_THREADS: "lots" is not a whole number`}},
		{name: "a missing file", command: "monitor", env: "HOTPIN_CONFIG=gone.yaml", want: []string{`\(--config is set by HOTPIN_CONFIG\)$`}},
		{
			name: "the origins of a tier's own settings, and no other tier's faults", command: "scheduler",
			env: "HOTPIN_LOG_LEVEL=loud OTEL_EXPORTER_OTLP_ENDPOINT=localhost:4318", file: "policy: only a monitor reads this\nmax_payload: 2TiB\n",
			want: []string{`\A--log-level \(loud\) must be info, debug, warn or error \(--log-level is set by HOTPIN_LOG_LEVEL\)\n` +
				`--max-payload \(2TiB\) must be from .*\(--max-payload is set by .*cluster.yaml:2\)\n` +
				`--otlp-endpoint .*\(--otlp-endpoint is set by OTEL_EXPORTER_OTLP_ENDPOINT\)\z`},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Setenv("HOTPIN_HOME", t.TempDir())
			for assignment := range strings.FieldsSeq(test.env) {
				name, value, _ := strings.Cut(assignment, "=")
				t.Setenv(name, value)
			}
			args := strings.Fields(test.command)
			if test.file != "" {
				args = append(args, "--config", writeFile(t, test.file))
			}
			up := NewUp()
			flags, load := up.Flags, up.Load
			if i := slices.IndexFunc(Tiers, func(tier pb.Tier) bool { return tier.Word() == args[0] }); i >= 0 {
				m := NewMember(Tiers[i])
				flags, load = m.Flags, m.Load
			}
			require.NoError(t, flags.Parse(args[1:]))
			err := setting.WithOrigins(load(ignoreNote), flags)
			require.Error(t, err)
			for _, want := range test.want {
				assert.Regexp(t, want, err.Error())
			}
		})
	}
}

func TestAFlagOverridesAVariableAndAVariableTheFile(t *testing.T) {
	t.Setenv("HOTPIN_EXECUTORS", "3")
	t.Setenv("HOTPIN_THREADS", "5")
	up := NewUp()
	require.NoError(t, up.Flags.Parse([]string{"--threads=7", "--config", writeFile(t, "schedulers: 2\nexecutors: 2\nthreads: 1\n")}))
	require.NoError(t, up.Load(ignoreNote))
	assert.Equal(t, []int{2, 3, 7}, []int{up.Cluster.Schedulers, up.Cluster.Executors, up.Shared.Threads})
}

func TestAnAllocatorsTokenGoesOverPlainHTTPOnlyOnLoopbackOrIfAllowed(t *testing.T) {
	check := func(args ...string) error {
		var s Shared
		require.NoError(t, s.declare().Parse(append(args, "--allocator=remote")))
		return s.check()
	}
	for _, url := range []string{"http://0.0.0.0:7479", "HTTP://0.0.0.0", "http://localhost@0.0.0.0"} {
		require.ErrorContains(t, check("--allocator-url="+url), "use https://, or set --allow-plain-http", url)
		require.NoError(t, check("--allocator-url="+url, "--allow-plain-http"))
	}
	for _, url := range []string{"https://0.0.0.0", "http://localhost:7479", "http://[::1]:7479"} {
		require.NoError(t, check("--allocator-url="+url))
	}
}

func FuzzConfiguration(f *testing.F) {
	f.Add("threads: 3\nmax_payload: 1MiB\ngpus: [0, 1]\ndedicate: 0-4000000000\n")
	f.Add("pools:\n- &p {name: a, provider: process, setpoint: 0.5, max_spend: 9, sizes: [{name: s, cpus: 2, memory: 1GiB, price: 1}]}\n- {<<: *p, name: b}\n")
	f.Add("pools: [{name: a, provider: docker, env: {A: b}, volumes: ['.:v'], billing_period: 1h, shutdown_windows: [50m, 55m]}]\n")
	f.Add("pools: [{name: a, provider: command, create: [c], list: [l], delete: [d], margin: NaN, max_spend: Inf}]\n")
	f.Add("pools: [{name: a, provider: kubernetes, image: i, max_step_up: Inf}]\n")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.ContainsAny(text, `/\`) || strings.Contains(text, "..") {
			t.Skip("the file could name another outside its own folder")
		}
		path := writeFile(t, text)
		declared, err := ReadPools(path, pools.ToSimulate, ignoreNote)
		if err != nil {
			require.ErrorContains(t, err, path)
			return
		}
		for _, pool := range declared {
			assert.Empty(t, pool.Rules.Faults())
		}
		_, err = pools.Set{Pools: declared}.Environment()
		assert.NoError(t, err, "up could not pass the pools to its monitors")
	})
}
