package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/base/period"
	"github.com/hotpin/hotpin/internal/call/jobview"
	"github.com/hotpin/hotpin/internal/cli/terminal"
	pb "github.com/hotpin/hotpin/messages"
)

func newShowJob() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "show ID",
		Short:   "Show a job with its arguments and its traceback",
		Example: "  hotpin jobs show $id\n  hotpin jobs show $id --json | jq '.arguments[0].value'",
		Args:    takesAfterJobs(1),
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON, with each JSON argument whole")
	cmd.RunE = connected(func(ctx context.Context, c *client.Client, args []string) error {
		job, arguments, err := c.Jobs().Get(ctx, args[0])
		if err != nil {
			return err
		}
		page := terminal.NewPage()
		if !*asJSON {
			showJob(page, job, arguments, time.Now())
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
func takesAfterJobs(most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		err := takes(1, most)(cmd, args)
		if len(args) == 0 {
			return fmt.Errorf("%w\nTo list the jobs of a function that is named %s, use `hotpin jobs -- %[2]s`", err, cmd.Name())
		}
		return err
	}
}

func showJob(page *terminal.Page, job *pb.Job, arguments []pb.Argument, now time.Time) {
	state := job.State
	if job.Code != "" && job.Code != job.State {
		state += " (" + job.Code + ")"
	}
	facts := [][]string{{"Job", job.Id}, {"Function", job.Function}, {"State", state}, cells("Attempts", job.Attempts)}
	if job.Scheduler != "" {
		facts = append(facts, []string{"Scheduler", job.Scheduler})
	}
	addTime := func(name string, t *timestamppb.Timestamp) {
		if t != nil {
			facts = append(facts, []string{name, describeTime(t.AsTime(), now)})
		}
	}
	addTime("Submitted", job.Submitted)
	addTime("Due", job.Due)
	addTime("Ended", job.Ended)
	addTime("Kept until", job.Expires)
	page.Columns(facts)

	var lines []string
	for i, argument := range arguments {
		lines = append(lines, cmp.Or(argument.Keyword, fmt.Sprint(i+1))+": "+jobview.Describe(argument))
	}
	if !job.ArgumentsKept {
		lines = []string{"no longer stored"}
	}
	addSection(page, "Arguments", cmp.Or(strings.Join(lines, "\n"), "none"))
	addSection(page, "Error", job.Error)
	addSection(page, "Traceback", job.Traceback)
}

func describeTime(t, now time.Time) string {
	distance := period.Brief(now.Sub(t)) + " ago"
	if t.After(now) {
		distance = "in " + period.Brief(t.Sub(now))
	}
	return fmt.Sprintf("%s (%s)", t.Local().Format(time.DateTime), distance)
}

// addSection adds text beneath a title, unless there is none.
func addSection(page *terminal.Page, title, text string) {
	if text != "" {
		fmt.Fprintf(page, "\n%s\n  %s\n", title, strings.ReplaceAll(strings.TrimRight(text, "\n"), "\n", "\n  "))
	}
}
