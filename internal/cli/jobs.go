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

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/base/period"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cli/terminal"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// linesAroundJobs is what a screenful leaves for the heading, the summary and the prompt.
	linesAroundJobs = 8
	leastJobLines   = 10
	anyState        = "any"
)

// listing is one run of `hotpin jobs`.
type listing struct {
	filter client.JobFilter
	asJSON bool
	// mostJobs and mostLines end it early, unless they are zero.
	mostJobs  uint32
	mostLines int
	table     terminal.Table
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
	flags.Uint32Var(&l.mostJobs, "limit", 0, "list at most this `number` of jobs; 0 lists all (default a screenful on a terminal, and otherwise all)")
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
			l.mostLines = max(screen.Height-linesAroundJobs, leastJobLines)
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
		l.summarize(page, counts, listed, hasMore)
		return page.Print()
	}
}

// adviceFor returns a line that says what else may have been meant by a word that names no function, or nothing.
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
		hasMore = (l.mostJobs > 0 && listed == int(l.mostJobs)) || (l.mostLines > 0 && lines > l.mostLines)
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
	rows := [][]string{{"ID", "FUNCTION", "STATE", "ATTEMPTS", "AGE", "ERROR"}}
	for _, job := range jobs {
		age := period.Brief(time.Since(job.Submitted.AsTime()))
		rows = append(rows, append(cells(job.Id, job.Function, job.State, job.Attempts, age), job.Error))
	}
	if len(jobs) > 0 {
		page.ContinueWithNotes(&l.table, rows)
	}
	return page.Print()
}

// summarize adds the counts by state, and the commands that a person is likely to want next.
func (l *listing) summarize(page *terminal.Page, counts []*pb.JobCount, listed int, hasMore bool) {
	byState, total := map[string]uint32{}, uint32(0)
	for _, c := range counts {
		for state, n := range map[string]uint32{
			pb.JobWaiting: c.Waiting, pb.JobRunning: c.Running, pb.JobSucceeded: c.Succeeded, pb.JobFailed: c.Failed, pb.JobCancelled: c.Cancelled,
		} {
			byState[state], total = byState[state]+n, total+n
		}
	}
	owner, name := cmp.Or(l.filter.Function, "The cluster"), cmp.Or(l.filter.Function, "NAME")
	switch {
	case total == 0:
		fmt.Fprintf(page, "%s has no jobs. Store one with `hotpin submit %s`.\n", owner, name)
		return
	case listed == 0:
		fmt.Fprintln(page, "No job matches.")
	case hasMore:
		fmt.Fprintln(page, "… and more. --limit N lists the newest N, and --limit 0 all.")
	}
	var parts []string
	for _, state := range pb.JobStates {
		if byState[state] > 0 {
			parts = append(parts, fmt.Sprint(byState[state], " ", state))
		}
	}
	fmt.Fprintf(page, "\n%s has %s: %s.\n", owner, countOf(total, "job"), strings.Join(parts, ", "))
	if byState[pb.JobFailed] > 0 && l.filter.State != pb.JobFailed {
		fmt.Fprintln(page, "--state failed lists only those that failed.")
	} else if byState[pb.JobFailed] > 0 {
		fmt.Fprintf(page, "`hotpin jobs show ID` says why one failed.\n`hotpin jobs retry %s` runs the failed ones again.\n", name)
	}
}

// countOf writes a number with its noun. The number has no commas, so that a script can read it.
func countOf(n uint32, noun string) string {
	return fmt.Sprint(n, " ", english.PluralWord(int(n), noun, ""))
}
