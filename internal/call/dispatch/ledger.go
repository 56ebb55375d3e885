package dispatch

import pb "github.com/hotpin/hotpin/messages"

// RetryLedger keeps, in storage, the retries that the steps of a DAG's job have spent on
// their own crashes. Otherwise a job that went to another scheduler would get them all again.
// The caller of a job may implement it.
type RetryLedger interface {
	// SpentBy returns how many a step had spent before this attempt of the job. It must not block.
	SpentBy(step string) uint32
	// Spend records how many a step has spent now. It is called on a goroutine of its own.
	Spend(step string, spent uint32) error
}

// ledger returns nil unless there is a job, and its caller keeps one.
func (j *job) ledger() RetryLedger {
	if j == nil {
		return nil
	}
	ledger, _ := j.call.caller.(RetryLedger)
	return ledger
}

// recallRetries charges each step with what it spent in the job's earlier attempts, and fails the run if one has no attempt left.
func (r *run) recallRetries() {
	ledger := r.parent.job.ledger()
	for i := 0; ledger != nil && i < len(r.steps) && !r.over; i++ {
		s := &r.steps[i]
		s.attempt += ledger.SpentBy(s.Name)
		if retries := r.d.functions[s.Function].retriesOrDefault(); s.attempt > r.parent.Attempt && int(s.attempt-s.excused) > retries {
			r.fail(s, pb.OutOfRetries(s.Function, s.attempt-s.excused, retries, "its job's scheduler was lost, after the step had crashed"))
		}
	}
}

// enqueueOnceRecorded queues a step of a job again, once storage has the retry that this spends.
func (d *Dispatcher) enqueueOnceRecorded(c *call, ledger RetryLedger) {
	r := c.caller.(*run)
	step, spent := r.steps[c.id].Name, (c.Attempt-c.excused)-(r.parent.Attempt-r.parent.excused)
	go func() {
		err := d.persist(c, func() error { return ledger.Spend(step, spent) })
		d.mu.Lock()
		defer d.unlock()
		switch {
		case c.answered:
		case err != nil: // The job is no longer this scheduler's.
			d.answer(c, pb.Respond(0, err))
		default:
			d.enqueue(c)
			d.pump(c.function)
		}
	}()
}
