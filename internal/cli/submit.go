package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/base/period"
	pb "github.com/hotpin/hotpin/messages"
)

func newSubmit() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "submit [flags] NAME [ARG...]",
		Short: "Store a job, and print its id",
		Long: `Store a job, and print its id once it is on disk. A job is a call that runs whether or not
anybody waits for it, and outlives every process. Arguments are as for ` + "`hotpin call`" + `;
put -- before any that starts with a dash.`,
		Example: "  id=$(hotpin submit greet world)\n  hotpin submit --key order-1234 --delay 10m remind '{\"order\": 1234}'",
		Args:    takes(1, -1),
	}
	var s client.Submission
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&s.Key, "key", "", "submits of a function with the same `key` are one job, until --result-ttl or else 24h after it ends")
	flags.Var((*period.Flag)(&s.Delay), "delay", "do not run it before this long has passed (default no delay)")
	flags.Var((*period.Flag)(&s.ResultTTL), "result-ttl", "keep it for this long after it ends (default 24h, or 7d if it fails)")
	flags.DurationVar(&s.Timeout, "timeout", 0, "fail it if an attempt runs for this long (default no limit)")
	flags.StringVar(&s.RoutingKey, "routing-key", "", "jobs and calls with the same routing `key` go to the same replica, unless it is overloaded")
	flags.StringVar(&s.StoreAs, "store-as", "", "also store the result under this `key`")
	cmd.RunE = connected(func(ctx context.Context, c *client.Client, words []string) error {
		if flags.Changed("result-ttl") && s.ResultTTL <= 0 {
			return fmt.Errorf("--result-ttl (%s) must be above zero, or nobody could read the result", s.ResultTTL)
		}
		args, err := parseArguments(words[1:])
		if err != nil {
			return err
		}
		s.Function = words[0]
		id, err := c.Submit(ctx, s, args...)
		if err != nil {
			return err
		}
		if s.Key != "" {
			warnIfCancelled(ctx, c, id)
		}
		_, err = fmt.Println(id)
		return err
	})
	return cmd
}

// warnIfCancelled warns if a submit's key matched an earlier job that was cancelled.
// It ignores a failure to read the job, since the submit has already succeeded.
func warnIfCancelled(ctx context.Context, c *client.Client, id string) {
	if job, _, _ := c.Jobs().Describe(ctx, id); job.GetState() == pb.JobCancelled {
		warn([]string{"that key stands for a job that was cancelled, so nothing will run; use `hotpin jobs retry " + id + "`, or another key"})
	}
}

func newResult() *cobra.Command {
	cmd := &cobra.Command{Use: "result ID", Short: "Wait for a job, and print its result", Example: "  hotpin result $id --timeout 1m", Args: takes(1, 1)}
	timeout := cmd.Flags().Duration("timeout", 0, "fail if it has not ended in this long; 0s only looks (default no limit)")
	cmd.RunE = connected(func(ctx context.Context, c *client.Client, args []string) error {
		id := args[0]
		if cmd.Flags().Changed("timeout") {
			waiting, cancel := context.WithTimeout(ctx, *timeout)
			defer cancel()
			if result, err := c.Result(waiting, id); !errors.Is(err, context.DeadlineExceeded) {
				return printResult(result, err)
			}
			if state, err := c.State(ctx, id); err != nil {
				return err
			} else if state != pb.DurableEnded {
				return fmt.Errorf("the job is still %s; ask again later", state.Word())
			}
		}
		return printResult(c.Result(ctx, id))
	})
	return cmd
}

func newCancel() *cobra.Command {
	return &cobra.Command{
		Use:     "cancel ID",
		Short:   "Cancel a job",
		Example: "  hotpin cancel $id",
		Args:    takes(1, 1),
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			switch state, err := c.Cancel(ctx, args[0]); {
			case err != nil:
				return err
			case state == pb.DurableWaiting:
				say("cancelled while it waited")
			case state == pb.DurableRunning:
				say("cancelled; if it had started it is told to stop, and any result is discarded")
			default:
				return fmt.Errorf("the job had already ended; `hotpin result %s` says how", args[0])
			}
			return nil
		}),
	}
}
