//go:build chaos

package chaos

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// site is a place on the network: a namespace on the bridge or, with no name, the test's own.
type site struct {
	namespace string
	number    int
}

var clients = site{number: 1}

func (s site) ip() string { return fmt.Sprintf("10.77.0.%d", s.number) }

func (s site) mac() string { return fmt.Sprintf("02:77:00:00:00:%02x", s.number) }

func (s site) run(t *testing.T, lines ...string) {
	t.Helper()
	cmd := exec.Command("ip", "-batch", "-")
	if s != clients {
		cmd.Args = append([]string{"ip", "-netns", s.namespace}, cmd.Args[1:]...)
	}
	cmd.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	said, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", said)
}

// plugIn connects a site to the bridge. The clients' site creates the bridge, so it must come first.
func (s site) plugIn(t *testing.T) {
	if s == clients {
		s.run(t, "link add eth0 type bridge")
		t.Cleanup(func() { s.run(t, "link delete eth0") })
	} else {
		clients.run(t, "netns add "+s.namespace, fmt.Sprintf("link add port%d up master eth0 type veth peer name eth0 netns %s", s.number, s.namespace))
		t.Cleanup(func() { clients.run(t, fmt.Sprintf("link delete port%d", s.number), "netns delete "+s.namespace) })
	}
	s.run(t, "link set lo up", "link set eth0 address "+s.mac()+" up", "address add "+s.ip()+"/24 dev eth0")
}

// cut loses all that s sends to others, with no error, as a real network would: it goes to a hardware address that nobody has.
func (s site) cut(t *testing.T, others ...site) {
	s.address(t, others, func(site) string { return site{number: 255}.mac() })
}

func (s site) heal(t *testing.T, others ...site) { s.address(t, others, site.mac) }

func (s site) address(t *testing.T, others []site, mac func(site) string) {
	var lines []string
	for _, other := range others {
		lines = append(lines, fmt.Sprintf("neighbour replace %s lladdr %s dev eth0 nud permanent", other.ip(), mac(other)))
	}
	s.run(t, lines...)
}
