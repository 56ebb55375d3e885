package cli

import (
	"context"
	"errors"
	"math"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/simulate/trace"
	pb "github.com/hotpin/hotpin/messages"
)

func newTrace() *cobra.Command {
	return &cobra.Command{
		Use:     "trace [NAME...]",
		Short:   "Print the cluster's recent calls, as CSV for simulate",
		Long:    "Print the last 100,000 calls that each scheduler has seen run, or of those the named functions', with times from the first.",
		Example: "  hotpin trace > calls.csv\n  hotpin simulate calls.csv --startup 2s --late-price 50",
		RunE: connected(func(ctx context.Context, c *client.Client, names []string) error {
			recent, err := c.Trace(ctx)
			if err != nil {
				return err
			}
			chosen := slices.DeleteFunc(recent.GetFunctions(), func(f *pb.FunctionTrace) bool { return len(names) > 0 && !slices.Contains(names, f.Function) })
			if len(chosen) == 0 {
				return errors.New("no such call has run since the schedulers started; for a DAG, name its functions")
			}
			start := int64(math.MaxInt64)
			for _, f := range chosen {
				start = min(start, slices.Min(f.ArrivalMicros))
			}
			functions := make([]trace.Function, len(chosen))
			for i, f := range chosen {
				functions[i].Name = f.Function
				for j, arrival := range f.ArrivalMicros {
					call := trace.Call{Arrival: time.Duration(arrival-start) * time.Microsecond, Duration: time.Duration(f.RunMicros[j]) * time.Microsecond}
					functions[i].Calls = append(functions[i].Calls, call)
				}
			}
			return trace.Write(os.Stdout, functions)
		}),
	}
}
