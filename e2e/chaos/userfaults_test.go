//go:build chaos

package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
)

// userFaults are what a user's code, inputs and commands do to jobs. Each lasts until its jobs have ended.
var userFaults = []fault{
	{name: "inputs that raise", cause: (*load).raiseErrors},
	{name: "inputs that crash", cause: (*load).crashAlone},
	{name: "inputs that crash a shared worker", cause: (*load).crashBesideOthers},
	{name: "inputs that hang until a timeout", cause: (*load).hangUntilTimeout},
	{name: "a redeploy beside a job that hangs", cause: (*load).redeployBesideHang},
	{name: "a constructor that fails", cause: (*load).failToLoad},
	{name: "cancels", cause: (*load).cancelSome},
	{name: "a purge", cause: (*load).purge},
	{name: "a delete, and a deploy of the same name", cause: (*load).deleteAndDeploy},
	{name: "retries by hand", cause: (*load).retryByHand},
}

func (l *load) raiseErrors(injection) {
	var jobs []*job
	for _, v := range []*testFunction{once, again, pooled, batched, relay} {
		jobs = append(jobs, l.submit(4, jobOf(v, raise))...)
	}
	l.awaitJobs(jobs)
}

// crashAlone kills more workers in a row than it takes to give up on a function that does not load.
func (l *load) crashAlone(injection) {
	l.awaitJobs(l.submit(8, jobOf(once, crash)), l.submit(2, jobOf(timed, crash)), l.submit(1, jobOf(timed, crash, answer)), l.submit(1, jobOf(relay, crash)))
}

func (l *load) crashBesideOthers(injection) {
	l.awaitJobs(l.submit(3, jobOf(pooled, crash)), l.submit(3, jobOf(batched, crash)))
}

func (l *load) hangUntilTimeout(injection) {
	limited := jobOf(again, hang)
	limited.timeout = time.Second
	l.awaitJobs(l.submit(1, jobOf(timed, hang)), l.submit(1, limited))
}

func (l *load) redeployBesideHang(s injection) {
	v := l.deployOwn(s, "hanging", "old")
	hung, _ := l.hang(v, hang)
	l.deployOwn(s, "hanging", newCode)
	behind := l.submit(8, jobOf(v, answer))
	l.require(jobEnds, l.await(func(ctx context.Context) error {
		if len(l.turnsOf(hung)) > 1 { // Another fault has moved it to the new version, whose only replica it may keep.
			return nil
		}
		return l.haveEnded(ctx, behind...)
	}))
	l.cancel(hung)
	l.awaitJobs(behind, []*job{hung})
}

// failToLoad has an input kill a function's only replica, when no other can be built.
func (l *load) failToLoad(s injection) {
	v := l.deployOwn(s, "fragile", "old")
	dag := chainTo(v.Name+"-chain", v)
	l.require(recovers, l.deploy(dag))

	breakage := filepath.Join(l.dir, v.Name+".broken")
	require.NoError(l.t, os.WriteFile(breakage, []byte(pick([]act{raise, crash}, s.choice)[0]), 0o600))
	jobs := slices.Concat(l.submit(1, jobOf(v, crash, answer)), l.submit(8, jobOf(v, answer)), l.submit(2, jobOf(dag, answer)))
	l.require(recovers, l.await(func(ctx context.Context) error {
		if len(l.notes(v.Name+".failures")) > 3 { // After three, hotpin takes the function to have failed.
			return nil
		}
		return l.haveEnded(ctx, jobs...)
	}))
	require.NoError(l.t, os.Remove(breakage))
	l.awaitJobs(jobs)
}

func (l *load) cancelSome(injection) {
	jobs := slices.Concat(l.submit(8, jobOf(once, answer)), l.submit(8, jobOf(pooled, answer)), l.submit(4, jobOf(relay, answer)), l.submit(4, delayed(again)))
	for _, j := range jobs {
		l.cancel(j)
	}
	l.awaitJobs(jobs)
}

func (l *load) purge(s injection) {
	v := l.deployOwn(s, "purged", "old")
	backlog := slices.Concat(l.submit(5, delayed(v)), l.submit(150, jobOf(v, answer)))
	l.withdraw(pb.ErrCancelled, backlog, func(ctx context.Context) (*pb.JobsChanged, error) { return l.admin.Jobs().Purge(ctx, v.Name) })
	l.awaitJobs(backlog, l.submit(4, jobOf(v, answer)))
}

func (l *load) deleteAndDeploy(s injection) {
	v := l.deployOwn(s, "deleted", "old")
	backlog := slices.Concat(l.submit(5, delayed(v)), l.submit(150, jobOf(v, answer)))
	l.withdraw(pb.ErrNotFound, backlog, func(ctx context.Context) (*pb.JobsChanged, error) {
		changed, err := l.admin.DeleteFunction(ctx, v.Name)
		return changed, unless(pb.ErrNotFound, err) // An earlier try has deleted it.
	})
	l.deployOwn(s, "deleted", newCode)
	l.awaitJobs(backlog, l.submit(4, jobOf(v, answer)))
}

// retryByHand revives the jobs that failed, by their function's name, and one of two that were cancelled, by its id.
func (l *load) retryByHand(s injection) {
	v := l.deployOwn(s, "retried", "old")
	cancelled := l.submit(2, delayed(v))
	for _, j := range cancelled {
		l.cancel(j)
	}
	jobs := slices.Concat(l.submit(4, jobOf(v, raise, answer)), l.submit(1, jobOf(v, crash, crash, crash, answer)), l.submit(2, jobOf(v, answer)))
	l.awaitJobs(cancelled, jobs)

	failed := slices.DeleteFunc(jobs, func(j *job) bool {
		_, err := l.jobHistory.outcomeOf(j)
		return err == nil
	})
	revived := l.jobHistory.noteRetry(append(failed, cancelled[0])...)
	l.require(recovers, l.await(func(ctx context.Context) error {
		_, err := l.admin.Jobs().RetryFailed(ctx, v.Name)
		return err
	}))
	l.require(recovers, l.await(func(ctx context.Context) error {
		_, err := l.admin.Jobs().Retry(ctx, l.jobHistory.idOf(cancelled[0]))
		return unless(pb.ErrConflict, err) // An earlier try has revived it.
	}))
	l.awaitJobs(revived)
}

func delayed(v *testFunction) job {
	return job{testFunction: v, script: []act{answer}, delay: time.Hour}
}

func unless(expected, err error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}

// deployOwn deploys a function with one replica, for one fault alone. So a request of that fault which lands late meets no other's jobs.
func (l *load) deployOwn(s injection, name, code string) *testFunction {
	name = fmt.Sprint(name, "-", s.serial)
	v := newTestFunction(name, "Steady", 1, &pb.Options{MaxReplicas: 1, Env: map[string]string{"CHAOS_FUNCTION": name, "CHAOS_CODE": code}})
	l.require(recovers, l.deploy(v))
	return v
}

// withdraw repeats a cancel, a purge or a delete until it is answered.
func (l *load) withdraw(code pb.ErrorCode, jobs []*job, request func(context.Context) (*pb.JobsChanged, error)) {
	var changed *pb.JobsChanged
	sent := time.Now()
	l.require(recovers, l.await(func(ctx context.Context) (err error) {
		changed, err = request(ctx)
		return err
	}))
	l.jobHistory.noteWithdrawal(withdrawal{span{sent, time.Now()}, code, jobs, int(changed.GetChanged()), int(changed.GetRunning())})
}

func (l *load) cancel(j *job) {
	l.withdraw(pb.ErrCancelled, []*job{j}, func(ctx context.Context) (*pb.JobsChanged, error) {
		before, err := l.admin.Cancel(ctx, l.jobHistory.idOf(j))
		return map[pb.DurableState]*pb.JobsChanged{pb.DurableWaiting: {Changed: 1}, pb.DurableRunning: {Running: 1}}[before], err
	})
}

// hang submits a job whose script has a hang. It returns once the job hangs, with
// the executor where it does, or with nil if other faults have ended the job first.
func (l *load) hang(v *testFunction, script ...act) (j *job, executor *host) {
	j = l.submit(1, jobOf(v, script...))[0]
	l.require(jobEnds, l.await(func(ctx context.Context) error {
		if turns, turn := l.turnsOf(j), slices.Index(script, hang); len(turns) > turn {
			executor = l.host(turns[turn])
			return nil
		}
		return l.haveEnded(ctx, j)
	}))
	return j, executor
}

// turnsOf returns the host of each run so far of a job that is not a plain one.
func (l *load) turnsOf(j *job) []string { return l.notes(fmt.Sprint("turns-", j.number)) }

// haveEnded returns an error if any of the jobs has not ended. It does not wait.
func (l *load) haveEnded(ctx context.Context, jobs ...*job) error {
	for _, j := range slices.Backward(jobs) {
		if state, err := l.admin.State(ctx, l.jobHistory.idOf(j)); err != nil {
			return err
		} else if state != pb.DurableEnded {
			return fmt.Errorf("job %d of %s is still %s", j.number, j.Name, state)
		}
	}
	return nil
}
