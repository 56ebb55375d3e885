package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/cli/terminal"
	"github.com/hotpin/hotpin/internal/cli/view"
	"github.com/hotpin/hotpin/internal/cli/watch"
	pb "github.com/hotpin/hotpin/messages"
)

// eventsInterval is long, because each poll fetches all the events.
const eventsInterval = time.Second

func newEvents() *cobra.Command {
	cmd := &cobra.Command{Use: "events", Short: "Show the monitor's decisions, with their reasons", Example: "  hotpin events\n  hotpin events -f --json", Args: takes(0, 0)}
	var table terminal.Table
	return withHistory(cmd, eventsInterval,
		func(c *client.Client, _ []string) func(context.Context) ([]*pb.Event, error) { return watch.Events(c) },
		func(page *terminal.Page, events []*pb.Event) { view.Events(page, &table, events) },
	)
}

func newLogs() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "logs NAME",
		Short:   "Show what a function's replicas have printed",
		Long:    "Show what a function's replicas have printed. With --json, each line has its time, node,\nthread and version. Following goes on through deploys and changes of leader.",
		Example: "  hotpin logs greet\n  hotpin logs -f greet",
		Args:    takes(1, 1),
	}
	return withHistory(cmd, watch.Interval,
		func(c *client.Client, args []string) func(context.Context) ([]*pb.LogLine, error) {
			return watch.Logs(c, args[0])
		},
		func(page *terminal.Page, lines []*pb.LogLine) {
			for _, line := range lines {
				fmt.Fprintln(page, line.Text)
			}
		},
	)
}
