//go:build chaos

package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
)

func jobOf(v *testFunction, script ...act) job { return job{testFunction: v, script: script} }

// startJobs gives each function a burst of jobs while the last burst is still open. So the slower functions always have a backlog.
func (l *load) startJobs() {
	bulk := 32
	if isForJobs() {
		bulk = 256
	}
	for _, feed := range []struct {
		model job
		burst int
	}{
		{jobOf(once, answer), 12},
		{jobOf(again, answer), 12},
		{jobOf(chain, answer), 2},
		{jobOf(relay, answer), 2},
		{jobOf(timed, answer), 4},
		{jobOf(pooled, answer), bulk},
		{jobOf(batched, answer), bulk},
		{jobOf(parents, nest), 4},
	} {
		l.feedJobs(250*time.Millisecond, feed.burst, feed.model)
	}
	for _, v := range []*testFunction{once, again} {
		l.feedJobs(3*time.Second, 1, job{testFunction: v, script: []act{answer}, padding: padding})
	}
}

func (l *load) feedJobs(pause time.Duration, burst int, model job) {
	var open []*job
	through := l.connect(true)
	l.loop(pause, func(ctx context.Context) {
		next := l.jobHistory.add(burst, model)
		_ = l.each(ctx, through, next, l.trySubmit) // What is left is tried again when the jobs are settled.
		_ = l.each(ctx, through, open, l.tryReadBack)
		open = next
	})
}

// jobsAtOnce is how many of a list of jobs are submitted or read back at a time.
const jobsAtOnce = 8

// each does something to all of some jobs, repeating it until it succeeds or ctx ends.
func (l *load) each(ctx context.Context, through *client.Client, jobs []*job, try func(context.Context, *client.Client, *job) error) error {
	var group errgroup.Group
	group.SetLimit(jobsAtOnce)
	for _, j := range jobs {
		group.Go(func() error {
			if err := retryUntilDone(ctx, func() error { return try(ctx, through, j) }); err != nil {
				return fmt.Errorf("job %d of %s: %w", j.number, j.Name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// trySubmit is safe to repeat, because each job has a key. So no job is left in doubt, and the listing can be checked exactly.
func (l *load) trySubmit(ctx context.Context, through *client.Client, j *job) error {
	if l.jobHistory.idOf(j) != "" {
		return nil
	}
	id, err := through.Submit(ctx, client.Submission{Function: j.Name, Key: itoa(j.number), Delay: j.delay, Timeout: j.timeout}, j.argument())
	if err == nil {
		l.jobHistory.accept(j, id)
	}
	return err
}

// tryReadBack waits for a job to end. It first submits one that is in doubt, such as the child of a job that crashed.
func (l *load) tryReadBack(ctx context.Context, through *client.Client, j *job) error {
	if ended, _ := l.jobHistory.outcomeOf(j); ended {
		return nil
	}
	if err := l.trySubmit(ctx, through, j); err != nil {
		return err
	}
	id := l.jobHistory.idOf(j)
	result, err := through.Result(ctx, id)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if errors.Is(err, pb.ErrUnavailable) { // That may be of this request, and not of the job.
		if shown, _, _ := through.Jobs().Get(ctx, id); shown.GetCode() != pb.ErrUnavailable.Word() {
			return err
		}
	}
	var text string
	_ = result.Decode(&text) // Any other result is wrong, as an empty one is.
	if text, padded := strings.CutSuffix(text, j.padding); padded || err != nil {
		l.jobHistory.noteEnd(j, text, err)
	} else {
		l.jobHistory.noteEnd(j, "a result that lacks its padding", nil)
	}
	return nil
}

// submit returns some new jobs, all like one model, once they are accepted.
func (l *load) submit(n int, model job) []*job {
	jobs := l.jobHistory.add(n, model)
	ctx, cancel := context.WithTimeout(l.t.Context(), waitTimeout)
	defer cancel()
	l.require(recovers, l.each(ctx, l.admin, jobs, l.trySubmit))
	return jobs
}

// awaitJobs waits for some jobs to end.
func (l *load) awaitJobs(groups ...[]*job) { l.awaitJobsFor(waitTimeout, slices.Concat(groups...)) }

func (l *load) awaitJobsFor(limit time.Duration, jobs []*job) {
	ctx, cancel := context.WithTimeout(l.t.Context(), limit)
	defer cancel()
	l.require(jobEnds, l.each(ctx, l.admin, jobs, l.tryReadBack))
}

// awaitAllJobs waits for every job that has been submitted so far to end.
func (l *load) awaitAllJobs(limit time.Duration) {
	now := time.Now()
	l.awaitJobsFor(limit, l.jobHistory.unended(now))
	l.awaitJobsFor(limit, l.jobHistory.unended(now)) // These are their children.
}
