package cli

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/cli/view"
	pb "github.com/hotpin/hotpin/messages"
)

// resemblesID matches a job's id, and one that has lost or gained a few digits in being copied.
var resemblesID = regexp.MustCompile(`^[0-9a-fA-F]{12,}$`)

func newRetryJobs() *cobra.Command {
	return &cobra.Command{
		Use:   "retry NAME | ID...",
		Short: "Run a function's failed jobs again, or chosen jobs",
		Long: `Run jobs again, under the same ids, with all their retries, and on the version that is
deployed when their turn comes. A function's name retries all its failed jobs, and never
a cancelled one. Ids retry those jobs, which must have failed or been cancelled.`,
		Example: "  hotpin jobs retry resize\n  hotpin jobs retry $id",
		Args:    takesAfterJobs(-1),
		RunE: connected(func(ctx context.Context, c *client.Client, words []string) error {
			byName, err := namesFunction(ctx, c, words)
			if err != nil {
				return err
			}
			retried, err := busy("Retrying", func() (*pb.JobsChanged, error) {
				if byName {
					return c.Jobs().RetryFailed(ctx, words[0])
				}
				return c.Jobs().Retry(ctx, words...)
			})
			switch {
			case retried.Changed > 0:
				say("%s will run again", view.Count(retried.Changed, "job"))
			case err == nil && byName && retried.Skipped == 0:
				say("0 jobs were retried, because %s has no failed job", words[0])
			}
			if err == nil && retried.Skipped > 0 {
				return fmt.Errorf("skipped %s whose arguments are no longer stored; submit those again", view.Count(retried.Skipped, "failed job"))
			}
			return err
		}),
	}
}

// namesFunction reports whether words are a function's name, and not job ids. It asks the cluster, since a name may look like an id.
func namesFunction(ctx context.Context, c *client.Client, words []string) (bool, error) {
	if len(words) > 1 {
		for _, word := range words {
			if !pb.IsJobID(word) {
				return false, fmt.Errorf("%q is not a job's id, which has 32 hexadecimal digits; give ids, or one function's name", word)
			}
		}
		return false, nil
	}
	_, err := c.Jobs().Count(ctx, words[0])
	if errors.Is(err, pb.ErrNotFound) && resemblesID.MatchString(words[0]) {
		return false, nil
	}
	return true, err
}

func newPurgeJobs() *cobra.Command {
	return &cobra.Command{
		Use:   "purge NAME",
		Short: "Cancel all of a function's waiting jobs",
		Long: `Cancel all of a function's waiting jobs at once, delayed ones included. They stay listed as
cancelled. A job that is running may finish that attempt, but does not run again.`,
		Example: "  hotpin jobs purge resize",
		Args:    takesAfterJobs(1),
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			purged, err := c.Jobs().Purge(ctx, args[0])
			if err == nil {
				say("%s", describeCancelled(purged))
			}
			return err
		}),
	}
}

// describeCancelled says what a purge or a delete did to a function's jobs.
func describeCancelled(jobs *pb.JobsChanged) string {
	text := "cancelled " + view.Count(jobs.GetChanged(), "waiting job")
	if jobs.GetRunning() > 0 {
		text += fmt.Sprintf("; %s may finish, but will not run again", view.Count(jobs.Running, "running job"))
	}
	return text
}
