package pools

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/cli/config/yamlfile"
	"github.com/hotpin/hotpin/internal/testkit"
	"github.com/hotpin/hotpin/monitor/nodepool"
	"github.com/hotpin/hotpin/monitor/provider/docker"
)

func TestEveryFaultOfAPoolIsReportedWithItsLine(t *testing.T) {
	dir := t.TempDir()
	testkit.WriteFiles(t, dir, map[string]string{
		"typo.yaml":  "spec: {nodeSelecter: {disk: ssd}}",
		"empty.yaml": "spec: {containers: []}",
		"pools.yaml": `pools:
  - name: a
    provider: process
    max_node: 2
    image: hotpin
    sizes:
      - {name: s, cpus: 0.5, memory: 16}
  - {name: b, provider: aws}
  - {name: My Pool, provider: Docker, min_nodes: 3, max_nodes: 2, setpoint: 70, max_spend: 0}
  - {name: c, provider: command, create: ./cloud create}
  - {name: d, provider: kubernetes, image: hotpin, pod_template: typo.yaml}
  - {name: d, provider: kubernetes, pod_template: empty.yaml}
`,
	})
	file, err := yamlfile.Read(filepath.Join(dir, "pools.yaml"), nil)
	require.NoError(t, err)
	Read(file, file.Settings(file.Root)[0], ToRun)
	require.Error(t, file.Err())
	for _, want := range []string{
		`4: max_node: there is no such setting; did you mean max_nodes\?`,
		`5: image: there is no such setting; the settings are sizes, name, provider, min_nodes, max_nodes`,
		`7: cpus: "0.5" is not a whole number`,
		`7: sizes: 16 bytes is not the size of a machine`,
		`8: pools: provider \("aws"\) must be process, docker, kubernetes or command`,
		`9: pools: name \("My Pool"\) must be`,
		`9: pools: min_nodes \(3\) must be from 0 to max_nodes \(2\)`,
		`9: pools: setpoint \(70\) must be a share`,
		`9: pools: max_spend is 0; leave it out for no limit`,
		`10: pools: create cannot be run .* no shell reads it`,
		"10: pools: it needs `list`",
		`11: pools: pod_template must be .* unknown field "nodeSelecter"`,
		"12: pools: it needs an `image`",
		`12: pools: two pools are named d`,
	} {
		assert.Regexp(t, "pools.yaml:"+want, file.Err().Error())
	}
}

func TestADockerDaemonBeyondLoopbackNeedsTLS(t *testing.T) {
	check := func(host string, allowPlain bool) error {
		pool := Pool{Rules: nodepool.Pool{Provider: "docker"}, Docker: docker.Config{Host: host}}
		return Set{Pools: []Pool{pool}}.Check(Network{AllowPlainHTTP: allowPlain})
	}
	t.Setenv("DOCKER_CERT_PATH", "")
	t.Setenv("DOCKER_HOST", "tcp://0.0.0.0:2375")
	require.ErrorContains(t, check("", false), "set DOCKER_CERT_PATH, or set --allow-plain-http")
	require.NoError(t, check("", true))
	require.NoError(t, check("unix:///run/docker.sock", false))
	require.NoError(t, check("tcp://127.0.0.1:2375", false))
	t.Setenv("DOCKER_CERT_PATH", t.TempDir())
	require.NoError(t, check("", false))
}
