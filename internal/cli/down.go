package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/launcher"
)

func newDown() *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:     "down",
		Short:   "Let the cluster's calls end, then stop it",
		Long:    "Refuse new calls, let the accepted ones end, stop every process, and end every machine of the pools. Deployed functions are kept for the next `hotpin up`.",
		Example: "  hotpin down\n  hotpin down --timeout 5s",
		Args:    takes(0, 0),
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
			slow := time.AfterFunc(time.Second, func() {
				say("Waiting for calls, and any pool's machines, to end; `hotpin down --timeout 0s` cuts the calls short.")
			})
			defer slow.Stop()
			found, err := busy("stopping", func() (bool, error) { return launcher.Stop(ctx, dir) })
			switch {
			case err != nil:
				return err
			case found:
				say("hotpin is down")
			default:
				say("no cluster is running in %s; `hotpin down` stops only what `hotpin up` started", dir)
			}
			return nil
		},
	}
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "cut calls short after this long, if that is sooner than the cluster's --drain-timeout")
	return cmd
}

func newDrain() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain MEMBER",
		Short: "Take a member out of the cluster, and fail no call",
		Long: `Ask a member to finish its work and exit, as SIGTERM does, and wait until it has.
An executor's replicas are started elsewhere first. The member is not restarted.`,
		Example: "  hotpin drain executor-2\n  hotpin drain executor-2 --timeout 10m",
		Args:    takes(1, 1),
	}
	timeout := cmd.Flags().Duration("timeout", 0, "cut calls short after this long (default the member's --drain-timeout)")
	cmd.RunE = connected(func(ctx context.Context, c *client.Client, args []string) error {
		if !cmd.Flags().Changed("timeout") {
			timeout = nil
		} else if *timeout < 0 {
			return fmt.Errorf("--timeout (%s) must not be negative", *timeout)
		}
		done := console.Busy("waiting for " + args[0] + " to finish its work")
		err := c.Drain(ctx, args[0], timeout)
		if done(); err == nil {
			say("%s has left", args[0])
		}
		return err
	})
	return cmd
}
