//go:build chaos

package chaos

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// job is a job from its submit until it ends. A retry by hand makes another, with the same number and id.
type job struct {
	*testFunction
	// number is in its argument and its key. A child's is the negative of its parent's.
	number int
	// script is what each of its runs does. The last act repeats.
	script         []act
	delay, timeout time.Duration
	// padding follows its argument, and then its result, to make them large.
	padding   string
	submitted time.Time
	earlier   *job // What it was before a retry by hand.

	// The lock of jobHistory guards the rest.
	id      string    // Empty until it is accepted.
	seen    time.Time // When the test found that it had ended; zero until then.
	result  string
	err     error
	retried time.Time // When it was retried by hand; zero if it was not.
}

func (j *job) argument() string {
	return fmt.Sprint(j.number, " ", strings.Trim(fmt.Sprint(j.script), "[]"), j.padding)
}

// life is the time in which all that happened to the job must have happened.
func (j *job) life() span { return span{j.submitted, j.seen} }

// withdrawal is a cancel, a purge or a delete, from its first sending to its answer.
type withdrawal struct {
	span
	code pb.ErrorCode // What it ends a job with.
	jobs []*job       // Those that it may have met.
	// waiting and running are how many of them the answer said were in each state.
	waiting, running int
}

// jobHistory is what the test did to jobs, and what it saw of them. Its methods are safe from any goroutine.
type jobHistory struct {
	mu          sync.Mutex
	jobs        []*job
	withdrawals []withdrawal
	events      timeline
	ended       int // How many jobs have been seen to end, leaving out retries by hand.
}

// add numbers some jobs that are about to be submitted, all like one model.
func (l *jobHistory) add(n int, model job) (jobs []*job) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for range n {
		j := model
		j.number, j.submitted = len(l.jobs)+1, time.Now()
		l.jobs, jobs = append(l.jobs, &j), append(jobs, &j)
	}
	return jobs
}

func (l *jobHistory) idOf(j *job) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return j.id
}

func (l *jobHistory) accept(j *job, id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	j.id = id
}

// noteEnd notes how a job ended. A job that nests has a child from then on, which is accepted if the result has its id.
func (l *jobHistory) noteEnd(j *job, result string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !j.seen.IsZero() {
		return
	}
	result, child, _ := strings.Cut(result, ", and enqueued ")
	j.seen, j.result, j.err = time.Now(), result, err
	if j.earlier == nil {
		l.ended++
	}
	if slices.Contains(j.script, nest) {
		l.jobs = append(l.jobs, &job{testFunction: children, number: -j.number, script: []act{answer}, submitted: j.submitted, id: child})
	}
}

// outcomeOf reports whether a job has been seen to end, and with what error.
func (l *jobHistory) outcomeOf(j *job) (ended bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !j.seen.IsZero(), j.err
}

// noteRetry returns the jobs that some ended ones become, by a retry that is about to be sent.
func (l *jobHistory) noteRetry(ended ...*job) (revived []*job) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, j := range ended {
		j.retried = time.Now()
		revived = append(revived, &job{testFunction: j.testFunction, number: j.number, script: j.script, padding: j.padding, submitted: j.retried, earlier: j, id: j.id})
	}
	l.jobs = append(l.jobs, revived...)
	return revived
}

func (l *jobHistory) noteWithdrawal(w withdrawal) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.withdrawals = append(l.withdrawals, w)
}

func (l *jobHistory) noteEvent(e event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events = append(l.events, e)
}

// unended returns the jobs that were submitted before a time, and have not been seen to end.
func (l *jobHistory) unended(before time.Time) []*job {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.jobs), func(j *job) bool { return !j.seen.IsZero() || j.submitted.After(before) })
}

func (l *jobHistory) countEnded() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ended
}

// outcomes counts the jobs of each kind of function by how they ended.
func (l *jobHistory) outcomes() map[string]map[string]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	counts := map[string]map[string]int{}
	for _, j := range l.jobs {
		kind, _, _ := strings.Cut(j.Name, "-")
		countOutcome(counts, "jobs of "+kind, j.err)
	}
	return counts
}
