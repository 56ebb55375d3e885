package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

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

// withHistory makes cmd print a history and, with --follow, what is added to it.
// open returns a function that gives the entries that are new since its last call.
func withHistory[M proto.Message](cmd *cobra.Command, interval time.Duration,
	open func(*client.Client, []string) func(context.Context) ([]M, error), show func(*terminal.Page, []M),
) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print JSON, one object a line")
	follow := cmd.Flags().BoolP("follow", "f", false, "go on printing what comes, until Ctrl-C")
	cmd.RunE = connected(func(ctx context.Context, c *client.Client, args []string) error {
		next := open(c, args)
		return repeat(ctx, *follow, interval, func(ctx context.Context) error {
			entries, err := next(ctx)
			page := terminal.NewPage()
			if *asJSON {
				err = cmp.Or(err, addJSON(page, entries...))
			} else if len(entries) > 0 {
				show(page, entries)
			}
			return cmp.Or(err, page.Print())
		})
	})
	return cmd
}
