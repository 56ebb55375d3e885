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
	"time"

	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/executor"
	"github.com/hotpin/hotpin/executor/steward"
	"github.com/hotpin/hotpin/internal/drain"
	"github.com/hotpin/hotpin/internal/home"
	"github.com/hotpin/hotpin/internal/launcher"
	"github.com/hotpin/hotpin/internal/member"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
	"github.com/hotpin/hotpin/monitor"
	"github.com/hotpin/hotpin/monitor/policy"
	"github.com/hotpin/hotpin/scheduler"
	"github.com/hotpin/hotpin/storage"
)

const anyPort = "tcp://127.0.0.1:0"

var (
	defaultScheduler = fmt.Sprintf("tcp://127.0.0.1:%d", defaultPort)
	defaultHTTP      = fmt.Sprintf("127.0.0.1:%d", defaultPort+1)
	defaultMonitor   = fmt.Sprintf("tcp://127.0.0.1:%d", defaultPort+2)
)

// memberCommand is what the four tiers' commands share.
type memberCommand struct {
	*cobra.Command
	settings
	tier                    pb.Tier
	name, listen, advertise string
	join                    []string

	home  home.Dir
	token string
}

func newMemberCommand(tier pb.Tier, short, listen string) *memberCommand {
	m := &memberCommand{tier: tier}
	m.Command = &cobra.Command{
		Use:   tier.Word(),
		Short: short,
		Long:  short + ". Its token is $HOTPIN_TOKEN, or else the one in $HOTPIN_HOME.",
		Args:  takes(0, 0),
		PreRunE: func(*cobra.Command, []string) (err error) {
			if m.name != filepath.Base(m.name) || !filepath.IsLocal(m.name) {
				return fmt.Errorf("--name (%q) must be a plain word, such as %s-2", m.name, tier.Word())
			}
			if m.home, err = home.Find(); err != nil {
				return err
			}
			return cmp.Or(m.check(), m.home.Make())
		},
	}
	host, _ := os.Hostname() // It only tells names apart.
	flags := m.Flags()
	flags.SortFlags = false
	flags.StringVar(&m.name, "name", fmt.Sprintf("%s-%s-%d", tier.Word(), host, os.Getpid()), "its name in status and events")
	flags.Lookup("name").DefValue = tier.Word() + "-HOST-PID"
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
func (m *memberCommand) serve(run func(context.Context, member.Config) error) (err error) {
	config := member.Config{Name: m.name, Log: newLogger().WithField("member", m.name)}
	if config.Monitors, err = m.monitors(); err != nil {
		return err
	}
	if m.token, err = m.home.Token(); err != nil {
		return err
	}
	if err := m.openPort(&config); err != nil {
		return err
	}
	if config.Network, err = transport.New(m.token, config.Log); err != nil {
		return err
	}
	if m.tier == pb.Scheduler || m.tier == pb.Executor {
		config.Network.Borrow()
	}
	tuneRuntime()
	ctx := m.Context()
	ctx, config.Drain = drain.OnSignals(ctx, m.drainTimeout)
	if m.tier != pb.Executor {
		go steward.StandAside(ctx, m.home.Claims())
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

func newMonitor() *cobra.Command {
	m := newMemberCommand(pb.Monitor, "Run a monitor, which decides what runs where or stands by to", defaultMonitor)
	file := m.Flags().String("config", "", "a YAML `file` as for up, of which it takes the pools and a monitor's settings")
	m.RunE = func(*cobra.Command, []string) error {
		local, err := inheritedPools()
		if *file != "" {
			own := newFlagSet()
			for _, name := range tierSettings[pb.Monitor] {
				own.AddFlag(m.Flags().Lookup(name))
			}
			local.Pools, err = (&yamlFile{path: *file}).configure(own)
		}
		if err := cmp.Or(err, m.check()); err != nil {
			return err
		}
		return m.serve(func(ctx context.Context, config member.Config) error {
			monitors := config.Monitors
			if self := (&pb.Member{}); monitors == nil {
				config.Advertise(self)
				monitors = []string{self.Address}
			}
			pools, err := local.open(m.home, m.token, monitors)
			if err != nil {
				return err
			}
			return monitor.Run(ctx, monitor.Config{Config: config, HeartbeatTimeout: m.heartbeatTimeout, Policy: policy.Named(m.policy, m.latePrice), Pools: pools})
		})
	}
	return m.Command
}

func newScheduler() *cobra.Command {
	m := newMemberCommand(pb.Scheduler, "Run a scheduler, which takes calls and routes them", defaultScheduler)
	httpAddress := m.Flags().String("http", defaultHTTP, "its HTTP `address`")
	m.RunE = func(*cobra.Command, []string) error {
		return m.serve(func(ctx context.Context, config member.Config) error {
			settings := scheduler.Config{Config: config, Token: m.token, CallToken: home.CallToken(m.token), MaxPayload: int(m.maxPayload)}
			if err := m.openHTTP(&settings, *httpAddress); err != nil {
				return err
			}
			return scheduler.Run(ctx, settings)
		})
	}
	return m.Command
}

func newExecutor() *cobra.Command {
	m := newMemberCommand(pb.Executor, "Run an executor, which holds replicas", anyPort)
	cpus := m.Flags().Uint16("cpus", 0, "the `number` of CPUs that count as its own, if it shares the machine (default all that it may use)")
	var memory byteSize
	m.Flags().Var(&memory, "memory", "likewise the memory, of which replicas' limits are reserved")
	supervised := m.Flags().Bool("supervised", false, "")
	_ = m.Flags().MarkHidden("supervised")
	m.RunE = func(*cobra.Command, []string) error {
		if !*supervised {
			ctx, stop := drain.OnSignals(m.Context(), m.drainTimeout)
			return launcher.Keep(ctx, stop.Begun(), m.home, append(os.Args[1:], "--name="+m.name))
		}
		return m.serve(func(ctx context.Context, config member.Config) (err error) {
			settings := executor.Config{
				Config:      config,
				Threads:     m.threads,
				GPUs:        m.gpus,
				GPULocks:    m.home.Locks(),
				Share:       limits(),
				CacheDir:    m.home.Cache(m.name),
				VenvDir:     m.home.Venvs(),
				ObjectCache: int(m.objectCache),
				MaxPayload:  int(m.maxPayload),
			}
			if *cpus > 0 {
				settings.Share.Usable, settings.Share.CPUsFrom = int(*cpus), "its share"
			}
			if memory > 0 {
				settings.Share.Memory, settings.Share.MemoryFrom = int64(min(memory, 1<<60)), "its share"
			}
			settings.Predictions, _ = m.predictions() // It has been checked.
			if settings.Cores, err = m.steward(m.home, m.token); err != nil {
				return err
			}
			if *cpus > 0 && m.dedicate == "all" {
				settings.Cores.MostDedicated = int(*cpus) - 1
			}
			return executor.Run(ctx, settings)
		})
	}
	return m.Command
}

func newStorage() *cobra.Command {
	m := newMemberCommand(pb.Storage, "Run a storage member, which keeps functions and durable calls", anyPort)
	store := storeFlag(m.Flags())
	m.RunE = func(*cobra.Command, []string) error {
		return m.serve(func(ctx context.Context, config member.Config) error {
			return storage.Run(ctx, storage.Config{Config: config, Store: store(m.home)})
		})
	}
	return m.Command
}

func newPing() *cobra.Command {
	const timeout = 5 * time.Second
	return &cobra.Command{
		Use:     "ping ADDRESS",
		Short:   "Ask one member whether it is ready for work",
		Long:    "Exit 0 if the member at a ZeroMQ address has joined its cluster and is not draining. It is for health checks.",
		Example: "  hotpin ping " + defaultScheduler,
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			token := os.Getenv("HOTPIN_TOKEN")
			if token == "" {
				config, err := client.Discover()
				if err != nil {
					return err
				}
				token = config.Token
			}
			network, err := transport.New(token, newLogger())
			if err != nil {
				return err
			}
			defer network.Close()
			ctx, cancel := context.WithTimeoutCause(cmd.Context(), timeout, fmt.Errorf("%s did not answer within %s", args[0], timeout))
			defer cancel()
			peer, err := network.Dial(ctx, args[0], transport.Handler{})
			if err == nil {
				_, err = peer.Request(ctx, &pb.Message{Body: &pb.Message_Hello{Hello: &pb.Hello{}}})
			}
			return err
		},
	}
}
