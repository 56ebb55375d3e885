package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/executor"
	"github.com/hotpin/hotpin/internal/home"
	"github.com/hotpin/hotpin/internal/launcher"
	"github.com/hotpin/hotpin/internal/member"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
	"github.com/hotpin/hotpin/monitor"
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
	tier               pb.Tier
	name, listen, join string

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
	flags := m.Flags()
	flags.SortFlags = false
	flags.StringVar(&m.name, "name", fmt.Sprintf("%s-%d", tier.Word(), os.Getpid()), "its name in status and events")
	flags.Lookup("name").DefValue = tier.Word() + "-PID"
	flags.StringVar(&m.listen, "listen", listen, "its ZeroMQ `address`")
	if tier != pb.Monitor {
		flags.StringVar(&m.join, "join", "", "the monitor's `address` (default that of the cluster in $HOTPIN_HOME, or "+defaultMonitor+")")
	}
	shared := m.flags()
	for _, name := range tierSettings[tier] {
		flags.AddFlag(shared.Lookup(name))
	}
	return m
}

// serve prepares the member's port and network, and hands them to its tier.
func (m *memberCommand) serve(run func(context.Context, member.Config) error) (err error) {
	config := member.Config{Name: m.name, Monitor: m.join, Log: newLogger().WithField("member", m.name)}
	if config.Monitor == "" {
		cluster, _ := m.home.ReadCluster() // With none, the default applies.
		config.Monitor = cmp.Or(cluster.Monitor, defaultMonitor)
	}
	if _, err := transport.ParseAddress(config.Monitor); err != nil {
		return fmt.Errorf("--join: %w", err)
	}
	if m.token, err = m.home.Token(); err != nil {
		return err
	}
	if config.Listener, err = launcher.Listen(m.listen, "--listen"); err != nil {
		return err
	}
	if config.Network, err = transport.New(m.token, config.Log); err != nil {
		return err
	}
	tuneRuntime()
	ctx, drain := untilSignalled(m.Context(), m.drainTimeout)
	config.Drain = drain
	return run(ctx, config)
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
	m := newMemberCommand(pb.Monitor, "Run the monitor, which decides what runs where", defaultMonitor)
	m.RunE = func(*cobra.Command, []string) error {
		return m.serve(func(ctx context.Context, config member.Config) error {
			return monitor.Run(ctx, monitor.Config{Config: config, HeartbeatTimeout: m.heartbeatTimeout})
		})
	}
	return m.Command
}

func newScheduler() *cobra.Command {
	m := newMemberCommand(pb.Scheduler, "Run a scheduler, which takes calls and routes them", defaultScheduler)
	httpAddress := m.Flags().String("http", defaultHTTP, "its HTTP `address`")
	m.RunE = func(*cobra.Command, []string) error {
		return m.serve(func(ctx context.Context, config member.Config) error {
			http, err := launcher.Listen(*httpAddress, "--http")
			if err != nil {
				return err
			}
			return scheduler.Run(ctx, scheduler.Config{Config: config, HTTP: http, Token: m.token, MaxPayload: int(m.maxPayload)})
		})
	}
	return m.Command
}

func newExecutor() *cobra.Command {
	m := newMemberCommand(pb.Executor, "Run an executor, which holds replicas", anyPort)
	cpus := m.Flags().Int("cpus", usableCPUs(), "how many CPU-bound replicas it can run at once")
	supervised := m.Flags().Bool("supervised", false, "")
	_ = m.Flags().MarkHidden("supervised")
	m.RunE = func(*cobra.Command, []string) error {
		if !*supervised {
			ctx, drain := untilSignalled(m.Context(), m.drainTimeout)
			return launcher.Keep(ctx, drain, m.home, os.Args[1:])
		}
		return m.serve(func(ctx context.Context, config member.Config) error {
			return executor.Run(ctx, executor.Config{
				Config:     config,
				Threads:    m.threads,
				GPUs:       m.gpus,
				CPUs:       max(1, *cpus),
				CacheDir:   m.home.Cache(m.name),
				MaxPayload: int(m.maxPayload),
			})
		})
	}
	return m.Command
}

func newStorage() *cobra.Command {
	m := newMemberCommand(pb.Storage, "Run storage, which keeps deployed functions in $HOTPIN_HOME", anyPort)
	m.RunE = func(*cobra.Command, []string) error {
		return m.serve(func(ctx context.Context, config member.Config) error {
			return storage.Run(ctx, storage.Config{Config: config, Path: m.home.Store()})
		})
	}
	return m.Command
}
