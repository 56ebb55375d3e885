package config

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/hotpin/hotpin/internal/cli/config/pools"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cluster/home"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// Tiers are the four tiers, in the order in which help lists their commands.
var Tiers = []pb.Tier{pb.Monitor, pb.Scheduler, pb.Executor, pb.Storage}

// The default addresses of members that are started by hand.
var (
	DefaultScheduler = fmt.Sprintf("tcp://127.0.0.1:%d", defaultPort)
	defaultHTTP      = fmt.Sprintf("127.0.0.1:%d", defaultPort+1)
	DefaultMonitor   = fmt.Sprintf("tcp://127.0.0.1:%d", defaultPort+2)
)

// Member is the settings of one member.
type Member struct {
	// Flags has a flag for each setting that the member's tier reads.
	Flags                   *pflag.FlagSet
	Tier                    pb.Tier
	Name, Listen, Advertise string
	Shared                  Shared
	// Home is set by [Member.Load].
	Home home.Dir

	Pools  pools.Set    // Only a monitor has pools.
	HTTP   string       // Only a scheduler has an HTTP address.
	CPUs   uint16       // Only an executor has a share of the CPUs. Zero means all of them.
	Memory setting.Size // Only an executor has a share of the memory. Zero means all of it.
	Store  Store        // Only a storage member has a store.

	join []string
}

// NewMember returns the default settings of a member of a tier.
func NewMember(tier pb.Tier) *Member {
	m := &Member{Tier: tier, Flags: newFlags()}
	flags, own := m.Flags, setting.NewSet()
	listen, join := "tcp://127.0.0.1:0", "those of the cluster in $HOTPIN_HOME, or "+DefaultMonitor
	switch tier {
	case pb.Monitor:
		listen, join = DefaultMonitor, "none: it is the only one"
	case pb.Scheduler:
		listen = DefaultScheduler
		own.StringVar(&m.HTTP, "http", defaultHTTP, "its HTTP `address`")
	case pb.Executor:
		own.Uint16Var(&m.CPUs, "cpus", 0, "the `number` of CPUs that count as its own, if it shares the machine (default all that it may use)")
		own.Var(&m.Memory, "memory", "the memory that counts as its own, of which replicas' limits are reserved (default all that it may use)")
	case pb.Storage:
		m.Store.declare(own)
	}
	host, _ := os.Hostname() // The host only helps to tell names apart.
	flags.StringVar(&m.Name, "name", fmt.Sprintf("%s-%s-%d", tier.Word(), host, os.Getpid()), "its name in status and events")
	flags.Lookup("name").DefValue = "TIER-HOST-PID"
	flags.StringVar(&m.Listen, "listen", listen, "its ZeroMQ `address`: tcp:// on loopback, or curve:// anywhere")
	flags.StringVar(&m.Advertise, "advertise", "", "the `HOST[:PORT]` by which others reach it (default the one that it listens on)")
	flags.StringSliceVar(&m.join, "join", nil, "every monitor's address, as a `list` (default "+join+")")
	shared := m.Shared.declare()
	for _, name := range tierFlags[tier] {
		flags.AddFlag(shared.Lookup(name))
	}
	flags.AddFlagSet(own)
	return m
}

// Load fills in what the command line left out, checks all the settings, and makes the home folder.
// It passes remarks about the configuration file to note.
func (m *Member) Load(note func(string)) (err error) {
	if m.Tier == pb.Monitor {
		err = m.loadWithPools(note)
	} else {
		_, err = load(m.Flags, note)
	}
	if err != nil {
		return err
	}
	if m.Name != filepath.Base(m.Name) || !filepath.IsLocal(m.Name) {
		return fmt.Errorf("--name (%q) must be a plain word, such as %s-2", m.Name, m.Tier.Word())
	}
	if m.Home, err = home.Find(); err != nil {
		return err
	}
	return cmp.Or(m.Shared.check(), m.Pools.Check(pools.Network{AllowPlainHTTP: m.Shared.HTTPS.AllowPlain}), m.Home.Make())
}

// loadWithPools takes a monitor's pools from the `up` that started it or, failing that, from the configuration file.
func (m *Member) loadWithPools(note func(string)) (err error) {
	if m.Pools, err = pools.Inherited(); err != nil || m.Pools.Pools != nil {
		return err
	}
	// The executors' settings are read only to be passed on. Each executor checks them against its own machine.
	withExecutors := setting.NewSet(m.Flags, new(Shared).declare())
	m.Pools.Pools, err = load(withExecutors, note)
	passToPools(withExecutors, m.Pools)
	return err
}

// Monitors returns the addresses to join. It returns nil for a monitor that is the only one.
func (m *Member) Monitors() ([]string, error) {
	var addresses []string
	for _, text := range m.join {
		address, err := transport.ParseAddress(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("--join: %w", err)
		}
		if !slices.Contains(addresses, address.String()) {
			addresses = append(addresses, address.String())
		}
	}
	if addresses != nil || m.Tier == pb.Monitor {
		return addresses, nil
	}
	if cluster, _ := m.Home.ReadCluster(); cluster.Monitors != nil { // If there is no cluster file, the default applies.
		return cluster.Monitors, nil
	}
	return []string{DefaultMonitor}, nil
}
