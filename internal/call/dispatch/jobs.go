package dispatch

import (
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	pb "github.com/hotpin/hotpin/messages"
)

// Claim is the caller of one attempt of a job. It stands for storage, which has the job's queue and counts its retries.
type Claim interface {
	Peer
	// RecordRetry stores how many retries a step of the job has now spent. It is called on a goroutine of its own.
	RecordRetry(step string, spent uint32) error
}

// job is one attempt of a job. The steps of a DAG share it with the DAG's call.
type job struct {
	call     *call
	claim    Claim
	attempt  *pb.Attempt
	running  int           // How many of its calls are at replicas.
	hasRun   bool          // True once one of its calls has ended at a replica, and may have started there.
	timeLeft time.Duration // How much of its timeout was left when its clock last stopped.
}

// SubmitJob is Submit for an attempt of a job that storage has handed out.
func (d *Dispatcher) SubmitJob(claim Claim, m *pb.Message, attempt *pb.Attempt) {
	d.mu.Lock()
	defer d.mu.Unlock()
	c := newCall(claim, m)
	c.job = &job{call: c, claim: claim, attempt: attempt, timeLeft: c.request.Timeout.AsDuration()}
	c.excused = min(attempt.GetExcusedAttempts(), c.request.Attempt)
	d.admit(c)
}

// mayHaveStarted reports whether any of the attempt's code may have run.
func (j *job) mayHaveStarted() bool { return j.hasRun || j.running > 0 }

// startJobClock is called as a job, or a step of one, is sent to a replica.
// A job's timeout runs only while it is at a replica, so waiting for a replica never ends it.
func (r *router) startJobClock(c *call) {
	j, whole := c.job, c.job.call
	if j.running++; j.running == 1 && whole.request.Timeout != nil {
		timeLeft := j.timeLeft + c.batchWait()
		whole.deadline = awake.Now().Add(timeLeft)
		whole.timer = awake.AfterFunc(timeLeft, func() {
			r.lock.Lock()
			defer r.lock.Unlock()
			if j.running > 0 && !awake.Now().Before(whole.deadline) {
				late := pb.Errorf(pb.ErrTimedOut, "%s did not end within the job's timeout of %s, and was cancelled; allow more",
					whole.request.Function, whole.request.Timeout.AsDuration())
				r.withdraw(whole, late, late)
			}
		})
	}
	c.deadline = whole.deadline
}

// stopClock is called when a replica has answered the job, or a step of it. A call that did not start spends none of the timeout.
func (j *job) stopClock(started bool) {
	j.hasRun = j.hasRun || started
	if j.running--; j.running > 0 || j.call.timer == nil {
		return
	}
	j.call.timer.Stop()
	if started {
		j.timeLeft = min(j.timeLeft, awake.Until(j.call.deadline))
	}
}
