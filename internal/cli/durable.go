package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
)

func newSubmit() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "submit [flags] NAME [ARG...]",
		Short: "Store a call to be run, and print its id",
		Long: `Store a call, and print its id once it is on disk. It runs whether or not anybody
waits for it, and outlives every process. Arguments are as for ` + "`hotpin call`" + `;
put -- before any that starts with a dash.`,
		Example: "  id=$(hotpin submit greet world)\n  hotpin submit --key order-1234 --delay 10m remind '{\"order\": 1234}'",
		Args:    takes(1, -1),
	}
	var s client.Submission
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVar(&s.Key, "key", "", "submits of a function with the same `key` are one call, until its result expires")
	cmd.Flags().DurationVar(&s.Delay, "delay", 0, "do not run it before this long has passed")
	cmd.Flags().DurationVar(&s.ResultTTL, "result-ttl", pb.DefaultResultTTL, "keep its result for this long")
	cmd.RunE = connected(func(ctx context.Context, c *client.Client, words []string) error {
		if s.ResultTTL <= 0 {
			return fmt.Errorf("--result-ttl (%s) must be above zero, or nobody could read the result", s.ResultTTL)
		}
		args, err := parseArguments(words[1:])
		if err != nil {
			return err
		}
		s.Function = words[0]
		id, err := c.Submit(ctx, s, args...)
		if err == nil {
			_, err = fmt.Println(id)
		}
		return err
	})
	return cmd
}

func newResult() *cobra.Command {
	cmd := &cobra.Command{Use: "result ID", Short: "Wait for a submitted call, and print its result", Example: "  hotpin result $id --timeout 1m", Args: takes(1, 1)}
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
				return fmt.Errorf("the call is still %s; ask again later", state.Word())
			}
		}
		return printResult(c.Result(ctx, id))
	})
	return cmd
}

func newCancel() *cobra.Command {
	return &cobra.Command{
		Use:     "cancel ID",
		Short:   "Withdraw a submitted call",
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
				return fmt.Errorf("the call had already ended; `hotpin result %s` says how", args[0])
			}
			return nil
		}),
	}
}
