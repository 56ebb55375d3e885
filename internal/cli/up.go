package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/host/shutdown"
	"github.com/hotpin/hotpin/internal/launcher"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// maxMembers of one tier is far more than a machine has use for, and catches a port typed into the wrong flag.
const maxMembers = 256

type upCommand struct {
	settings
	cluster          launcher.Config
	store            func(home.Dir) string
	configurable     *pflag.FlagSet // Its settings, and --config.
	local            localPools
	detach, detached bool
}

func newUp() *cobra.Command {
	up := &upCommand{}
	up.configurable = setting.NewSet(configFlag(), up.declare())
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Start a cluster on this machine",
		Long: `Start monitors, storage, schedulers and executors, each as its own process, and
restart any that dies. State and logs are in $HOTPIN_HOME (~/.local/state/hotpin).

` + settingsHelp,
		Example: "  hotpin up -d\n  hotpin up -d --port 0 --executors 2 --gpus 0,1\n  hotpin up --config cluster.yaml --log-format json",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := setting.Trace(up.run(cmd.Context()), up.configurable)
			if up.detached && err != nil {
				launcher.Tell(err)
			}
			return err
		},
	}

	cmd.Flags().SortFlags = false
	cmd.Flags().BoolVarP(&up.detach, "detach", "d", false, "run in the background, and return when the cluster is ready")
	cmd.Flags().AddFlagSet(up.configurable)
	cmd.Flags().BoolVar(&up.detached, launcher.DetachedFlag, false, "")
	_ = cmd.Flags().MarkHidden(launcher.DetachedFlag)
	return cmd
}

func (up *upCommand) declare() *pflag.FlagSet {
	flags := setting.NewSet()
	flags.IntVar(&up.cluster.Port, "port", defaultPort, "the first scheduler's ZeroMQ port; 0 takes a free one")
	flags.IntVar(&up.cluster.HTTPPort, "http-port", 0, "the first scheduler's HTTP port (default one above --port, or a free one if that is 0)")
	flags.IntVar(&up.cluster.Executors, "executors", 1, "how many executors")
	flags.IntVar(&up.cluster.Schedulers, "schedulers", 1, "how many schedulers")
	flags.IntVar(&up.cluster.Monitors, "monitors", 1, "how many monitors; one leads, and the others stand by")
	up.store = storeFlag(flags)
	flags.StringVar(&up.cluster.Bind, "bind", "127.0.0.1", "the `host` to listen on; beyond loopback, ZeroMQ is encrypted and other machines may join, and HTTP needs --tls-cert or --allow-plain-http")
	flags.StringVar(&up.cluster.Advertise, "advertise", "", "the `host` by which others reach this machine (default the bound one)")
	flags.IntVar(&up.cluster.MonitorPort, "monitor-port", 0, "the first of the monitors' ports (default two above --port beyond loopback, otherwise free ones)")
	flags.AddFlagSet(up.flags())
	return flags
}

func (up *upCommand) run(ctx context.Context) (err error) {
	if err := up.configure(); err != nil {
		return err
	}
	config := up.cluster
	if config.Home, err = home.Find(); err != nil {
		return err
	}
	if up.detach && !up.detached {
		if err := launcher.Detach(config.Home, func(progress string) { say("%s", progress) }, os.Args[1:]...); err != nil {
			return err
		}
		cluster, err := config.Home.ReadCluster()
		if err == nil {
			up.announce(ctx, config.Home, cluster)
		}
		return err
	}

	if config.Shares, err = up.divideMachine(ctx, config.Executors); err != nil {
		return err
	}
	withholdSettings()
	config.Flags, config.Log = up.memberFlags(), up.logger()
	config.Store, config.HTTPS = up.store(config.Home), up.tlsCert != ""
	config.HTTPBind = up.httpBind()
	if err := up.addPools(&config); err != nil {
		return err
	}
	config.Waiting = func(progress string) { up.sayWaiting(config.Log, progress) }
	config.Ready = func(cluster home.Cluster) {
		switch {
		case up.detached:
			launcher.Tell(nil)
		case up.logFormat == "json": // Its members log their own warnings.
			config.Log.WithFields(logrus.Fields{"address": cluster.Address, "http": cluster.HTTP}).Info("hotpin is up")
		default:
			up.announce(ctx, config.Home, cluster)
		}
	}
	// Catching it turns a write to a reader that has gone, such as an interrupted `up -d`, into a mere error.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	defer awake.Watch()()
	ctx, stop := shutdown.OnSignals(ctx, up.drainTimeout)
	config.Drain = stop.Begun()
	return launcher.Run(ctx, config)
}

func (up *upCommand) sayWaiting(log logrus.FieldLogger, progress string) {
	if up.detached {
		launcher.TellWaiting(progress)
	}
	if up.detached || up.logFormat == "json" {
		log.WithField("reason", progress).Info("the start is waiting")
	} else {
		say("%s", progress)
	}
}

// httpBind is the host of the schedulers' HTTP ports. They stay on loopback unless something protects the tokens that they take.
func (up *upCommand) httpBind() string {
	if up.mayServeOn(up.cluster.Bind) {
		return up.cluster.Bind
	}
	return "127.0.0.1"
}

// addPools has the pools' executors set up as the others are, and their machines ended at the stop.
func (up *upCommand) addPools(config *launcher.Config) error {
	if up.local.Pools == nil {
		return nil
	}
	local := up.local
	local.passOn(up.configurable)
	config.Remote = slices.ContainsFunc(local.Pools, func(pool poolConfig) bool { return pool.Provider != "process" })
	text, err := json.Marshal(local)
	config.MonitorEnv = []string{poolsVariable + "=" + string(text)}
	config.Release = func() error { return local.release(config.Home, config.Store) }
	return err
}

func (up *upCommand) announce(ctx context.Context, dir home.Dir, cluster home.Cluster) {
	say("hotpin is up at %s and %s\nIts token is in %s, and its logs in %s", cluster.Address, cluster.HTTP, dir.ClusterFile(), dir.Logs())
	if strings.HasPrefix(cluster.Address, string(transport.Curve)) {
		say("Another machine joins with that token as HOTPIN_TOKEN, and:\n  hotpin executor --listen curve://0.0.0.0:0 --join %s", strings.Join(cluster.Monitors, ","))
	}
	if up.httpBind() != up.cluster.Bind {
		say("HTTP stays on loopback, since it is not encrypted. To serve it on %s, set --tls-cert and --tls-key,\n%s", up.cluster.Bind, orAllowPlainHTTP)
	}
	if c, err := client.Connect(ctx, client.Config{Addresses: []string{cluster.Address}, Token: cluster.Token}); err == nil {
		defer c.Close()
		status, _ := c.Status(ctx) // It was ready a moment ago, and the next command will say if it is not.
		warn(warningsOf(status))
	}
}

func (up *upCommand) configure() (err error) {
	if up.local.Pools, err = configure(up.configurable); err != nil {
		return err
	}
	c := &up.cluster
	if !up.configurable.Changed("http-port") && c.Port > 0 && c.Port < math.MaxUint16 {
		c.HTTPPort = c.Port + 1
	}
	if c.MonitorPort == 0 && c.Port > 0 && !transport.IsLoopback(c.Bind) {
		c.MonitorPort = c.Port + 2 // Members on other machines must find them again after a restart.
	}
	var f faults
	f.require(c.MonitorPort >= 0 && c.MonitorPort+c.Monitors-1 <= math.MaxUint16, "--monitor-port (%d) must be from 0 to 65535, with a port for each monitor", c.MonitorPort)
	f.require(c.Port >= 0 && c.Port <= math.MaxUint16, "--port (%d) must be from 0 to 65535", c.Port)
	f.require(c.HTTPPort >= 0 && c.HTTPPort <= math.MaxUint16, "--http-port (%d) must be from 0 to 65535", c.HTTPPort)
	f.require(c.Executors >= 0 && c.Executors <= maxMembers, "--executors (%d) must be from 0 to %d", c.Executors, maxMembers)
	f.require(c.Schedulers >= 1 && c.Schedulers <= maxMembers, "--schedulers (%d) must be from 1 to %d", c.Schedulers, maxMembers)
	f.require(c.Monitors >= 1 && c.Monitors <= maxMembers, "--monitors (%d) must be from 1 to %d", c.Monitors, maxMembers)
	f = append(f, up.check(), up.local.checkDaemons(up.allowPlain))
	if up.local.dealsGPUs() {
		up.local.GPUs, up.gpus = up.gpus, []string{}
	}
	for _, pool := range up.local.Pools {
		f.require(pool.Provider != "kubernetes" || !transport.IsLoopback(c.Bind), "the pods of pool %s could not reach a cluster on loopback; add --bind 0.0.0.0", pool.Name)
		f.require(cmp.Or(pool.Docker.Network, "host") == "host" || !transport.IsLoopback(c.Bind),
			"on the network %s, the containers of pool %s could not reach a cluster on loopback; add --bind, or leave network out", pool.Docker.Network, pool.Name)
	}
	f.require(c.Executors != 0 || len(up.gpus) == 0, "--gpus needs an executor to offer them; raise --executors")
	return errors.Join(f...)
}

// memberFlags passes each tier the settings that it reads. The GPUs are dealt out.
func (up *upCommand) memberFlags() map[pb.Tier][]string {
	flags := map[pb.Tier][]string{}
	for tier, names := range tierSettings {
		names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == "gpus" })
		flags[tier] = setting.Arguments(up.configurable, names...)
	}
	return flags
}
