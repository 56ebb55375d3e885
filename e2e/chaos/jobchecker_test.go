//go:build chaos

package chaos

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// newCode labels a deploy that follows a delete of the same name.
const newCode = "new"

// jobChecker checks each job against what the test did and what the functions noted.
// It takes nothing from hotpin but the outcome, so it needs no cluster.
type jobChecker struct {
	*history
	events      timeline
	runs        map[int][]run
	crashes     map[*testFunction][]time.Time // When inputs killed each function's workers.
	withdrawals map[*job][]withdrawal
}

// checkJobHistories must be given a job history that no longer changes.
func checkJobHistories(h *history, l *jobHistory, runs map[int][]run) *jobChecker {
	c := &jobChecker{h, l.events, runs, map[*testFunction][]time.Time{}, map[*job][]withdrawal{}}
	for _, j := range l.jobs {
		for _, r := range c.runsOf(j) {
			if r.act == crash {
				c.crashes[j.testFunction] = append(c.crashes[j.testFunction], r.began)
			}
		}
	}
	for _, w := range l.withdrawals {
		c.checkWithdrawal(w)
		for _, j := range w.jobs {
			c.withdrawals[j] = append(c.withdrawals[j], w)
		}
	}
	for _, j := range l.jobs {
		c.checkOutcome(j)
		c.checkRepeats(j)
	}
	return c
}

// runsOf leaves out the runs on the other side of a retry by hand.
func (c *jobChecker) runsOf(j *job) []run {
	return slices.DeleteFunc(slices.Clone(c.runs[j.number]), func(r run) bool {
		return (j.earlier != nil && r.began.Before(j.submitted)) || (!j.retried.IsZero() && !r.began.Before(j.retried))
	})
}

func (c *jobChecker) report(p promise, j *job, why string) {
	var story strings.Builder
	for _, r := range c.runsOf(j) {
		fmt.Fprintf(&story, "; %s on %s from %s", r.act, r.process, clock(r.began))
		if !r.ended.IsZero() {
			fmt.Fprintf(&story, " to %s", clock(r.ended))
		}
	}
	c.violate(p, "job %d of %s (%s) %s: submitted at %s%s; seen at %s with %q and the error %.400v",
		j.number, j.Name, j.id, why, clock(j.submitted), &story, clock(j.seen), j.result, j.err)
}

func (c *jobChecker) checkOutcome(j *job) {
	code := codeOf(j.err)
	withdrawn := slices.ContainsFunc(c.withdrawals[j], func(w withdrawal) bool { return w.code == code && w.from.Before(j.seen) })
	switch {
	case j.seen.IsZero():
		c.report(jobEnds, j, "never ended")
	case withdrawn:
	case code == pb.ErrNotFound:
		c.report(keepsJobs, j, "is gone")
	case !c.isOwnOutcome(j):
		c.report(ownOutcome, j, "ended for no reason of its own")
	}
}

func codeOf(err error) pb.ErrorCode {
	failure, _ := errors.AsType[*pb.Error](err)
	return failure.GetCode()
}

func (c *jobChecker) isOwnOutcome(j *job) bool {
	ran := func(match func(run) bool) bool { return slices.ContainsFunc(c.runsOf(j), match) }
	if j.err == nil {
		return j.result == fmt.Sprint("answer ", j.number) && ran(func(r run) bool { return !r.ended.IsZero() && !r.raised })
	}
	switch codeOf(j.err) {
	case pb.ErrRaised:
		return ran(func(r run) bool {
			if r.act == raise {
				return strings.Contains(j.err.Error(), fmt.Sprintf("job %d raised", j.number))
			}
			return r.raised && c.events.has(span{r.began, r.ended}, loss, outage, shortage) // One of its own requests failed.
		})
	case pb.ErrTimedOut:
		limit := cmp.Or(j.timeout, j.rules.Timeout.AsDuration())
		hung := ran(func(r run) bool { return r.act == hang }) && j.seen.Sub(j.submitted) >= limit
		return limit > 0 && (hung || c.events.has(j.life(), loss)) // A frozen worker looks like one that hangs.
	case pb.ErrCrashed, pb.ErrLost: // A DAG has the second when a step's result was on a node that is lost.
		return c.ranOutOfRetries(j)
	default:
		return false
	}
}

// ranOutOfRetries reports whether something accounts for every attempt that a job was allowed.
// An unplanned fault may spend an attempt that never began, since nobody can then know that it did not.
func (c *jobChecker) ranOutOfRetries(j *job) bool {
	runs, retries := c.runsOf(j), j.retries()
	last := run{began: j.submitted}
	own := 0
	for _, r := range runs {
		if r.act == crash {
			own++
		}
		if r.began.Before(j.seen) { // A worker that was cut off may begin a run after the job has ended.
			last = r
		}
	}
	if retries == 0 && len(runs) > 0 && c.events.mayCut(last, j.seen) {
		return true
	}
	spent := own + c.events.losses(j.life())
	if c.sharedCrashes(j, j.life()) > own {
		spent++ // Another input may spend only one, since the job must run alone from then on.
	}
	return spent > retries && (last.act == crash || c.events.losses(span{last.began, j.seen}) > 0)
}

// sharedCrashes counts the times in a span that an input killed a worker which a job may have shared.
func (c *jobChecker) sharedCrashes(j *job, s span) (n int) {
	for _, at := range c.crashes[j.testFunction] {
		if j.sharesWorker() && s.overlaps(span{at, at.Add(delivery)}) {
			n++
		}
	}
	return n
}

// checkRepeats looks for the reason for each run but the first.
func (c *jobChecker) checkRepeats(j *job) {
	runs, retries := c.runsOf(j), j.retries()
	spent, alone := 0, false
	for i := 1; i < len(runs); i++ {
		previous, gap := runs[i-1], span{runs[i-1].began, runs[i].began}
		switch {
		case retries > 0 && c.events.mayCut(previous, gap.to):
			continue
		case retries > 0 && spent == retries && !alone && c.sharedCrashes(j, gap) > 0: // A crash that was shared must not end it.
			alone = true
			continue
		case previous.act == crash || c.events.losses(gap) > 0:
		case !alone && c.sharedCrashes(j, gap) > 0:
			alone = true
		default:
			c.report(jobRepeats, j, "ran again for no reason")
			return
		}
		spent++
	}
	if spent > retries {
		c.report(jobRepeats, j, fmt.Sprintf("ran %d times with retries %d", len(runs), retries))
	}
}

// checkWithdrawal holds a cancel, a purge or a delete to its answer: only the jobs that it found running may go on.
func (c *jobChecker) checkWithdrawal(w withdrawal) {
	ended, begun, whole := 0, 0, w.span
	for _, j := range w.jobs {
		runs := c.runsOf(j)
		if w.code == pb.ErrNotFound && slices.ContainsFunc(runs, func(r run) bool { return r.code == newCode }) {
			c.report(staysDeleted, j, "ran on the code that was deployed after the delete")
		}
		if slices.ContainsFunc(runs, func(r run) bool { return r.began.After(w.to) }) {
			begun++
		}
		if codeOf(j.err) == w.code {
			ended++
		}
		if j.submitted.Before(whole.from) {
			whole.from = j.submitted
		}
	}
	// After a fault, the answer may be to a repeat of the request, which finds nothing left to end.
	exact := c.events.disturbances(whole) == 0
	if ended < w.waiting || (exact && (ended > w.waiting+w.running || begun > w.running)) {
		c.violate(withdrawsAtOnce, "at %s, %d jobs of %s were said to wait and %d to run, but %d ended as %s and %d began later",
			clock(w.to), w.waiting, w.jobs[0].Name, w.running, ended, w.code.Word(), begun)
	}
}
