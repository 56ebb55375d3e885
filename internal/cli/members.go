package cli

import (
	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/internal/cli/boot"
	"github.com/hotpin/hotpin/internal/cli/config"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/launcher"
	pb "github.com/hotpin/hotpin/messages"
)

const settingsHelp = `Each flag is also a variable and a key of the --config file: --log-level is
HOTPIN_LOG_LEVEL and log_level. A flag overrides a variable, and a variable the file.`

var memberHelp = map[pb.Tier]struct{ short, example string }{
	pb.Monitor: {
		"Run a monitor, which decides what runs where or stands by to",
		"  hotpin monitor --config cluster.yaml\n  hotpin monitor --listen curve://0.0.0.0:7472 --join curve://10.0.0.1:7472,curve://10.0.0.2:7472",
	},
	pb.Scheduler: {
		"Run a scheduler, which takes calls and routes them",
		"  hotpin scheduler --listen curve://0.0.0.0:7470 --join curve://10.0.0.1:7472\n  hotpin scheduler --http 0.0.0.0:7471 --tls-cert cert.pem --tls-key key.pem",
	},
	pb.Executor: {
		"Run an executor, which holds replicas",
		"  hotpin executor --threads 4\n  hotpin executor --listen curve://0.0.0.0:0 --join curve://10.0.0.1:7472 --gpus 0,1",
	},
	pb.Storage: {
		"Run a storage member, which keeps functions and jobs",
		"  hotpin storage --store redis://10.0.0.9:6379 --listen curve://0.0.0.0:0 --join curve://10.0.0.1:7472",
	},
}

func newMember(tier pb.Tier) *cobra.Command {
	settings, help := config.NewMember(tier), memberHelp[tier]
	var parent boot.Parent
	cmd := &cobra.Command{
		Use:     tier.Word(),
		Short:   help.short,
		Long:    help.short + ".\nIts token is $HOTPIN_TOKEN, or else the one in $HOTPIN_HOME.\n\n" + settingsHelp,
		Example: help.example,
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := settings.Load(note); err != nil {
				return setting.WithOrigins(err, settings.Flags)
			}
			return boot.Member(cmd.Context(), settings, parent)
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().AddFlagSet(settings.Flags)
	hiddenFlag(cmd, &parent.Launcher, launcher.MemberFlag)
	if tier == pb.Executor {
		hiddenFlag(cmd, &parent.Keeper, "supervised")
	}
	return cmd
}

// hiddenFlag declares a flag that only another hotpin process passes.
func hiddenFlag(cmd *cobra.Command, value *bool, name string) {
	cmd.Flags().BoolVar(value, name, false, "")
	cmd.Flags().Lookup(name).Hidden = true
}
