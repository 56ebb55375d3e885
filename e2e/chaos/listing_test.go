//go:build chaos

package chaos

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
)

// checkJobs checks every job, and then compares the cluster's listings and counts with what the test saw.
func (l *load) checkJobs(limit time.Duration) {
	l.awaitAllJobs(limit)
	runs, err := parseRuns(l.notes("jobs"))
	require.NoError(l.t, err)
	c := checkJobHistories(l.history, l.jobHistory, runs)

	latest := map[string]*job{}
	for _, j := range l.jobHistory.jobs {
		latest[j.id] = j
	}
	for _, filter := range []client.JobFilter{{}, {State: pb.JobFailed}, {State: pb.JobCancelled}, {State: pb.JobWaiting}, {State: pb.JobRunning}, {Function: once.Name}} {
		l.checkListing(c, filter, latest)
	}
	l.require(listed, l.checkCounts(l.t.Context(), latest))
}

// state is how a listing is to show a job that has ended.
func (j *job) state() string {
	switch code := codeOf(j.err); {
	case j.err == nil:
		return pb.JobSucceeded
	case code == pb.ErrCancelled || code == pb.ErrNotFound:
		return pb.JobCancelled
	default:
		return pb.JobFailed
	}
}

func (l *load) checkListing(c *jobChecker, filter client.JobFilter, all map[string]*job) {
	missing := maps.Clone(all)
	maps.DeleteFunc(missing, func(_ string, j *job) bool {
		return (filter.State != "" && filter.State != j.state()) || (filter.Function != "" && filter.Function != j.Name)
	})
	for shown, err := range l.admin.Jobs().List(l.t.Context(), filter) {
		if err != nil {
			l.violate(listed, "%+v: %v", filter, err)
			return
		}
		if j := missing[shown.Id]; j == nil {
			l.violate(listed, "%+v has {%v} twice, or should not have it", filter, shown)
		} else if !c.fits(j, shown) {
			c.report(listed, j, fmt.Sprintf("is listed as {%v}", shown))
		}
		delete(missing, shown.Id)
	}
	for _, j := range missing {
		c.report(listed, j, fmt.Sprintf("is not in %+v", filter))
	}
}

// fits reports whether a listing's line tells the truth about a job.
func (c *jobChecker) fits(j *job, shown *pb.Job) bool {
	code := ""
	if j.err != nil {
		code = codeOf(j.err).Word()
	}
	// An attempt counts if it may have started, so each of these can add one that the function never noted.
	unnoted := 0
	for life := j; life != nil; life = life.earlier {
		unnoted += c.events.disturbances(life.life()) + len(c.withdrawals[life])
		if c.sharedCrashes(life, life.life()) > 0 {
			unnoted++
		}
	}
	extra := int(shown.Attempts) - len(c.runs[j.number])
	attemptsFit := j.Dag != nil || (extra >= 0 && extra <= unnoted) // A DAG's steps are retried within one attempt.
	return attemptsFit && shown.Function == j.Name && shown.State == j.state() && shown.Code == code && (shown.Error == "") == (code == "")
}

func (l *load) checkCounts(ctx context.Context, all map[string]*job) error {
	type class struct{ function, state string }
	surplus := map[class]int{}
	for _, j := range all {
		surplus[class{j.Name, j.state()}]--
	}
	counts, err := l.admin.Jobs().Count(ctx, "")
	if err != nil {
		return err
	}
	for _, c := range counts {
		for state, n := range map[string]uint32{pb.JobWaiting: c.Waiting, pb.JobRunning: c.Running, pb.JobSucceeded: c.Succeeded, pb.JobFailed: c.Failed, pb.JobCancelled: c.Cancelled} {
			surplus[class{c.Function, state}] += int(n)
		}
	}
	for class, n := range surplus {
		if n != 0 {
			err = errors.Join(err, fmt.Errorf("the count of %s jobs of %s is off by %+d", class.state, class.function, n))
		}
	}
	return err
}
