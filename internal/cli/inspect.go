package cli

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
)

// inspecting makes cmd print what fetch returns: with --json an object a line, and otherwise as show lays it out.
func inspecting[M proto.Message](cmd *cobra.Command, fetch func(context.Context, *client.Client, []string) ([]M, error), show func(io.Writer, []M)) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print JSON, one object a line")
	cmd.RunE = connected(func(ctx context.Context, c *client.Client, args []string) error {
		messages, err := fetch(ctx, c, args)
		if err != nil {
			return err
		}
		out := bufio.NewWriter(os.Stdout) // Flush returns the first error of any write.
		if !*asJSON {
			show(out, messages)
			return out.Flush()
		}
		for _, m := range messages {
			line, err := pb.MarshalJSON(m)
			if err != nil {
				return err
			}
			fmt.Fprintf(out, "%s\n", line)
		}
		return out.Flush()
	})
	return cmd
}

// table prints rows in columns.
func table(w io.Writer, rows [][]string) {
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(columns, strings.TrimRight(strings.Join(row, "\t"), "\t"))
	}
	_ = columns.Flush() // The writer beneath keeps its own errors.
}

func cells(values ...any) []string {
	row := make([]string, len(values))
	for i, v := range values {
		row[i] = cmp.Or(fmt.Sprint(v), "-")
	}
	return row
}

func newEvents() *cobra.Command {
	return inspecting(
		&cobra.Command{Use: "events", Short: "Show the monitor's decisions, with their reasons", Args: takes(0, 0)},
		func(ctx context.Context, c *client.Client, _ []string) ([]*pb.Event, error) { return c.Events(ctx) },
		func(w io.Writer, events []*pb.Event) {
			rows := [][]string{{"TIME", "KIND", "FUNCTION", "MEMBER", "REASON"}}
			for _, e := range events {
				reason := e.Reason
				if len(e.AckedBy) > 0 {
					reason += "; acknowledged by " + strings.Join(e.AckedBy, ", ")
				}
				rows = append(rows, cells(e.Time.AsTime().Local().Format("Jan 02 15:04:05.000"), e.Kind, e.Function, e.Member, reason))
			}
			table(w, rows)
		},
	)
}

func newLogs() *cobra.Command {
	return inspecting(
		&cobra.Command{Use: "logs NAME", Short: "Show what a function's replicas have printed; --json adds when and where", Args: takes(1, 1)},
		func(ctx context.Context, c *client.Client, args []string) ([]*pb.LogLine, error) {
			page, err := c.Logs(ctx, args[0], 0)
			return page.GetLines(), err
		},
		func(w io.Writer, lines []*pb.LogLine) {
			for _, line := range lines {
				fmt.Fprintln(w, line.Text)
			}
		},
	)
}
