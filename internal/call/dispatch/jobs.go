package dispatch

import (
	"cmp"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// claimAhead is how much work in jobs is claimed early while plain calls compete with them. It
	// covers a claim's round trip to storage, during which plain calls would otherwise take every turn.
	claimAhead = 50 * time.Millisecond
	mostAhead  = 512
	// contestMemory is how long after a plain call more of them are expected.
	contestMemory = time.Second
	// surplusWait is how long a job that there is no longer room for stays here, before it goes back to storage.
	surplusWait = time.Second
)

// notAJobsFault are the errors that are about the cluster or a function, and never about one job.
var notAJobsFault = []pb.ErrorCode{pb.ErrUnavailable, pb.ErrNoCapacity, pb.ErrLoadFailed, pb.ErrNotFound}

var errSurplus = pb.Errorf(pb.ErrUnavailable, "no replica has room for the job; it did not run")

// job is an attempt of a job. The steps of a DAG share it with the DAG's call.
type job struct {
	call      *call
	handedOut int  // How many of its calls are at replicas.
	begun     bool // One of its calls has ended at a replica, and may have started there.
	// left is how much of its timeout it had when its clock last stopped.
	left time.Duration
}

// isJob reports whether the call is a job itself, and not a step of one. Storage
// queues a job and counts its retries, so neither limit applies here.
func (c *call) isJob() bool { return c.job != nil && c.job.call == c }

// isStepOfJob reports whether the call is a step of a job. It cannot go back to storage, since other steps may have run.
func (c *call) isStepOfJob() bool { return c.job != nil && c.job.call != c }

// mayHaveBegun reports whether any of the attempt's code may have run.
func (j *job) mayHaveBegun() bool { return j.begun || j.handedOut > 0 }

// waitsAgain reports whether a failure sends the call back to storage, as a job that did not start.
func (c *call) waitsAgain(failure *pb.Error) bool {
	return c.isJob() && slices.Contains(notAJobsFault, failure.GetCode()) && failure.Failover != pb.FailoverMayRepeat
}

// SubmitJob is Submit for an attempt of a job, whose queue and retries are storage's.
// Of the earlier attempts that the call counts, excused is how many spent no retry.
func (d *Dispatcher) SubmitJob(caller Peer, m *pb.Message, excused uint32) {
	d.mu.Lock()
	defer d.unlock()
	c := newCall(caller, m)
	c.job, c.excused = &job{call: c, left: c.Timeout.AsDuration()}, min(excused, c.Attempt)
	d.submit(c)
}

// startClock is for a job, or a step of one, that is being handed out. A job's
// timeout runs only while it is at a replica, so no wait for one can end it.
func (d *Dispatcher) startClock(c *call) {
	j, whole := c.job, c.job.call
	if j.handedOut++; j.handedOut == 1 && whole.Timeout != nil {
		left := j.left + c.function.Options.GetBatchWait().AsDuration()
		whole.deadline = awake.Now().Add(left)
		whole.timer = awake.AfterFunc(left, func() {
			d.mu.Lock()
			defer d.unlock()
			if j.handedOut > 0 && !awake.Now().Before(whole.deadline) {
				late := pb.Errorf(pb.ErrTimedOut, "%s did not end within the job's timeout of %s, and was cancelled; allow more", whole.Function, whole.Timeout.AsDuration())
				d.withdraw(whole, late, late)
			}
		})
	}
	c.deadline = whole.deadline
}

// stopClock is for a job, or a step of one, that a replica has answered. Time is not spent by a call that did not start.
func (j *job) stopClock(started bool) {
	j.begun = j.begun || started
	if j.handedOut--; j.handedOut > 0 || j.call.timer == nil {
		return
	}
	j.call.timer.Stop()
	if started {
		j.left = min(j.left, awake.Until(j.call.deadline))
	}
}

// Room returns how many more jobs of each function could start now. A function with no room has no entry.
func (d *Dispatcher) Room() map[string]uint32 {
	d.mu.Lock()
	defer d.unlock()
	all := map[string]uint32{}
	if d.stage >= closed {
		return all
	}
	leftBehind := d.runsLeftBehind()
	for name, f := range d.functions {
		room := f.room()
		if f.Dag != nil {
			room = d.capacityOfDag(f) - f.jobs + leftBehind[f]
		}
		if room > 0 {
			all[name] = uint32(room)
		}
	}
	return all
}

// room is how many more jobs a function could start, and is negative if too many are queued.
// A job at a replica counts against that replica alone, so one that hangs holds up no other.
func (f *function) room() int {
	room := f.jobsAhead() - f.queue.jobs[jobLane] - f.storing
	// Jobs that must run alone may wait long for a replica, so as many as one crash leaves behind take no room.
	room -= max(0, f.queue.jobs[aloneLane]-len(f.replicas)*f.Options.Slots())
	for _, r := range f.replicas {
		room += max(0, r.capacity()-r.jobs)
	}
	return room
}

// capacity is how many jobs a replica could have from this sender. Credit is asked for only once there is a job to use it.
func (r *replica) capacity() int {
	if r.closed {
		return 0
	}
	return max(1, r.window)
}

// jobsAhead is how many jobs are claimed before a replica is free for them. A scheduler's
// death ends the jobs that it has claimed and that have no retries, so those never are.
func (f *function) jobsAhead() int {
	run := cmp.Or(f.queue.meanRun[jobLane], f.queue.meanRun[plainLane])
	if run == 0 || f.Options.RetriesOrDefault() == 0 || time.Since(f.plainAt) > contestMemory+f.queue.wait(plainLane) {
		return 0
	}
	return min(len(f.replicas)*f.Options.Slots()*int(claimAhead/run), mostAhead)
}

// capacityOfDag is how many jobs of a DAG may be under way: none while a step cannot run,
// and otherwise more than its steps can start, so that their queues ask for replicas.
func (d *Dispatcher) capacityOfDag(dag *function) (capacity int) {
	if dag.failure != nil {
		return 0
	}
	for _, step := range dag.Dag.Steps {
		f := d.functions[step.Function]
		if f == nil || f.Dag != nil || f.failure != nil {
			return 0
		}
		slots := 0
		for _, r := range f.replicas {
			slots += r.capacity()
		}
		capacity = max(capacity, 2*slots+1+f.jobsAhead())
	}
	return capacity
}

// runsLeftBehind counts, for each DAG, the jobs that have a step at a replica that takes no more calls.
func (d *Dispatcher) runsLeftBehind() map[*function]int {
	counts, seen := map[*function]int{}, map[*job]bool{}
	for _, c := range d.running {
		if c.isStepOfJob() && !c.answered && (!c.replica.routed || c.replica.closed) && !seen[c.job] {
			counts[c.job.call.function]++
			seen[c.job] = true
		}
	}
	return counts
}

// returnSurplus sends back to storage the jobs whose room has gone since they were claimed, where any scheduler can take them.
func (d *Dispatcher) returnSurplus(f *function) {
	if f.queue.wait(jobLane) < surplusWait {
		return
	}
	kept := f.queue.jobs[jobLane] + f.room()
	d.failQueued(f, errSurplus, func(c *call) bool {
		if !c.isJob() || c.lane() != jobLane {
			return false
		}
		kept--
		return kept < 0
	})
}

// Backlog is the jobs of one function that are due, and that no scheduler has claimed.
type Backlog struct {
	Jobs uint32
	Age  time.Duration // How long the oldest has been due.
}

// stored is a function's Backlog in a form that does not go out of date.
type stored struct {
	jobs   uint32
	oldest time.Time
}

func (s stored) backlog() Backlog {
	if s.jobs == 0 {
		return Backlog{}
	}
	return Backlog{s.jobs, time.Since(s.oldest)}
}

// SetStored gives the backlog of every function that has one, so that it counts as demand.
func (d *Dispatcher) SetStored(backlogs map[string]Backlog) {
	d.mu.Lock()
	defer d.unlock()
	now, changed := time.Now(), false
	for name, f := range d.functions {
		backlog := backlogs[name]
		changed = changed || backlog.Jobs != f.stored.jobs
		f.stored = stored{backlog.Jobs, now.Add(-backlog.Age)}
	}
	if changed {
		d.reportBacklogs(now)
	}
}

// reportBacklogs has the monitor hear of a change, but no more often than of a queue that waits. Every claim makes a change.
func (d *Dispatcher) reportBacklogs(now time.Time) {
	switch next := d.backlogsReported.Add(waitingUpdate); {
	case d.backlogsReported.After(now): // That report will have this change too.
	case next.After(now):
		d.backlogsReported = next
		time.AfterFunc(next.Sub(now), d.monitor.ReportSoon)
	default:
		d.backlogsReported = now
		d.monitor.ReportSoon()
	}
}
