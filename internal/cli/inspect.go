package cli

import (
	"cmp"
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
	"github.com/hotpin/hotpin/internal/cli/watch"
	pb "github.com/hotpin/hotpin/messages"
)

// refreshInterval is about how often members report.
const refreshInterval = 500 * time.Millisecond

// viewing makes cmd print the state that fetch returns, once or, with --watch, whenever it changes.
func viewing[M proto.Message](cmd *cobra.Command, fetch func(context.Context, *client.Client, []string) (M, error), show func(*terminal.Page, M)) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print JSON, one object a line")
	watching := cmd.Flags().BoolP("watch", "w", false, "keep it up to date, until Ctrl-C")
	cmd.RunE = connected(func(ctx context.Context, c *client.Client, args []string) error {
		var shown terminal.Screen
		var text string
		return repeat(ctx, *watching, refreshInterval, func(ctx context.Context) error {
			state, err := fetch(ctx, c, args)
			if err != nil {
				text = "" // The message about it is to be drawn over.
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

// following makes cmd print a history and, with --follow, what is added to it. Open returns the function that gives what is new.
func following[M proto.Message](cmd *cobra.Command, interval time.Duration,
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

// repeat does a step once or, if endless, until it is interrupted. After a first success it outlasts
// the cluster's errors, as in a failover, and tells of each outage once.
func repeat(ctx context.Context, endless bool, interval time.Duration, step func(context.Context) error) error {
	if !endless {
		return step(ctx)
	}
	ctx, stop := interruptible(ctx)
	defer stop()
	for first, well := true, true; first || watch.Pause(ctx, interval); first = false {
		err := step(ctx)
		_, unwritable := errors.AsType[*os.PathError](err)
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil && (first || unwritable):
			return err
		case err != nil && well:
			say("Still trying: %v", err)
		}
		well = err == nil
	}
	return nil
}

// interruptible is for a command whose normal end is Ctrl-C.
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

// addTable puts a table beneath what a page has, unless it is only a heading.
func addTable(page *terminal.Page, rows [][]string) {
	if len(rows) > 1 {
		fmt.Fprintln(page)
		page.Table(rows)
	}
}

func cells(values ...any) []string {
	row := make([]string, len(values))
	for i, v := range values {
		row[i] = cmp.Or(fmt.Sprint(v), "-")
	}
	return row
}
