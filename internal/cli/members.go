package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hotpin/hotpin/executor/cpu"
	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/cluster/member"
	"github.com/hotpin/hotpin/internal/host/shutdown"
	"github.com/hotpin/hotpin/internal/launcher"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

const anyPort = "tcp://127.0.0.1:0"

var (
	defaultScheduler = fmt.Sprintf("tcp://127.0.0.1:%d", defaultPort)
	defaultHTTP      = fmt.Sprintf("127.0.0.1:%d", defaultPort+1)
	defaultMonitor   = fmt.Sprintf("tcp://127.0.0.1:%d", defaultPort+2)
)

// memberCommand is what the four tiers' commands share.
type memberCommand struct {
	settings
	tier                    pb.Tier
	short, example          string
	name, listen, advertise string
	join                    []string
	supervised, launched    bool
	configurable            *pflag.FlagSet // Its settings.
	run                     func(context.Context) error

	pools localPools
	home  home.Dir
	token string
}

func (m *memberCommand) command() *cobra.Command {
	flags := setting.NewSet(configFlag(), m.configurable)
	cmd := &cobra.Command{
		Use:     m.tier.Word(),
		Short:   m.short,
		Long:    m.short + ".\nIts token is $HOTPIN_TOKEN, or else the one in $HOTPIN_HOME.\n\n" + settingsHelp,
		Example: m.example,
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := m.prepare(flags); err != nil {
				return setting.Trace(err, flags)
			}
			if m.launched {
				held, err := launcher.Enlist(m.home, m.name)
				if err != nil {
					return err
				}
				defer held.Close()
			}
			defer awake.Watch()()
			return m.run(cmd.Context())
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().AddFlagSet(flags)
	cmd.Flags().BoolVar(&m.launched, launcher.MemberFlag, false, "")
	_ = cmd.Flags().MarkHidden(launcher.MemberFlag)
	if m.tier == pb.Executor {
		cmd.Flags().BoolVar(&m.supervised, "supervised", false, "")
		_ = cmd.Flags().MarkHidden("supervised")
	}
	return cmd
}

func (m *memberCommand) prepare(flags *pflag.FlagSet) (err error) {
	if m.tier != pb.Monitor {
		_, err = configure(flags)
	} else if m.pools, err = inheritedPools(); err == nil && m.pools.Pools == nil {
		withExecutors := setting.NewSet(flags, new(settings).flags()) // The executors check theirs, on their own machines.
		m.pools.Pools, err = configure(withExecutors)
		m.pools.passOn(withExecutors)
	}
	if err != nil {
		return err
	}
	if m.name != filepath.Base(m.name) || !filepath.IsLocal(m.name) {
		return fmt.Errorf("--name (%q) must be a plain word, such as %s-2", m.name, m.tier.Word())
	}
	if m.home, err = home.Find(); err != nil {
		return err
	}
	return cmp.Or(m.check(), m.pools.checkDaemons(m.allowPlain), m.home.Make())
}

func newMemberCommand(tier pb.Tier, short, listen string) *memberCommand {
	flags := setting.NewSet()
	m := &memberCommand{tier: tier, short: short, configurable: flags}
	host, _ := os.Hostname() // It only tells names apart.
	flags.StringVar(&m.name, "name", fmt.Sprintf("%s-%s-%d", tier.Word(), host, os.Getpid()), "its name in status and events")
	flags.Lookup("name").DefValue = "TIER-HOST-PID"
	flags.StringVar(&m.listen, "listen", listen, "its ZeroMQ `address`: tcp:// on loopback, or curve:// anywhere")
	flags.StringVar(&m.advertise, "advertise", "", "the `HOST[:PORT]` by which others reach it (default the one that it listens on)")
	joinDefault := "those of the cluster in $HOTPIN_HOME, or " + defaultMonitor
	if tier == pb.Monitor {
		joinDefault = "none: it is the only one"
	}
	flags.StringSliceVar(&m.join, "join", nil, "every monitor's address, as a `list` (default "+joinDefault+")")
	shared := m.flags()
	for _, name := range tierSettings[tier] {
		flags.AddFlag(shared.Lookup(name))
	}
	return m
}

// serve prepares the member's port and network, and hands them to its tier.
func (m *memberCommand) serve(ctx context.Context, run func(context.Context, member.Config) error) (err error) {
	withholdSettings()
	config := member.Config{Name: m.name, Log: m.logger().WithField("member", m.name)}
	if config.Monitors, err = m.monitors(); err != nil {
		return setting.Trace(err, m.configurable)
	}
	if m.token, err = m.home.Token(); err != nil {
		return err
	}
	if err := m.openPort(&config); err != nil {
		return setting.Trace(err, m.configurable)
	}
	if config.Network, err = transport.New(m.token, config.Log); err != nil {
		return err
	}
	if m.tier == pb.Scheduler || m.tier == pb.Executor {
		config.Network.Borrow()
	}
	tuneRuntime()
	ctx, config.Drain = shutdown.OnSignals(ctx, m.drainTimeout)
	if m.tier != pb.Executor {
		go cpu.StandAside(ctx, m.home.Claims())
	}
	return run(ctx, config)
}

// monitors returns the addresses to join. A monitor that is given none is the only one.
func (m *memberCommand) monitors() ([]string, error) {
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
	if addresses != nil || m.tier == pb.Monitor {
		return addresses, nil
	}
	if cluster, _ := m.home.ReadCluster(); cluster.Monitors != nil { // With none, the default applies.
		return cluster.Monitors, nil
	}
	return []string{defaultMonitor}, nil
}

// tuneRuntime suits the Go runtime to a process that shares its machine with
// workers and forwards more than it keeps. GOMAXPROCS and GOGC still win.
func tuneRuntime() {
	if cpus := usableCPUs(); os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(max(1, cpus/2)) // More would spin, looking for work, on CPUs that workers need.
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(300) // With so little live heap, the default collects hundreds of times a second.
	}
}
