package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
)

func newDeploy() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "deploy FILE.py:NAME",
		Short: "Deploy a Python function or class",
		Long: `Deploy a function, or a class that each replica builds once and then calls.

The file's folder goes with it and is the working directory, less hidden files,
virtual environments and what .hotpinignore names. The command returns once a
replica is ready. If the code does not load, an earlier version goes on serving.`,
		Example: "  hotpin deploy examples/hello.py:greet\n  hotpin deploy model.py:Classifier --name classify --gpus 1 --min-replicas 1",
		Args:    takes(1, 1),
	}
	cmd.Flags().SortFlags = false
	name := cmd.Flags().String("name", "", "what callers call it (default NAME)")
	options := optionFlags(cmd.Flags())
	cmd.RunE = connected(func(ctx context.Context, c *client.Client, args []string) error {
		colon := strings.LastIndexByte(args[0], ':')
		if colon <= 0 || colon == len(args[0])-1 {
			return fmt.Errorf("name both the file and the function or class in it, as in hello.py:greet; %q does not", args[0])
		}
		start := time.Now()
		f, err := c.Deploy(ctx, client.Deployment{
			File:    args[0][:colon],
			Symbol:  args[0][colon+1:],
			Name:    *name,
			Options: options(),
			Output:  func(line *pb.LogLine) { say("%s", line.Text) },
		})
		if err != nil {
			return err
		}
		say("%s is ready: version %d, on %s, in %s", f.Name, f.Version, f.Options.PythonOrDefault(), time.Since(start).Round(time.Millisecond))
		return nil
	})
	return cmd
}

// optionFlags declares a flag for each option, and returns the function that
// reads them. It leaves unset what the user did, so that the cluster's defaults apply.
func optionFlags(flags *pflag.FlagSet) func() *pb.Options {
	o := &pb.Options{}
	var readers []func()
	duration := func(field **durationpb.Duration, name string, fallback time.Duration, usage string) {
		value := flags.Duration(name, fallback, usage)
		readers = append(readers, func() {
			if flags.Changed(name) {
				*field = durationpb.New(*value)
			}
		})
	}
	count := func(field **uint32, name string, fallback uint32, usage string) {
		value := flags.Uint32(name, fallback, usage)
		readers = append(readers, func() {
			if flags.Changed(name) {
				*field = value
			}
		})
	}
	flags.Uint32Var(&o.MinReplicas, "min-replicas", 0, "keep this `number` of replicas even when idle")
	flags.Uint32Var(&o.MaxReplicas, "max-replicas", 0, "never have more than this `number` (default no limit)")
	duration(&o.IdleTimeout, "idle-timeout", pb.DefaultIdleTimeout, "remove a replica that has been idle this long")
	duration(&o.TargetWait, "target-wait", pb.DefaultTargetWait, "add enough replicas to clear a queue in this long")
	duration(&o.Timeout, "timeout", 0, "stop a call that has run this long (default no limit)")
	duration(&o.StartupTimeout, "startup-timeout", pb.DefaultStartupTimeout, "give up on a replica that has not loaded in this long")
	count(&o.Retries, "retries", pb.DefaultRetries, "run a call again this `number` of times if its worker or executor dies")
	count(&o.MaxQueue, "max-queue", pb.DefaultMaxQueue, "refuse calls once this `number` wait at a scheduler")
	flags.Float64Var(&o.Gpus, "gpus", 0, "with a `number` of 1, give each replica a GPU of its own")
	flags.StringVar(&o.Python, "python", "", "the `interpreter` (default the active one on a local cluster, otherwise python3)")
	return func() *pb.Options {
		for _, read := range readers {
			read()
		}
		return o
	}
}

func newDelete() *cobra.Command {
	return &cobra.Command{
		Use:   "delete NAME",
		Short: "Remove a function and its replicas",
		Args:  takes(1, 1),
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			if err := c.Delete(ctx, args[0]); err != nil {
				return err
			}
			say("%s is deleted", args[0])
			return nil
		}),
	}
}
