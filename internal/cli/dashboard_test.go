package cli

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/cluster/home"
	pb "github.com/hotpin/hotpin/messages"
)

func TestTheDashboardOfComposeIsAtItsPublishedPort(t *testing.T) {
	dir, published := t.TempDir(), home.Endpoint{Address: "curve://127.0.0.1:7480", HTTP: "http://127.0.0.1:7481"}
	t.Setenv("HOTPIN_HOME", dir)
	require.NoError(t, home.Dir(dir).WriteCluster(home.Cluster{Schedulers: []home.Endpoint{published}}))
	members := []*pb.MemberSummary{{Tier: "scheduler", State: "up", Address: "curve://0.0.0.0:7470", Http: "http://0.0.0.0:7471"}}

	endpoint, err := dashboardEndpoint(members, []string{published.Address})
	require.NoError(t, err)
	assert.Equal(t, published, endpoint)

	endpoint, err = dashboardEndpoint(members, []string{"curve://127.0.0.1:9000"})
	require.NoError(t, err)
	assert.Equal(t, members[0].Http, endpoint.HTTP, "the cluster file is another cluster's")
}

func TestADashboardOnAnotherMachinesLoopbackNeedsATunnel(t *testing.T) {
	tunnel := func(address, http string) string {
		return tunnelTo(t.Context(), home.Endpoint{Address: address, HTTP: http})
	}
	assert.Equal(t, "ssh -L 7471:127.0.0.1:7471 0.0.0.0", tunnel("curve://0.0.0.0:7470", "http://127.0.0.1:7471"))
	assert.Empty(t, tunnel("curve://0.0.0.0:7470", "https://0.0.0.0:7471"))
	assert.Empty(t, tunnel("tcp://127.0.0.1:7470", "http://127.0.0.1:7471"))
}
