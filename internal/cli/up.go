package cli

import (
	"context"
	"errors"
	"math"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hotpin/hotpin/internal/home"
	"github.com/hotpin/hotpin/internal/launcher"
	pb "github.com/hotpin/hotpin/messages"
)

// maxMembers of one tier is far more than a machine has use for, and catches a port typed into the wrong flag.
const maxMembers = 256

type upCommand struct {
	settings
	cluster          launcher.Config
	monitors         int
	configurable     *pflag.FlagSet // What --config may set.
	configFile       string
	detach, detached bool
}

func newUp() *cobra.Command {
	up := &upCommand{configurable: pflag.NewFlagSet("", pflag.ContinueOnError)}
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Start a cluster on this machine",
		Long: `Start a monitor, storage, schedulers and executors, each as its own process, and
restart any that dies. State and logs are in $HOTPIN_HOME (~/.local/state/hotpin).`,
		Example: "  hotpin up -d\n  hotpin up -d --port 0 --executors 2 --gpus 0,1",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := up.run(cmd.Context())
			if up.detached && err != nil {
				launcher.Tell(err)
			}
			return err
		},
	}
	flags := up.configurable
	flags.SortFlags = false
	flags.IntVar(&up.cluster.Port, "port", defaultPort, "the first scheduler's ZeroMQ port; 0 takes a free one")
	flags.IntVar(&up.cluster.HTTPPort, "http-port", 0, "its HTTP port (default one above --port, or a free one if that is 0)")
	flags.IntVar(&up.cluster.Executors, "executors", 1, "how many executors")
	flags.IntVar(&up.cluster.Schedulers, "schedulers", 1, "how many schedulers")
	flags.IntVar(&up.monitors, "monitors", 1, "how many monitors; only 1 is supported")
	flags.AddFlagSet(up.flags())

	cmd.Flags().SortFlags = false
	cmd.Flags().BoolVarP(&up.detach, "detach", "d", false, "run in the background, and return when the cluster is ready")
	cmd.Flags().AddFlagSet(flags)
	cmd.Flags().StringVar(&up.configFile, "config", "", "a YAML `file` of these settings, which flags override")
	cmd.Flags().BoolVar(&up.detached, launcher.DetachedFlag, false, "")
	_ = cmd.Flags().MarkHidden(launcher.DetachedFlag)
	return cmd
}

func (up *upCommand) run(ctx context.Context) (err error) {
	if err := up.configure(); err != nil {
		return err
	}
	config := up.cluster
	if config.Home, err = home.Find(); err != nil {
		return err
	}
	announce := func(cluster home.Cluster) {
		say("hotpin is up at %s and %s\nIts token is in %s, and its logs in %s", cluster.Address, cluster.HTTP, config.Home.ClusterFile(), config.Home.Logs())
	}
	if up.detach && !up.detached {
		if err := launcher.Detach(config.Home, os.Args[1:]...); err != nil {
			return err
		}
		cluster, err := config.Home.ReadCluster()
		announce(cluster)
		return err
	}

	config.GPUs, config.Flags, config.Log = up.gpus, up.memberFlags(), newLogger()
	config.Ready = func(cluster home.Cluster) {
		if announce(cluster); up.detached {
			launcher.Tell(nil)
		}
	}
	// Catching it turns a write to a reader that has gone, such as an interrupted `up -d`, into a mere error.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, config.Drain = untilSignalled(ctx, up.drainTimeout)
	return launcher.Run(ctx, config)
}

func (up *upCommand) configure() error {
	const unset = math.MinInt
	c := &up.cluster
	if !up.configurable.Changed("http-port") {
		c.HTTPPort = unset
	}
	if up.configFile != "" {
		if err := applyConfig(up.configFile, up.configurable); err != nil {
			return err
		}
	}
	if c.HTTPPort == unset {
		if c.HTTPPort = 0; c.Port > 0 && c.Port < math.MaxUint16 {
			c.HTTPPort = c.Port + 1
		}
	}
	var f faults
	f.require(c.Port >= 0 && c.Port <= math.MaxUint16, "--port (%d) must be from 0 to 65535", c.Port)
	f.require(c.HTTPPort >= 0 && c.HTTPPort <= math.MaxUint16, "--http-port (%d) must be from 0 to 65535", c.HTTPPort)
	f.require(c.Executors >= 0 && c.Executors <= maxMembers, "--executors (%d) must be from 0 to %d", c.Executors, maxMembers)
	f.require(c.Schedulers >= 1 && c.Schedulers <= maxMembers, "--schedulers (%d) must be from 1 to %d", c.Schedulers, maxMembers)
	f.require(up.monitors == 1, "--monitors (%d) must be 1: a cluster has one monitor, which is restarted if it dies", up.monitors)
	f.require(c.Executors != 0 || len(up.gpus) == 0, "--gpus needs an executor to offer them; raise --executors")
	f.require(up.threads != 0 || len(up.gpus) == 0 || len(up.gpus) >= c.Executors,
		"with --threads 0, each of the %d executors needs one of the --gpus; lower --executors", c.Executors)
	return errors.Join(append(f, up.check())...)
}

// memberFlags passes each tier the settings that it reads. The launcher deals out the GPUs itself.
func (up *upCommand) memberFlags() map[pb.Tier][]string {
	cpus := max(1, usableCPUs()/max(1, up.cluster.Executors)) // They share one machine.
	flags := map[pb.Tier][]string{pb.Executor: {"--cpus=" + strconv.Itoa(cpus)}}
	for tier, names := range tierSettings {
		for _, name := range names {
			if name != "gpus" {
				flags[tier] = append(flags[tier], "--"+name+"="+up.configurable.Lookup(name).Value.String())
			}
		}
	}
	return flags
}

func newDown() *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "down",
		Short: "Let the cluster's calls end, then stop it",
		Long:  "Refuse new calls, let the accepted ones end, and stop every process. Deployed functions are kept for the next `hotpin up`.",
		Args:  takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			dir, err := home.Find()
			if err != nil {
				return err
			}
			ctx := cmd.Context()
			if cmd.Flags().Changed("timeout") {
				var cancel func()
				ctx, cancel = context.WithTimeout(ctx, timeout)
				defer cancel()
			}
			slow := time.AfterFunc(time.Second, func() { say("Waiting for calls to end; `hotpin down --timeout 0s` cuts them short.") })
			defer slow.Stop()
			found, err := launcher.Stop(ctx, dir)
			switch {
			case err != nil:
				return err
			case found:
				say("hotpin is down")
			default:
				say("no cluster is running in %s", dir)
			}
			return nil
		},
	}
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "cut calls short after this long, if that is sooner than the cluster's --drain-timeout")
	return cmd
}
