package config

import (
	"math"
	"slices"

	"github.com/spf13/pflag"

	"github.com/hotpin/hotpin/internal/cli/config/pools"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/launcher"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// maxMembers is far more members of one tier than a machine can use. It catches a port typed into the wrong flag.
const maxMembers = 256

// Up is the settings of `hotpin up`.
type Up struct {
	// Flags has a flag for each setting.
	Flags  *pflag.FlagSet
	Shared Shared
	// Cluster has the addresses, the ports and the number of members of each tier.
	Cluster launcher.Config
	Store   Store
	Pools   pools.Set
}

// NewUp returns the default settings.
func NewUp() *Up {
	up := &Up{Flags: newFlags()}
	flags, c := up.Flags, &up.Cluster
	flags.IntVar(&c.Port, "port", defaultPort, "the first scheduler's ZeroMQ port; 0 takes a free one")
	flags.IntVar(&c.HTTPPort, "http-port", 0, "the first scheduler's HTTP port (default one above --port, or a free one if that is 0)")
	flags.IntVar(&c.Executors, "executors", 1, "how many executors")
	flags.IntVar(&c.Schedulers, "schedulers", 1, "how many schedulers")
	flags.IntVar(&c.Monitors, "monitors", 1, "how many monitors; one leads, and the others stand by")
	up.Store.declare(flags)
	flags.StringVar(&c.Bind, "bind", "127.0.0.1", "the `host` to listen on; beyond loopback, ZeroMQ is encrypted and other machines may join, and HTTP needs --tls-cert or --allow-plain-http")
	flags.StringVar(&c.Advertise, "advertise", "", "the `host` by which others reach this machine (default the bound one)")
	flags.IntVar(&c.MonitorPort, "monitor-port", 0, "the first of the monitors' ports (default two above --port beyond loopback, otherwise free ones)")
	flags.AddFlagSet(up.Shared.declare())
	return up
}

// Load fills in what the command line left out, and checks all the settings. It passes remarks about the configuration file to note.
func (up *Up) Load(note func(string)) (err error) {
	if up.Pools.Pools, err = load(up.Flags, note); err != nil {
		return err
	}
	c, shared := &up.Cluster, &up.Shared
	if !up.Flags.Changed("http-port") && c.Port > 0 && c.Port < math.MaxUint16 {
		c.HTTPPort = c.Port + 1
	}
	if c.MonitorPort == 0 && c.Port > 0 && !transport.IsLoopback(c.Bind) {
		c.MonitorPort = c.Port + 2 // Members on other machines must find the monitors again after a restart.
	}
	var f setting.Faults
	f.Require(c.MonitorPort >= 0 && c.MonitorPort+c.Monitors-1 <= math.MaxUint16, "--monitor-port (%d) must be from 0 to 65535, with a port for each monitor", c.MonitorPort)
	f.Require(c.Port >= 0 && c.Port <= math.MaxUint16, "--port (%d) must be from 0 to 65535", c.Port)
	f.Require(c.HTTPPort >= 0 && c.HTTPPort <= math.MaxUint16, "--http-port (%d) must be from 0 to 65535", c.HTTPPort)
	f.Require(c.Executors >= 0 && c.Executors <= maxMembers, "--executors (%d) must be from 0 to %d", c.Executors, maxMembers)
	f.Require(c.Schedulers >= 1 && c.Schedulers <= maxMembers, "--schedulers (%d) must be from 1 to %d", c.Schedulers, maxMembers)
	f.Require(c.Monitors >= 1 && c.Monitors <= maxMembers, "--monitors (%d) must be from 1 to %d", c.Monitors, maxMembers)
	f = append(f, shared.check(), up.Pools.Check(pools.Network{AllowPlainHTTP: shared.HTTPS.AllowPlain, LoopbackOnly: transport.IsLoopback(c.Bind)}))
	if up.Pools.UsesLocalGPUs() { // The pools then get the GPUs, and the fixed executors get none.
		up.Pools.GPUs, shared.GPUs = shared.GPUs, []string{}
	}
	f.Require(c.Executors != 0 || len(shared.GPUs) == 0, "--gpus needs an executor to offer them; raise --executors")
	passToPools(up.Flags, up.Pools)
	return f.Err()
}

// HTTPBind returns the host of the schedulers' HTTP ports. They stay on loopback unless something protects the tokens that they take.
func (up *Up) HTTPBind() string {
	if up.Shared.HTTPS.MayServeOn(up.Cluster.Bind) {
		return up.Cluster.Bind
	}
	return "127.0.0.1"
}

// MemberArgs returns, for each tier, the arguments that pass on the settings that the tier reads.
// It leaves out --gpus, because the GPUs are divided among the executors.
func (up *Up) MemberArgs() map[pb.Tier][]string {
	args := map[pb.Tier][]string{}
	for tier, names := range tierFlags {
		names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == "gpus" })
		args[tier] = setting.Arguments(up.Flags, names...)
	}
	return args
}
