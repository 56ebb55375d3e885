package cli

import (
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/hotpin/hotpin/internal/cluster/member"
	"github.com/hotpin/hotpin/internal/launcher"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
	"github.com/hotpin/hotpin/scheduler"
)

// shortToken is the length under which a token could be guessed from a recorded CURVE handshake.
const shortToken = 20

// openPort binds the member's ZeroMQ port, and works out what to tell others of it.
func (m *memberCommand) openPort(config *member.Config) (err error) {
	bound, err := m.bind(config)
	if err != nil {
		return err
	}
	address, err := m.advertised(bound)
	if err != nil {
		return err
	}
	if transport.IsLoopback(address.Host) && m.advertise == "" && slices.ContainsFunc(config.Monitors, isBeyondLoopback) {
		return fmt.Errorf("%s joins a monitor beyond loopback and listens only on loopback, where other machines cannot reach it; add --listen curve://0.0.0.0:PORT", m.name)
	}
	if bound.Mechanism == transport.Curve && len(m.token) < shortToken {
		config.Warnings = append(config.Warnings, fmt.Sprintf("the token has under %d characters, and whoever records a connection can try guesses at it; use a random one", shortToken))
	}
	config.Advertise = func(self *pb.Member) {
		if now, err := m.advertised(bound); err == nil {
			address = now
		}
		self.Address = address.String()
	}
	return nil
}

func (m *memberCommand) bind(config *member.Config) (bound transport.Address, err error) {
	target := m.listen
	if !launcher.IsInherited(target) {
		if !strings.Contains(target, "://") {
			target = string(transport.Plain) + "://" + target
		}
		if bound, err = transport.ParseAddress(target); err != nil {
			return bound, fmt.Errorf("--listen: %w", err)
		}
		target, config.Mechanism = bound.HostPort(), bound.Mechanism
	}
	if config.Listener, err = launcher.Listen(target, "--listen"); err != nil {
		return bound, err
	}
	if bound = transport.BoundAddress(config.Mechanism, config.Listener); config.Mechanism == "" {
		bound.Mechanism = launcher.MechanismFor(bound.Host)
		config.Mechanism = bound.Mechanism
	}
	return bound, nil
}

func (m *memberCommand) advertised(bound transport.Address) (address transport.Address, err error) {
	if address = bound; m.advertise == "" {
		address.Host, err = launcher.Reachable(bound.Host)
		return address, err
	}
	hostPort := strings.TrimPrefix(m.advertise, string(bound.Mechanism)+"://")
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
	address, _ := transport.ParseAddress(text) // It has been checked.
	return !transport.IsLoopback(address.Host)
}

// openHTTP binds a scheduler's HTTP port, which it advertises on the host of its ZeroMQ one.
func (m *memberCommand) openHTTP(config *scheduler.Config, address string) (err error) {
	if config.HTTP, config.TLS, err = m.listenHTTP(strings.TrimPrefix(address, "http://"), "--http"); err != nil {
		return err
	}
	bound, scheme := transport.BoundAddress("", config.HTTP), httpScheme(config.TLS)
	advertise := config.Advertise
	config.Advertise = func(self *pb.Member) {
		advertise(self)
		http := bound
		if zeroMQ, _ := transport.ParseAddress(self.Address); !transport.IsLoopback(http.Host) && !transport.IsLoopback(zeroMQ.Host) {
			http.Host = zeroMQ.Host
		}
		self.Http = scheme + http.HostPort()
	}
	return nil
}
