package launcher

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/hotpin/hotpin/internal/cluster/home"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// member says how to start one member of the cluster. It does not change once the cluster is laid out.
type member struct {
	name      string
	tier      pb.Tier
	args, env []string
	listeners []*os.File    // The bound ports that its process inherits.
	endpoint  home.Endpoint // Where others reach it, if the launcher binds its port.
}

func memberName(tier pb.Tier, n int) string { return fmt.Sprintf("%s-%d", tier.Word(), n+1) }

func (m *member) closeListeners() {
	for _, l := range m.listeners {
		_ = l.Close()
	}
}

// bindFunc binds a TCP address, and returns the socket and its port. An error names setting as the remedy.
type bindFunc func(address, setting string) (*os.File, uint16, error)

// layout is the members of a cluster, as they are being added.
type layout struct {
	config  Config
	bind    bindFunc
	members []*member
}

// layOut describes the members of a cluster. It binds the ports that others dial, and those stay bound in the
// launcher, so callers wait for a member that restarts. The caller must close the members' listeners, even after an error.
func layOut(config Config, bind bindFunc) (_ []*member, err error) {
	if config.Advertise, err = advertisedHost(config); err != nil {
		return nil, err
	}
	l := &layout{config: config, bind: bind}
	var monitors []string
	for n := range config.Monitors {
		if err := l.addMonitor(n); err != nil {
			return l.members, err
		}
		monitors = append(monitors, l.members[n].endpoint.Address)
	}
	for n := range config.Schedulers {
		if err := l.addScheduler(n); err != nil {
			return l.members, err
		}
	}
	anyPort := "--listen=" + l.address(config.Bind, 0).String()
	l.add(pb.Storage, 0, anyPort).env = []string{"HOTPIN_STORE=" + config.Store, "HOTPIN_BLOBS=" + config.Blobs} // Any user can read a command line, and this may hold a password.
	for n := range config.Executors {
		executor := l.add(pb.Executor, n, anyPort, "--supervised")
		executor.args = append(executor.args, config.Shares[n]...)
	}
	for _, m := range l.members {
		if m.args = append(m.args, "--advertise="+config.Advertise); m.tier != pb.Monitor || config.Monitors > 1 {
			m.args = append(m.args, "--join="+strings.Join(monitors, ","))
		}
	}
	return l.members, nil
}

func advertisedHost(config Config) (host string, err error) {
	if host = config.Advertise; host == "" {
		if host, err = Reachable(config.Bind); err != nil {
			return "", err
		}
	}
	if strings.ContainsAny(host, ":/") && net.ParseIP(host) == nil {
		return "", fmt.Errorf("--bind and --advertise take a host alone, such as 10.0.0.5, and not %s", host)
	}
	if transport.IsLoopback(config.Bind) && !transport.IsLoopback(host) {
		return "", fmt.Errorf("nobody could reach %s, since the cluster listens on loopback; add --bind 0.0.0.0", host)
	}
	return host, nil
}

func (l *layout) add(tier pb.Tier, n int, args ...string) *member {
	m := &member{name: memberName(tier, n), tier: tier}
	m.args = slices.Concat([]string{tier.Word(), "--name=" + m.name, "--" + MemberFlag}, args, l.config.Flags[tier])
	l.members = append(l.members, m)
	return m
}

func (l *layout) addMonitor(n int) error {
	m, port := l.add(pb.Monitor, n), 0
	if m.env = l.config.MonitorEnv; l.config.MonitorPort != 0 {
		port = l.config.MonitorPort + n
	}
	return l.listenZeroMQ(m, port, "--monitor-port")
}

func (l *layout) addScheduler(n int) error {
	m, port, httpPort, scheme := l.add(pb.Scheduler, n), 0, 0, "http://"
	if n == 0 {
		port, httpPort = l.config.Port, l.config.HTTPPort
	}
	if l.config.HTTPS {
		scheme = "https://"
	}
	if err := l.listenZeroMQ(m, port, "--port"); err != nil {
		return err
	}
	bound, err := l.listen(m, "--http", l.config.HTTPBind, httpPort, "--http-port (by default one above --port)")
	host := l.config.Advertise
	if l.config.HTTPBind != l.config.Bind {
		host = l.config.HTTPBind
	}
	m.endpoint.HTTP = scheme + l.address(host, bound).HostPort()
	return err
}

func (l *layout) listenZeroMQ(m *member, port int, setting string) error {
	bound, err := l.listen(m, "--listen", l.config.Bind, port, setting)
	m.endpoint.Address = l.address(l.config.Advertise, bound).String()
	return err
}

// listen binds a port, which a member inherits and is told of by flag. It returns the port that was bound.
func (l *layout) listen(m *member, flag, host string, port int, setting string) (uint16, error) {
	if !transport.IsLoopback(l.config.Bind) {
		setting = "--bind or " + setting
	}
	socket, bound, err := l.bind(net.JoinHostPort(host, strconv.Itoa(port)), setting)
	if err == nil {
		m.args = append(m.args, fmt.Sprintf("%s=%s%d", flag, inheritedScheme, firstInherited+len(m.listeners)))
		m.listeners = append(m.listeners, socket)
	}
	return bound, err
}

func (l *layout) address(host string, port uint16) transport.Address {
	return transport.Address{Mechanism: MechanismFor(l.config.Bind), Host: host, Port: port}
}

// clusterFile returns what clients and further members need to know about a cluster.
func clusterFile(config Config, token string, members []*member) home.Cluster {
	file := home.Cluster{Token: token, CallToken: home.CallToken(token), MetricsToken: home.MetricsToken(token), Remote: config.Remote || !transport.IsLoopback(config.Bind)}
	for _, m := range members {
		switch m.tier {
		case pb.Monitor:
			file.Monitors = append(file.Monitors, m.endpoint.Address)
		case pb.Scheduler:
			file.Schedulers = append(file.Schedulers, m.endpoint)
		}
	}
	file.Endpoint = file.Schedulers[0]
	return file
}
