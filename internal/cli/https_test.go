package cli

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/cluster/home"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/provider/docker"
)

func TestAnAllocatorsTokenGoesOverPlainHTTPOnlyOnLoopbackOrIfAllowed(t *testing.T) {
	check := func(args ...string) error {
		var s settings
		require.NoError(t, s.flags().Parse(append(args, "--allocator=remote")))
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

func TestADockerDaemonBeyondLoopbackNeedsTLS(t *testing.T) {
	check := func(host string, allowPlain bool) error {
		pool := poolConfig{Docker: docker.Config{Host: host}}
		pool.Provider = "docker"
		return localPools{Pools: []poolConfig{pool}}.checkDaemons(allowPlain)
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

func TestTheDashboardOfComposeIsAtItsPublishedPort(t *testing.T) {
	dir, published := t.TempDir(), home.Door{Address: "curve://127.0.0.1:7480", HTTP: "http://127.0.0.1:7481"}
	t.Setenv("HOTPIN_HOME", dir)
	require.NoError(t, home.Dir(dir).WriteCluster(home.Cluster{Schedulers: []home.Door{published}}))
	members := []*pb.MemberSummary{{Tier: "scheduler", State: "up", Address: "curve://0.0.0.0:7470", Http: "http://0.0.0.0:7471"}}

	door, err := dashboardDoor(members, []string{published.Address})
	require.NoError(t, err)
	assert.Equal(t, published, door)

	door, err = dashboardDoor(members, []string{"curve://127.0.0.1:9000"})
	require.NoError(t, err)
	assert.Equal(t, members[0].Http, door.HTTP, "the cluster file is another cluster's")
}

func TestADashboardOnAnotherMachinesLoopbackNeedsATunnel(t *testing.T) {
	tunnel := func(address, http string) string {
		return tunnelTo(t.Context(), home.Door{Address: address, HTTP: http})
	}
	assert.Equal(t, "ssh -L 7471:127.0.0.1:7471 0.0.0.0", tunnel("curve://0.0.0.0:7470", "http://127.0.0.1:7471"))
	assert.Empty(t, tunnel("curve://0.0.0.0:7470", "https://0.0.0.0:7471"))
	assert.Empty(t, tunnel("tcp://127.0.0.1:7470", "http://127.0.0.1:7471"))
}
