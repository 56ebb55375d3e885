package view

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/base/period"
	"github.com/hotpin/hotpin/internal/call/jobview"
	"github.com/hotpin/hotpin/internal/cli/terminal"
	pb "github.com/hotpin/hotpin/messages"
)

// Jobs adds rows to the table of jobs.
func Jobs(page *terminal.Page, table *terminal.Table, jobs []*pb.Job) {
	rows := [][]string{{"ID", "FUNCTION", "STATE", "ATTEMPTS", "AGE", "ERROR"}}
	for _, job := range jobs {
		age := period.Brief(time.Since(job.Submitted.AsTime()))
		rows = append(rows, append(cells(job.Id, pb.JoinTarget(job.Function, job.GetMethod()), job.State, job.Attempts, age), job.Error))
	}
	if len(jobs) > 0 {
		page.ContinueWithNotes(table, rows)
	}
}

// JobSummary ends a listing with the counts by state, and with the commands that a person is likely to want next.
// listed is how many jobs were listed, and hasMore is true if the listing stopped early.
func JobSummary(page *terminal.Page, filter client.JobFilter, counts []*pb.JobCount, listed int, hasMore bool) {
	byState, total := map[string]uint32{}, uint32(0)
	for _, c := range counts {
		for state, n := range map[string]uint32{
			pb.JobWaiting: c.Waiting, pb.JobRunning: c.Running, pb.JobSucceeded: c.Succeeded, pb.JobFailed: c.Failed, pb.JobCancelled: c.Cancelled,
		} {
			byState[state], total = byState[state]+n, total+n
		}
	}
	owner, name := cmp.Or(filter.Function, "The cluster"), cmp.Or(filter.Function, "NAME")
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
	fmt.Fprintf(page, "\n%s has %s: %s.\n", owner, Count(total, "job"), strings.Join(parts, ", "))
	if byState[pb.JobFailed] > 0 && filter.State != pb.JobFailed {
		fmt.Fprintln(page, "--state failed lists only those that failed.")
	} else if byState[pb.JobFailed] > 0 {
		fmt.Fprintf(page, "`hotpin jobs show ID` says why one failed.\n`hotpin jobs retry %s` runs the failed ones again.\n", name)
	}
}

// Job draws one job with its arguments and its error.
func Job(page *terminal.Page, job *pb.Job, arguments []pb.Argument, now time.Time) {
	state := job.State
	if job.Code != "" && job.Code != job.State {
		state += " (" + job.Code + ")"
	}
	facts := [][]string{{"Job", job.Id}, {"Function", pb.JoinTarget(job.Function, job.GetMethod())}, {"State", state}, cells("Attempts", job.Attempts)}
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
