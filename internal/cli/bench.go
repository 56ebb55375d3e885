package cli

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/internal/bench"
	"github.com/hotpin/hotpin/internal/cli/config"
	"github.com/hotpin/hotpin/internal/cli/terminal"
	"github.com/hotpin/hotpin/internal/cli/view"
	"github.com/hotpin/hotpin/internal/host/shutdown"
	"github.com/hotpin/hotpin/messages/echo"
)

func newBench() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure calls on this machine, beside a bare ZeroMQ echo",
		Long: fmt.Sprintf(`Start a cluster of its own, and call a no-op Python function on %d replicas with
%d bytes: one call at a time, then %d in flight. The Go client does so with its
default settings, which is the direct path, and again through a scheduler. A bare
ZeroMQ echo between two processes gets the same calls. The figures are medians of
%d interleaved rounds.`, bench.Replicas, bench.PayloadSize, bench.InFlight, bench.Rounds),
		Example: "  hotpin bench\n  hotpin bench --calls 20000 --json",
		Args:    takes(0, 0),
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	calls := cmd.Flags().Int("calls", bench.DefaultCalls, "how many calls a round makes with many in flight")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *calls < bench.InFlight {
			return fmt.Errorf("--calls (%d) must be at least the %d in flight", *calls, bench.InFlight)
		}
		config.UnsetVariables()
		ctx, _ := shutdown.OnSignals(cmd.Context(), 0)
		done := func() {}
		report, err := bench.Run(ctx, *calls, func(step string) {
			done()
			if done = console.Busy(step); !terminal.Of(os.Stderr).Redraws {
				say("%s", step)
			}
		})
		done()
		if err != nil {
			return err
		}
		return printReport(*asJSON, report, func(page *terminal.Page) { view.Bench(page, report) })
	}
	return cmd
}

func newBenchEcho() *cobra.Command {
	return &cobra.Command{
		Use:    bench.EchoCommand,
		Hidden: true,
		RunE: func(*cobra.Command, []string) error {
			return echo.Serve(func(address string) { fmt.Println(address) })
		},
	}
}
