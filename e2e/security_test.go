package e2e

import (
	"crypto/tls"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// listeners returns the hosts of the listening TCP sockets of the cluster's processes, workers included.
func (c *cluster) listeners() (hosts []string) {
	own := map[string]bool{}
	for _, pid := range c.processes() {
		process, _ := procfs.NewProc(pid)
		targets, _ := process.FileDescriptorTargets()
		for _, target := range targets {
			own[target] = true
		}
	}
	fs, err := procfs.NewDefaultFS()
	require.NoError(c.t, err)
	v4, err := fs.NetTCP() //nolint:staticcheck // Its successor is a netlink library, which is a lot for one test.
	require.NoError(c.t, err)
	v6, _ := fs.NetTCP6() //nolint:staticcheck // A machine may have none.
	for _, socket := range append(v4, v6...) {
		const listening = 10
		if socket.St == listening && own["socket:["+strconv.FormatUint(socket.Inode, 10)+"]"] {
			hosts = append(hosts, socket.LocalAddr.String())
		}
	}
	return hosts
}

func (c *cluster) checkEveryListenerIsOnLoopback() {
	t := c.t
	hosts := c.listeners()
	assert.GreaterOrEqual(t, len(hosts), 5)
	for _, host := range hosts {
		assert.Equal(t, "127.0.0.1", host)
	}
	assert.Contains(t, c.refused("monitor", "--listen=tcp://0.0.0.0:0"), "tcp:// does not encrypt the token; use curve://")
	beyondLoopback := strings.Replace(c.file.Monitors[0], "tcp://127.0.0.1", "curve://0.0.0.0", 1)
	assert.Contains(t, c.refused("executor", "--join="+beyondLoopback), "add --listen curve://")
}

func TestBeyondLoopbackNobodyGetsInWithoutTheToken(t *testing.T) {
	t.Parallel()
	c, certificate := newCluster(t), testkit.NewCertificate(t)
	c.up("--bind=0.0.0.0", "--advertise=127.0.0.1", "--tls-cert="+certificate.File, "--tls-key="+certificate.KeyFile)
	c.web = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: certificate.Pool}}}
	assert.Contains(t, c.listeners(), "0.0.0.0")
	assert.Regexp(t, "^curve://127.0.0.1:.* https://127.0.0.1:", c.file.Address+" "+c.file.HTTP)
	c.deploy("echo")
	assert.Equal(t, "1", c.post("echo", "application/json", "1").body)

	status := func(method, path, token string) int { return c.http(method, path, token, "", "").status }
	assert.Equal(t, http.StatusUnauthorized, status(http.MethodPost, "/v1/call/echo", "wrong"))
	assert.Equal(t, http.StatusUnauthorized, status(http.MethodPost, "/v1/submit/echo", ""))
	assert.Equal(t, http.StatusOK, status(http.MethodPost, "/v1/call/echo", c.file.CallToken))
	assert.Equal(t, http.StatusForbidden, status(http.MethodGet, "/v1/status", c.file.CallToken))
	assert.Equal(t, http.StatusForbidden, status(http.MethodGet, "/metrics", c.file.CallToken))

	for _, token := range []string{"wrong", c.file.CallToken} {
		c.env = []string{"HOTPIN_TOKEN=" + token}
		for _, args := range [][]string{{"call", "echo"}, {"deploy", fixtures + ":nap"}, {"executor", "--listen=curve://127.0.0.1:0"}} {
			assert.Contains(t, c.refused(args...), "refused the token")
		}
	}
	c.env = nil
	assert.Contains(t, c.refused("ping", strings.Replace(c.file.Address, "curve", "tcp", 1)), "write its address as curve://")
	assert.Len(t, c.events("join"), 3)
}

func (c *cluster) checkAMemberOfAnotherProtocolIsToldSoAndExits() {
	t := c.t
	network, err := transport.New(c.file.Token, nil)
	require.NoError(t, err)
	defer network.Close()
	refusals := make(chan *pb.Message, 1)
	monitor, err := network.Dial(c.ctx, c.file.Monitors[0], transport.Handler{Message: func(_ *transport.Peer, m *pb.Message) { refusals <- m }})
	require.NoError(t, err)
	monitor.Send(&pb.Message{Body: &pb.Message_Report{Report: &pb.Report{Member: &pb.Member{Name: "newer"}, Protocol: pb.Protocol + 1}}})
	refusal := <-refusals
	require.ErrorContains(t, refusal.Err(), "run the same release")

	// A fake of an older monitor gives a real member that answer.
	port, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	address := transport.BoundAddress(transport.Plain, port)
	require.NoError(t, network.Serve(port, transport.Plain, transport.Handler{Message: func(from *transport.Peer, _ *pb.Message) { from.Send(refusal) }}))
	assert.Contains(t, c.refused("executor", "--join="+address.String()), "run the same release")
}
