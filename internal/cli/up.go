package cli

import (
	"context"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/cli/boot"
	"github.com/hotpin/hotpin/internal/cli/config"
	"github.com/hotpin/hotpin/internal/cli/config/https"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cli/view"
	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/host/shutdown"
	"github.com/hotpin/hotpin/internal/launcher"
	"github.com/hotpin/hotpin/messages/transport"
)

type upCommand struct {
	settings *config.Up
	// detach is true if the user asked for the background. detached is true in the process that runs there.
	detach, detached bool
}

func newUp() *cobra.Command {
	up := &upCommand{settings: config.NewUp()}
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Start a cluster on this machine",
		Long: `Start monitors, storage, schedulers and executors, each as its own process, and
restart any that dies. State and logs are in $HOTPIN_HOME (~/.local/state/hotpin).

` + settingsHelp,
		Example: "  hotpin up -d\n  hotpin up -d --port 0 --executors 2 --gpus 0,1\n  hotpin up --config cluster.yaml --log-format json",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := setting.WithOrigins(up.run(cmd.Context()), up.settings.Flags)
			if up.detached && err != nil {
				launcher.ReportOutcome(err)
			}
			return err
		},
	}

	cmd.Flags().SortFlags = false
	cmd.Flags().BoolVarP(&up.detach, "detach", "d", false, "run in the background, and return when the cluster is ready")
	cmd.Flags().AddFlagSet(up.settings.Flags)
	hiddenFlag(cmd, &up.detached, launcher.DetachedFlag)
	return cmd
}

func (up *upCommand) run(ctx context.Context) error {
	if err := up.settings.Load(note); err != nil {
		return err
	}
	dir, err := home.Find()
	if err != nil {
		return err
	}
	if up.detach && !up.detached {
		if err := launcher.Detach(dir, func(progress string) { say("%s", progress) }, os.Args[1:]...); err != nil {
			return err
		}
		cluster, err := dir.ReadCluster()
		if err == nil {
			up.announce(ctx, dir, cluster)
		}
		return err
	}

	launch, warnings, err := boot.Cluster(ctx, up.settings, dir)
	warn(warnings)
	if err != nil {
		return err
	}
	launch.Waiting = func(progress string) { up.sayWaiting(launch.Log, progress) }
	launch.Ready = func(cluster home.Cluster) {
		switch {
		case up.detached:
			launcher.ReportOutcome(nil)
		case up.settings.Shared.Log.IsJSON(): // The members log their own warnings.
			launch.Log.WithFields(logrus.Fields{"address": cluster.Address, "http": cluster.HTTP}).Info("hotpin is up")
		default:
			up.announce(ctx, dir, cluster)
		}
	}
	// With SIGPIPE caught, a write to a reader that has gone, such as an interrupted `up -d`, fails and does not kill this process.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := shutdown.OnSignals(ctx, up.settings.Shared.DrainTimeout)
	launch.Drain = stop.Begun()
	return launcher.Run(ctx, launch)
}

func (up *upCommand) sayWaiting(log logrus.FieldLogger, progress string) {
	if up.detached {
		launcher.ReportProgress(progress)
	}
	if up.detached || up.settings.Shared.Log.IsJSON() {
		log.WithField("reason", progress).Info("the start is waiting")
	} else {
		say("%s", progress)
	}
}

func (up *upCommand) announce(ctx context.Context, dir home.Dir, cluster home.Cluster) {
	say("hotpin is up at %s and %s\nIts token is in %s, and its logs in %s", cluster.Address, cluster.HTTP, dir.ClusterFile(), dir.Logs())
	if strings.HasPrefix(cluster.Address, string(transport.Curve)) {
		say("Another machine joins with that token as HOTPIN_TOKEN, and:\n  hotpin executor --listen curve://0.0.0.0:0 --join %s", strings.Join(cluster.Monitors, ","))
	}
	if bind := up.settings.Cluster.Bind; up.settings.HTTPBind() != bind {
		say("HTTP stays on loopback, since it is not encrypted. To serve it on %s, set --tls-cert and --tls-key,\n%s", bind, https.OrAllowPlain)
	}
	if c, err := client.Connect(ctx, client.Config{Addresses: []string{cluster.Address}, Token: cluster.Token}); err == nil {
		defer c.Close()
		status, _ := c.Status(ctx) // The cluster was ready a moment ago. If it no longer is, the next command says so.
		warn(view.Warnings(status))
	}
}
