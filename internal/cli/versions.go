package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/cli/view"
	pb "github.com/hotpin/hotpin/messages"
)

func newVersions() *cobra.Command {
	return withView(
		&cobra.Command{Use: "versions NAME", Short: "List the versions of a function that are kept", Example: "  hotpin versions greet", Args: takes(1, 1)},
		func(ctx context.Context, c *client.Client, args []string) (*pb.FunctionList, error) {
			versions, err := c.Versions(ctx, args[0])
			return &pb.FunctionList{Functions: versions}, err
		},
		view.Versions,
	)
}

func newPromote() *cobra.Command {
	return &cobra.Command{
		Use:     "promote NAME",
		Short:   "Give a function's canary all the calls",
		Long:    "Give a function's canary all the calls. It first gets as many replicas as the present version has at work.",
		Example: "  hotpin promote greet",
		Args:    takes(1, 1),
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			return rollOut("promoting "+args[0], func() (*pb.Deployed, error) { return c.Promote(ctx, args[0]) })
		}),
	}
}

// rollOut shows that a change of version is under way, and then announces its outcome.
func rollOut(doing string, change func() (*pb.Deployed, error)) error {
	start := time.Now()
	deployed, err := busy(doing, change)
	if err == nil {
		announceDeployed(deployed, time.Since(start))
	}
	return err
}

func newRollback() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollback NAME",
		Short: "Return a function to an earlier version, or withdraw its canary",
		Long: `Deploy again the code and options of an earlier version, under a new number. Without --to,
that is the version that the present one replaced, so a second rollback undoes the first.

If the function has a canary, a rollback without --to withdraws that, and does nothing else.`,
		Example: "  hotpin rollback greet\n  hotpin rollback greet --to 3",
		Args:    takes(1, 1),
	}
	to := cmd.Flags().Uint32("to", 0, "the `VERSION` to return to, from those that hotpin versions lists")
	cmd.RunE = connected(func(ctx context.Context, c *client.Client, args []string) error {
		if cmd.Flags().Changed("to") && *to == 0 {
			return fmt.Errorf("versions are numbered from 1; `hotpin versions %s` lists them", args[0])
		}
		return rollOut("rolling back "+args[0], func() (*pb.Deployed, error) { return c.RollbackTo(ctx, args[0], *to) })
	})
	return cmd
}
