package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/cli/terminal"
	"github.com/hotpin/hotpin/internal/cli/view"
	"github.com/hotpin/hotpin/internal/cli/watch"
	pb "github.com/hotpin/hotpin/messages"
)

// refreshInterval is about how often members report.
const refreshInterval = 500 * time.Millisecond

// withView makes cmd print the state that fetch returns, once or, with --watch, whenever it changes.
func withView[M proto.Message](cmd *cobra.Command, fetch func(context.Context, *client.Client, []string) (M, error), show func(*terminal.Page, M)) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print JSON, one object a line")
	watching := cmd.Flags().BoolP("watch", "w", false, "keep it up to date, until Ctrl-C")
	cmd.RunE = connected(func(ctx context.Context, c *client.Client, args []string) error {
		var shown terminal.Screen
		var text string
		return repeat(ctx, *watching, refreshInterval, func(ctx context.Context) error {
			state, err := fetch(ctx, c, args)
			if err != nil {
				text = "" // Forget the last page, so that the next one is drawn over the error message.
				return err
			}
			page := terminal.NewPage()
			if *asJSON {
				err = addJSON(page, state)
			} else {
				show(page, state)
			}
			if err != nil || (page.String() == text && page.Screen == shown) {
				return err
			}
			if text, shown = page.String(), page.Screen; *watching && !*asJSON {
				if page.Redraws {
					return page.Redraw()
				}
				fmt.Fprintln(page)
			}
			return page.Print()
		})
	})
	return cmd
}

// repeat runs step once or, if endless is true, until Ctrl-C. Once step has succeeded, repeat
// survives the cluster's errors, as in a failover, and reports each outage once.
func repeat(ctx context.Context, endless bool, interval time.Duration, step func(context.Context) error) error {
	if !endless {
		return step(ctx)
	}
	ctx, stop := interruptible(ctx)
	defer stop()
	for first, healthy := true, true; first || watch.Sleep(ctx, interval); first = false {
		err := step(ctx)
		_, unwritable := errors.AsType[*os.PathError](err)
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil && (first || unwritable):
			return err
		case err != nil && healthy:
			say("Still trying: %v", err)
		}
		healthy = err == nil
	}
	return nil
}

// interruptible returns a context that Ctrl-C ends, for a command that normally ends that way.
func interruptible(ctx context.Context) (context.Context, func()) {
	return signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
}

func addJSON[M proto.Message](page *terminal.Page, messages ...M) error {
	for _, m := range messages {
		line, err := pb.MarshalJSON(m)
		if err != nil {
			return err
		}
		fmt.Fprintf(page, "%s\n", line)
	}
	return nil
}

func newStatus() *cobra.Command {
	return withView(
		&cobra.Command{Use: "status", Short: "Show what runs where", Example: "  hotpin status\n  hotpin status --watch", Args: takes(0, 0)},
		func(ctx context.Context, c *client.Client, _ []string) (*pb.Status, error) { return c.Status(ctx) },
		view.Status,
	)
}

func newExplain() *cobra.Command {
	return withView(
		&cobra.Command{Use: "explain NAME", Short: "Say why a function has the replicas that it has", Example: "  hotpin explain greet", Args: takes(1, 1)},
		func(ctx context.Context, c *client.Client, args []string) (*pb.Explanation, error) {
			return c.Explain(ctx, args[0])
		},
		view.Explanation,
	)
}
