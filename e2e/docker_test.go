//go:build compose

package e2e

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/monitor/provider"
	"github.com/hotpin/hotpin/monitor/provider/docker"
	"github.com/hotpin/hotpin/monitor/provider/providertest"
)

func openDocker(t *testing.T, image string, executor provider.Executor) provider.Provider {
	p, err := docker.New(docker.Config{Image: image}, executor)
	require.NoError(t, err)
	return p
}

func TestDockerConforms(t *testing.T) {
	executor := providertest.Executor(t)
	providertest.Run(t, func() provider.Provider { return openDocker(t, os.Getenv("HOTPIN_IMAGE"), executor) })
}

func TestDockerSaysWhyAContainerDoesNotRun(t *testing.T) {
	c, executor := newCluster(t), providertest.Executor(t)
	p := openDocker(t, "hotpin-no-such-image", executor)
	require.ErrorContains(t, p.Create(c.ctx, providertest.Spec(t, p)), "build or pull hotpin-no-such-image first")

	executor.Args = []string{"--treads=2"}
	p = openDocker(t, os.Getenv("HOTPIN_IMAGE"), executor)
	spec := providertest.Spec(t, p)
	require.NoError(t, p.Create(c.ctx, spec))
	c.await("its last words", func() bool {
		machines, err := p.List(c.ctx, spec.Labels)
		require.NoError(t, err)
		return machines[0].State == provider.Ended && strings.Contains(machines[0].Detail, "unknown flag: --treads")
	})
}

func TestDockerNodesRiseAndFall(t *testing.T) {
	for _, network := range []string{"host", "one of its own"} {
		t.Run(network, func(t *testing.T) {
			s := &stack{cluster: newCluster(t)}
			flags := []string{"--monitors=2"}
			if network != "host" {
				network = s.run("docker", "network", "create", "hotpin-test-"+rand.Text())
				defer s.run("docker", "network", "rm", network)
				flags = append(flags, "--bind="+s.run("docker", "network", "inspect", network, "--format={{(index .IPAM.Config 0).Gateway}}"))
			}
			g := s.gate()
			gates := filepath.Dir(string(g))
			require.NoError(t, os.Chmod(gates, 0o777)) // The image's user writes there.
			s.upWithPool(fmt.Sprintf("%s, provider: docker, image: %s, network: %s, volumes: [%q], max_nodes: 3, sizes: [{name: s, threads: 2, cpus: 1, memory: 512MiB}]",
				brisk, os.Getenv("HOTPIN_IMAGE"), network, gates+":"+gates), flags...)
			assert.True(t, s.riseAndFall(g), "the leader was killed in mid-boot")

			s.deploy("echo", "--min-replicas=1")
			name := s.awaitNodes("up")[0].Name
			assert.InDelta(t, 512<<20, s.member(name).Resources.MemoryBytes, 0)
			label := s.run("docker", "inspect", `--format={{index .Config.Labels "hotpin-cluster"}}`, name)
			containers := func() string {
				return s.run("docker", "ps", "--all", "--format={{.Names}}", "--filter=label=hotpin-cluster="+label)
			}
			assert.Equal(t, name, containers())
			s.hotpin("down")
			assert.Empty(t, containers())
		})
	}
}
