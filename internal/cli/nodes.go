package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/cli/terminal"
	pb "github.com/hotpin/hotpin/messages"
)

func newNodes() *cobra.Command {
	cmd := viewing(
		&cobra.Command{Use: "nodes", Short: "Show the pools, their machines and what they cost", Example: "  hotpin nodes --watch", Args: takes(0, 0)},
		func(ctx context.Context, c *client.Client, _ []string) (*pb.Nodes, error) { return c.Nodes(ctx) },
		showNodes,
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

func showNodes(page *terminal.Page, nodes *pb.Nodes) {
	if len(nodes.Pools) == 0 {
		fmt.Fprintln(page, "This cluster has no pools, so it adds no nodes. Declare them in the file that --config names.")
		return
	}
	rows := [][]string{{"POOL", "PROVIDER", "STATE", "NODES", "PENDING", "SPENDING", "REASON"}}
	for _, p := range nodes.Pools {
		spending := humanize.Ftoa(p.Spend) + "/h"
		if p.MaxSpend > 0 {
			spending += " of " + humanize.Ftoa(p.MaxSpend)
		}
		rows = append(rows, cells(p.Name, p.Provider, p.State, fmt.Sprintf("%d of %d", p.Nodes, p.MaxNodes), p.Pending, spending, p.Reason))
	}
	page.Table(rows)
	rows = [][]string{{"NODE", "SIZE", "STATE", "FOR", "PRICE", "REASON"}}
	for _, n := range nodes.Nodes {
		state, price := n.State, humanize.Ftoa(n.Price)+"/h"
		if n.Gone {
			state, price = state+", gone", ""
		} else if n.Protected {
			state += ", protected"
		}
		rows = append(rows, cells(n.Name, n.Size, state, time.Since(n.Since.AsTime()).Round(time.Second), price, n.Reason))
	}
	addTable(page, rows)
}
