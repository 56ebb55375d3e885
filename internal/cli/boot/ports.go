package boot

import (
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/hotpin/hotpin/internal/cli/config"
	"github.com/hotpin/hotpin/internal/cluster/member"
	"github.com/hotpin/hotpin/internal/launcher"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
	"github.com/hotpin/hotpin/scheduler"
)

// minSafeTokenLength is the length under which a token could be guessed from a recorded CURVE handshake.
const minSafeTokenLength = 20

// openPort binds the member's ZeroMQ port, and works out the address that the member advertises.
func openPort(m *config.Member, token string, c *member.Config) error {
	bound, err := bind(m, c)
	if err != nil {
		return err
	}
	address, err := advertised(m, bound)
	if err != nil {
		return err
	}
	if transport.IsLoopback(address.Host) && m.Advertise == "" && slices.ContainsFunc(c.Monitors, isBeyondLoopback) {
		return fmt.Errorf("%s joins a monitor beyond loopback and listens only on loopback, where other machines cannot reach it; add --listen curve://0.0.0.0:PORT", m.Name)
	}
	if bound.Mechanism == transport.Curve && len(token) < minSafeTokenLength {
		c.Warnings = append(c.Warnings, fmt.Sprintf("the token has under %d characters, and whoever records a connection can try guesses at it; use a random one", minSafeTokenLength))
	}
	c.Advertise = func(self *pb.Member) {
		if now, err := advertised(m, bound); err == nil {
			address = now
		}
		self.Address = address.String()
	}
	return nil
}

func bind(m *config.Member, c *member.Config) (bound transport.Address, err error) {
	target := m.Listen
	if !launcher.IsInherited(target) {
		if !strings.Contains(target, "://") {
			target = string(transport.Plain) + "://" + target
		}
		if bound, err = transport.ParseAddress(target); err != nil {
			return bound, fmt.Errorf("--listen: %w", err)
		}
		target, c.Mechanism = bound.HostPort(), bound.Mechanism
	}
	if c.Listener, err = launcher.Listen(target, "--listen"); err != nil {
		return bound, err
	}
	if bound = transport.BoundAddress(c.Mechanism, c.Listener); c.Mechanism == "" {
		bound.Mechanism = launcher.MechanismFor(bound.Host)
		c.Mechanism = bound.Mechanism
	}
	return bound, nil
}

// advertised returns the address that other members dial, given the address that this member has bound.
func advertised(m *config.Member, bound transport.Address) (address transport.Address, err error) {
	if address = bound; m.Advertise == "" {
		address.Host, err = launcher.Reachable(bound.Host)
		return address, err
	}
	hostPort := strings.TrimPrefix(m.Advertise, string(bound.Mechanism)+"://")
	if _, _, err := net.SplitHostPort(hostPort); err != nil {
		address.Host = strings.Trim(hostPort, "[]")
		hostPort = address.HostPort()
	}
	if address, err = transport.ParseAddress(string(bound.Mechanism) + "://" + hostPort); err != nil {
		return address, fmt.Errorf("--advertise: %w", err)
	}
	return address, nil
}

func isBeyondLoopback(text string) bool {
	address, _ := transport.ParseAddress(text) // Member.Monitors has checked the address.
	return !transport.IsLoopback(address.Host)
}

// openHTTP binds a scheduler's HTTP port, and advertises it on the same host as the ZeroMQ port.
func openHTTP(m *config.Member, c *scheduler.Config) (err error) {
	if c.HTTP, c.TLS, err = m.Shared.HTTPS.Listen(strings.TrimPrefix(m.HTTP, "http://"), "--http"); err != nil {
		return err
	}
	bound, scheme := transport.BoundAddress("", c.HTTP), m.Shared.HTTPS.Scheme()
	advertise := c.Advertise
	c.Advertise = func(self *pb.Member) {
		advertise(self)
		http := bound
		if zeroMQ, _ := transport.ParseAddress(self.Address); !transport.IsLoopback(http.Host) && !transport.IsLoopback(zeroMQ.Host) {
			http.Host = zeroMQ.Host
		}
		self.Http = scheme + http.HostPort()
	}
	return nil
}
