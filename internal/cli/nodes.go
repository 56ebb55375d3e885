package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/cli/view"
	pb "github.com/hotpin/hotpin/messages"
)

func newNodes() *cobra.Command {
	cmd := withView(
		&cobra.Command{Use: "nodes", Short: "Show the pools, their machines and what they cost", Example: "  hotpin nodes --watch", Args: takes(0, 0)},
		func(ctx context.Context, c *client.Client, _ []string) (*pb.Nodes, error) { return c.Nodes(ctx) },
		view.Nodes,
	)
	change := func(use, short, done string) {
		example := "  hotpin nodes " + strings.NewReplacer("POOL", "cpu", "NODE", "cpu-4f9a2c").Replace(use)
		sub := &cobra.Command{Use: use, Short: short, Example: example, Args: takes(1, 1)}
		sub.RunE = connected(func(ctx context.Context, c *client.Client, args []string) error {
			err := c.ChangeNodes(ctx, sub.Name(), args[0])
			if err == nil {
				say("%s is %s", args[0], done)
			}
			return err
		})
		cmd.AddCommand(sub)
	}
	change("pause POOL", "Have a pool add and remove no node", "paused")
	change("resume POOL", "Undo a pause", "active")
	change("protect NODE", "Keep a node, however idle it is", "protected")
	change("unprotect NODE", "Let a protected node be removed again", "no longer protected")
	return cmd
}
