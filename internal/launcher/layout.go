package launcher

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/hotpin/hotpin/internal/cluster/home"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// cluster is the processes of a [Config].
type cluster struct {
	Config
	token string

	mu        sync.Mutex // Guards processes once they run.
	processes []*process // Those that have not left.
}

// layOut binds the cluster's ports and describes its processes. The ports that
// others dial stay bound here, so a member that restarts finds its own waiting.
func (c *cluster) layOut() (err error) {
	if c.token, err = c.Home.Token(); err != nil {
		return err
	}
	if c.Advertise == "" {
		if c.Advertise, err = Reachable(c.Bind); err != nil {
			return err
		}
	}
	if strings.ContainsAny(c.Advertise, ":/") && net.ParseIP(c.Advertise) == nil {
		return fmt.Errorf("--bind and --advertise take a host alone, such as 10.0.0.5, and not %s", c.Advertise)
	}
	if transport.IsLoopback(c.Bind) && !transport.IsLoopback(c.Advertise) {
		return fmt.Errorf("nobody could reach %s, since the cluster listens on loopback; add --bind 0.0.0.0", c.Advertise)
	}
	for n := range c.Monitors {
		port := 0
		if c.MonitorPort != 0 {
			port = c.MonitorPort + n
		}
		p := c.add(pb.Monitor, n)
		p.env = c.MonitorEnv
		if err := c.openZeroMQ(p, port, "--monitor-port"); err != nil {
			return err
		}
	}
	for n := range c.Schedulers {
		if err := c.addScheduler(n); err != nil {
			return err
		}
	}
	anyPort := "--listen=" + c.address(c.Bind, 0).String()
	c.add(pb.Storage, 0, anyPort).env = []string{"HOTPIN_STORE=" + c.Store} // Any user can read a command line, and this may hold a password.
	for n := range c.Executors {
		p := c.add(pb.Executor, n, anyPort, "--supervised")
		p.args = append(p.args, c.Shares[n]...)
	}
	join := "--join=" + strings.Join(c.file().Monitors, ",")
	for _, p := range c.processes {
		if p.args = append(p.args, "--advertise="+c.Advertise); p.tier != pb.Monitor || c.Monitors > 1 {
			p.args = append(p.args, join)
		}
	}
	return nil
}

func memberName(tier pb.Tier, n int) string { return fmt.Sprintf("%s-%d", tier.Word(), n+1) }

func (c *cluster) add(tier pb.Tier, n int, args ...string) *process {
	p := newProcess(c.Config, tier, memberName(tier, n), args)
	c.processes = append(c.processes, p)
	return p
}

func (c *cluster) address(host string, port uint16) transport.Address {
	return transport.Address{Mechanism: MechanismFor(c.Bind), Host: host, Port: port}
}

func (c *cluster) openZeroMQ(p *process, port int, setting string) error {
	bound, err := p.listen("--listen", c.Bind, port, c.remedy(setting))
	p.door.Address = c.address(c.Advertise, bound).String()
	return err
}

func (c *cluster) remedy(portSetting string) string {
	if transport.IsLoopback(c.Bind) {
		return portSetting
	}
	return "--bind or " + portSetting
}

func (c *cluster) addScheduler(n int) error {
	p, port, httpPort, scheme := c.add(pb.Scheduler, n), 0, 0, "http://"
	if n == 0 {
		port, httpPort = c.Port, c.HTTPPort
	}
	if c.HTTPS {
		scheme = "https://"
	}
	if err := c.openZeroMQ(p, port, "--port"); err != nil {
		return err
	}
	bound, err := p.listen("--http", c.HTTPBind, httpPort, c.remedy("--http-port (by default one above --port)"))
	host := c.Advertise
	if c.HTTPBind != c.Bind {
		host = c.HTTPBind
	}
	p.door.HTTP = scheme + c.address(host, bound).HostPort()
	return err
}

func (c *cluster) closeListeners() {
	for _, p := range c.processes {
		p.closeListeners()
	}
}

// file is what clients and further members need to know.
func (c *cluster) file() home.Cluster {
	file := home.Cluster{Token: c.token, CallToken: home.CallToken(c.token), MetricsToken: home.MetricsToken(c.token), Remote: c.Remote || !transport.IsLoopback(c.Bind)}
	for _, p := range c.processes {
		switch p.tier {
		case pb.Monitor:
			file.Monitors = append(file.Monitors, p.door.Address)
		case pb.Scheduler:
			file.Schedulers = append(file.Schedulers, p.door)
		}
	}
	file.Door = file.Schedulers[0]
	return file
}

// mayLeave lets go of a member that has drained, unless the cluster cannot do without it.
func (c *cluster) mayLeave(leaver *process) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if leaver.tier != pb.Executor && !slices.ContainsFunc(c.processes, func(p *process) bool { return p != leaver && p.tier == leaver.tier }) {
		return false
	}
	c.processes = slices.DeleteFunc(c.processes, func(p *process) bool { return p == leaver })
	if err := c.Home.WriteCluster(c.file()); err != nil {
		c.Log.WithError(err).Warn("the cluster file still names a member that has left")
	}
	return true
}
