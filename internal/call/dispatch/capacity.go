package dispatch

import (
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	// prefetchTime is how much work in jobs is claimed early while plain calls compete with them. It
	// covers a claim's round trip to storage, during which plain calls would otherwise take every turn.
	prefetchTime = 50 * time.Millisecond
	maxPrefetch  = 512
	// plainCallMemory is how long after a plain call more of them are expected.
	plainCallMemory = time.Second
	// surplusTimeout is how long a job that no replica can take stays queued, before it goes back to storage.
	surplusTimeout = time.Second
)

var errSurplus = pb.Errorf(pb.ErrUnavailable, "no replica has room for the job; it did not run")

// JobCapacity returns how many more jobs of each function could start now. It leaves out a function that could start none.
func (d *Dispatcher) JobCapacity() map[string]uint32 {
	d.mu.Lock()
	defer d.mu.Unlock()
	all := map[string]uint32{}
	if d.shutdown.stage >= closed {
		return all
	}
	// A DAG's job whose step is at a replica that is leaving takes nothing from the other replicas.
	lingering, seen := map[*function]int{}, map[*job]bool{}
	for _, c := range d.router.running {
		if c.isJobStep() && c.state != answered && c.attempt.replica.IsLeaving() && !seen[c.job] {
			lingering[c.job.call.function]++
			seen[c.job] = true
		}
	}
	for name, f := range d.functions {
		spare := f.spareJobCapacity()
		if f.isDAG() {
			spare = d.functions.maxJobsOfDAG(f) - f.jobs + lingering[f]
		} else if f.canary() != nil && f.failure == nil { // Otherwise most of the jobs would only go back to storage.
			spare += f.canary().spareJobCapacity()
		}
		if spare > 0 {
			all[name] = uint32(spare)
		}
	}
	return all
}

// spareJobCapacity returns how many more jobs the function could start. It is negative if too many are queued.
func (f *function) spareJobCapacity() int {
	_, spare := f.replicas.JobCapacity()
	// Jobs that must run alone may wait long for a replica, so as many as one crash leaves behind are not counted.
	alone := max(0, f.queue.jobs[aloneLane]-f.slots())
	return spare + f.prefetch() - f.queue.jobs[jobLane] - alone - f.storing
}

// slots returns how many calls the function's replicas can run at once.
func (f *function) slots() int { return f.replicas.Len() * f.spec.Options.Slots() }

// prefetch returns how many jobs are claimed before a replica is free for them. Jobs
// with no retries never are, since a scheduler's death ends all such jobs that it has claimed.
func (f *function) prefetch() int {
	run := f.queue.usualRunTime(jobLane)
	if run == 0 || f.retries() == 0 || time.Since(f.lastPlainCall) > plainCallMemory+f.queue.wait(plainLane) {
		return 0
	}
	return min(f.slots()*int(prefetchTime/run), maxPrefetch)
}

// maxJobsOfDAG returns how many jobs of a DAG may be under way. That is none while any step
// cannot run. Otherwise it is more than the steps can start, so that their queues ask for replicas.
func (all functions) maxJobsOfDAG(dag *function) (jobs int) {
	if dag.failure != nil {
		return 0
	}
	for _, step := range dag.spec.Dag.Steps {
		f := all.of(step.Function)
		if f == nil || f.isDAG() || f.failure != nil {
			return 0
		}
		total, _ := f.replicas.JobCapacity()
		jobs = max(jobs, 2*total+1+f.prefetch())
	}
	return jobs
}

// returnSurplusJobs gives back to storage the queued jobs whose capacity has gone since they were claimed. Any scheduler can then take them.
func (r *router) returnSurplusJobs(f *function) {
	if f.queue.wait(jobLane) < surplusTimeout {
		return
	}
	capacity := f.queue.jobs[jobLane] + f.spareJobCapacity()
	r.failQueued(f, func(c *call) *pb.Error {
		if c.isJob() && c.lane() == jobLane {
			if capacity--; capacity < 0 {
				return errSurplus
			}
		}
		return nil
	})
}

// Backlog is the jobs of one function that are due, and that no scheduler has claimed.
type Backlog struct {
	Jobs uint32
	Age  time.Duration // How long the oldest has been due.
}

// storedBacklog is a Backlog in a form that does not go out of date.
type storedBacklog struct {
	jobs   uint32
	oldest time.Time
}

func (s storedBacklog) now() Backlog {
	if s.jobs == 0 {
		return Backlog{}
	}
	return Backlog{s.jobs, time.Since(s.oldest)}
}

// SetBacklogs gives the backlog of every function that has one, so that it counts as demand.
func (d *Dispatcher) SetBacklogs(backlogs map[string]Backlog) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now, changed := time.Now(), false
	for name, f := range d.functions {
		backlog := backlogs[name]
		if next := f.canary(); next != nil {
			next.backlog = storedBacklog{uint32(float64(backlog.Jobs) * next.spec.CanaryShare), now.Add(-backlog.Age)}
			backlog.Jobs -= next.backlog.jobs
		}
		changed = changed || backlog.Jobs != f.backlog.jobs
		f.backlog = storedBacklog{backlog.Jobs, now.Add(-backlog.Age)}
	}
	if changed { // Every claim makes a change.
		d.reportBacklogs(now)
	}
}

// reportBacklogs has the monitor told as soon as it can be, but at most once in each reportInterval.
func (d *Dispatcher) reportBacklogs(now time.Time) {
	switch next := d.backlogsReported.Add(reportInterval); {
	case d.backlogsReported.After(now): // A timer is already set.
	case next.After(now):
		d.backlogsReported = next
		time.AfterFunc(next.Sub(now), d.monitor.ReportSoon)
	default:
		d.backlogsReported = now
		d.monitor.ReportSoon()
	}
}
