package cli

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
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

func newStatus() *cobra.Command {
	return inspecting(
		&cobra.Command{Use: "status", Short: "Show what runs where", Args: takes(0, 0)},
		func(ctx context.Context, c *client.Client, _ []string) ([]*pb.Status, error) {
			status, err := c.Status(ctx)
			return []*pb.Status{status}, err
		},
		func(w io.Writer, status []*pb.Status) { showStatus(w, status[0]) },
	)
}

func showStatus(w io.Writer, status *pb.Status) {
	pinned := map[string]int{}
	threads := map[string][]*pb.ThreadSummary{}
	for _, m := range status.Members {
		threads[m.Name] = m.Threads
	}
	functions := [][]string{{"FUNCTION", "VERSION", "STATE", "REPLICAS", "QUEUED", "RUNNING"}}
	replicas := [][]string{{"REPLICA OF", "VERSION", "STATE", "NODE", "THREAD", "PID", "BUSY", "GPU"}}
	var failures []string
	for _, f := range status.Functions {
		functions = append(functions, cells(f.Name, f.Version, f.State, len(f.Replicas), f.Queued, f.Running))
		for _, r := range f.Replicas {
			pinned[r.Node]++
			busy := ""
			if own := threads[r.Node]; int(r.Thread) < len(own) {
				busy = fmt.Sprintf("%.0f%%", 100*own[r.Thread].Utilization)
			}
			replicas = append(replicas, cells(f.Name, r.Version, r.State, r.Node, r.Thread, r.Pid, busy, strings.Join(r.Gpus, ",")))
		}
		if f.Error != "" {
			failures = append(failures, f.Error)
		}
	}
	members := [][]string{{"MEMBER", "TIER", "STATE", "PID", "ADDRESS", "THREADS IN USE"}}
	for _, m := range status.Members {
		inUse := ""
		if len(m.Threads) > 0 {
			inUse = fmt.Sprintf("%d of %d", pinned[m.Name], len(m.Threads))
		}
		state := m.State
		if m.Leader {
			state += ", leader"
		}
		members = append(members, cells(m.Name, m.Tier, state, m.Pid, m.Address, inUse))
	}

	table(w, members)
	for _, rows := range [][][]string{functions, replicas} {
		if len(rows) > 1 {
			fmt.Fprintln(w)
			table(w, rows)
		}
	}
	if len(status.Functions) == 0 {
		failures = []string{"No function is deployed. Try `hotpin deploy FILE.py:NAME`."}
	}
	for _, note := range failures {
		fmt.Fprintf(w, "\n%s\n", note)
	}
	for _, warning := range warningsOf(status) {
		fmt.Fprintf(w, "\nWarning: %s\n", warning)
	}
}

// warningsOf returns the members' warnings, each once.
func warningsOf(status *pb.Status) (warnings []string) {
	for _, m := range status.GetMembers() {
		warnings = append(warnings, m.Warnings...)
	}
	slices.Sort(warnings)
	return slices.Compact(warnings)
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
