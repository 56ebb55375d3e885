package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/base/period"
	"github.com/hotpin/hotpin/internal/call/jobview"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cli/terminal"
	"github.com/hotpin/hotpin/internal/cli/view"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// linesAroundJobs is how many lines of the screen are kept for the heading, the summary and the prompt.
	linesAroundJobs = 8
	minJobLines     = 10
	anyState        = "any"
)

// listing is one run of `hotpin jobs`.
type listing struct {
	filter client.JobFilter
	asJSON bool
	// maxJobs and maxLines end the listing early, unless they are zero.
	maxJobs  uint32
	maxLines int
	table    terminal.Table
}

func newJobs() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "jobs [NAME]",
		Short: "List jobs, and show, retry or purge them",
		Long: `List the jobs of a function or of all functions, newest first. A terminal gets one
screenful and the counts by state. A pipe, or --json, gets every job that matches.

For a function that is named show, retry or purge, put -- before its name.`,
		Example: "  hotpin jobs\n  hotpin jobs resize --state failed --since 12h\n  hotpin jobs --json | jq -r .error | sort | uniq -c",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 {
				return unknownCommand(cmd, args[0])
			}
			return nil
		},
	}
	var l listing
	flags := cmd.Flags()
	flags.SortFlags = false
	setting.Choice(flags, &l.filter.State, "state", "only the jobs in this `state`", append([]string{anyState}, pb.JobStates...)...)
	flags.Var((*period.Flag)(&l.filter.Since), "since", "only those that were submitted, were retried or ended within this time, such as 30m, 12h or 7d (default any time)")
	flags.Uint32Var(&l.maxJobs, "limit", 0, "list at most this `number` of jobs; 0 lists all (default a screenful on a terminal, and otherwise all)")
	flags.BoolVar(&l.asJSON, "json", false, "print JSON, one object a line")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if flags.Changed("since") && l.filter.Since <= 0 {
			return fmt.Errorf("--since (%s) must be above zero, such as 12h", l.filter.Since)
		}
		return setting.CheckChoices(flags)
	}
	cmd.RunE = connected(func(ctx context.Context, c *client.Client, args []string) error {
		if l.filter.Function = strings.Join(args, ""); l.filter.State == anyState {
			l.filter.State = ""
		}
		if screen := terminal.Of(os.Stdout); screen.IsTerminal() && !l.asJSON && !flags.Changed("limit") {
			l.maxLines = max(screen.Height-linesAroundJobs, minJobLines)
		}
		return l.run(ctx, c)
	})
	cmd.AddCommand(newShowJob(), newRetryJobs(), newPurgeJobs())
	return cmd
}

func (l *listing) run(ctx context.Context, c *client.Client) error {
	listed, hasMore, err := l.printJobs(c.Jobs().List(ctx, l.filter))
	switch page := terminal.NewPage(); {
	case errors.Is(err, pb.ErrNotFound):
		return fmt.Errorf("%w%s", err, adviceFor(l.filter.Function))
	case err != nil || l.asJSON || !page.IsTerminal():
		return err
	default:
		counts, err := c.Jobs().Count(ctx, l.filter.Function)
		if err != nil {
			return err
		}
		view.JobSummary(page, l.filter, counts, listed, hasMore)
		return page.Print()
	}
}

// adviceFor guesses what the user meant by a word that names no function. It returns a line to add to the error, or "".
func adviceFor(word string) string {
	switch {
	case pb.IsJobID(word):
		return "\nTo see the job with that id, use `hotpin jobs show " + word + "`"
	case slices.Contains(pb.JobStates, word):
		return "\nTo list the jobs in that state, use `hotpin jobs --state " + word + "`"
	case word == "list" || word == "ls":
		return "\nTo list the jobs of every function, use `hotpin jobs` alone"
	}
	return ""
}

// printJobs prints a page's worth at a time, so that a million jobs take no more memory than a thousand.
func (l *listing) printJobs(jobs iter.Seq2[*pb.Job, error]) (listed int, hasMore bool, err error) {
	var batch []*pb.Job
	lines := 0
	for job, failure := range jobs {
		if lines++; job.GetError() != "" {
			lines++
		}
		hasMore = (l.maxJobs > 0 && listed == int(l.maxJobs)) || (l.maxLines > 0 && lines > l.maxLines)
		if err = failure; err != nil || hasMore {
			break
		}
		if batch, listed = append(batch, job), listed+1; len(batch) == pb.MaxJobPage {
			if err := l.printBatch(batch); err != nil {
				return listed, false, err
			}
			batch = batch[:0]
		}
	}
	return listed, hasMore, cmp.Or(l.printBatch(batch), err)
}

func (l *listing) printBatch(jobs []*pb.Job) error {
	page := terminal.NewPage()
	if l.asJSON {
		return cmp.Or(addJSON(page, jobs...), page.Print())
	}
	view.Jobs(page, &l.table, jobs)
	return page.Print()
}

func newShowJob() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "show ID",
		Short:   "Show a job with its arguments and its traceback",
		Example: "  hotpin jobs show $id\n  hotpin jobs show $id --json | jq '.arguments[0].value'",
		Args:    takesAfterJobs(1),
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON, with each JSON argument whole")
	cmd.RunE = connected(func(ctx context.Context, c *client.Client, args []string) error {
		job, arguments, err := c.Jobs().Describe(ctx, args[0])
		if err != nil {
			return err
		}
		page := terminal.NewPage()
		if !*asJSON {
			view.Job(page, job, arguments, time.Now())
			return page.Print()
		}
		line, err := jobview.JSON(job, arguments)
		if err != nil {
			return err
		}
		fmt.Fprintf(page, "%s\n", line)
		return page.Print()
	})
	return cmd
}

// takesAfterJobs is [takes] for a command beneath `hotpin jobs`, whose name may also be a function's.
func takesAfterJobs(maxArgs int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		err := takes(1, maxArgs)(cmd, args)
		if len(args) == 0 {
			return fmt.Errorf("%w\nTo list the jobs of a function that is named %s, use `hotpin jobs -- %[2]s`", err, cmd.Name())
		}
		return err
	}
}
