package dispatch

import (
	"errors"
	"fmt"
	"time"

	"github.com/hotpin/hotpin/internal/base/backoff"
	"github.com/hotpin/hotpin/internal/call/retry"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

// writeBackoff spaces a job's attempts to write to a store that is full or unreachable.
var writeBackoff = backoff.Exponential{Min: 50 * time.Millisecond, Max: time.Second}

// receive takes a chunk or a response from an executor.
func (r *router) receive(m *pb.Message) {
	switch c := r.running[m.Id]; {
	case c == nil:
		bulk.Release(m.Values)
	case m.GetChunk() != nil && c.request.IsSeries():
		r.receiveOfSeries(c, m)
	case m.GetChunk() != nil:
		c.forwardChunk(m)
	case m.GetResponse() != nil:
		r.endAttempt(c, m)
		r.sendQueued(c.function)
	}
}

// endAttempt frees an attempt's credit. It then answers the call or queues it again.
func (r *router) endAttempt(c *call, response *pb.Message) {
	f, outcome := c.function, response.GetResponse()
	started := outcome.Error.GetCode() != pb.ErrNotStarted
	delete(r.running, c.attempt.id)
	f.running--
	r.replicas.Release(c.attempt.replica, c.forCredits(), started)
	c.spans.AttemptEnded(outcome)
	if outcome.RunMicros > 0 { // Otherwise the response is not a worker's.
		r.trace.Add(f.spec.Name, c.arrived.UnixMicro(), outcome.RunMicros)
		f.queue.observe(c.lane(), time.Duration(outcome.RunMicros)*time.Microsecond)
	}
	if c.lease != nil {
		response = c.endLease(response)
		outcome = response.GetResponse()
	}
	if c.job != nil {
		c.job.stopClock(started && !lackedArguments(outcome.Error))
	}
	switch {
	case c.state == answered:
		r.kept.Discarded(response)
		bulk.Release(response.Values)
	case outcome.Error == nil:
		if c.retried && c.job == nil { // The client sends the call again if it cannot read a large result.
			outcome.Attempt = c.request.Attempt
		}
		r.finish(c, response)
	default:
		r.retryOrFail(c, response)
	}
	r.shutdown.check()
}

// lackedArguments reports whether an executor gave a call up before it ran,
// because it could not reach the storage member or the node that had an argument.
func lackedArguments(failure *pb.Error) bool {
	return failure.GetCode() == pb.ErrUnavailable && !failure.Interrupted && failure.Failover != pb.FailoverMayRepeat
}

// retryOrFail does what the retry rule says about an attempt that has failed.
func (r *router) retryOrFail(c *call, response *pb.Message) {
	failure := response.GetResponse().Error
	decision := retry.Decide(c.forRetry(), failure)
	c.request.Attempt, c.excused = decision.Attempts.Started, decision.Attempts.Excused
	switch decision.Verdict {
	case retry.Final:
		// The client will send the call again, and knows nothing of the earlier attempt. A direct client has counted it already.
		if failure.CutOff && c.retried && c.job == nil && !r.direct {
			failure.Failover = pb.FailoverMayRepeat
		}
		r.finish(c, response)
	case retry.Fail:
		r.answer(c, pb.Respond(0, decision.Failure))
	case retry.NotStarted:
		r.enqueue(c)
	case retry.Excuse, retry.Retry:
		c.retried, c.request.Exclusive = true, c.request.Exclusive || failure.Shared
		r.enqueueRetry(c, decision.Verdict == retry.Retry)
	}
}

// enqueueRetry queues a call that may have run before. If that spends a retry of a job's step,
// storage must know first. Otherwise the step would get the retry again if the job moved to another scheduler.
func (r *router) enqueueRetry(c *call, spendsRetry bool) {
	c.function.meter.Retried()
	if !spendsRetry || !c.isJobStep() {
		r.enqueue(c)
		return
	}
	step, spent := c.stepName(), c.attempts().Spent()-c.job.call.attempts().Spent()
	r.write(c, func() error { return c.job.claim.RecordRetry(step, spent) }, func(err error) {
		switch {
		case c.state == answered:
		case err != nil: // The job is no longer this scheduler's.
			r.answer(c, pb.Respond(0, err))
		default:
			r.enqueue(c)
			r.sendQueued(c.function)
		}
	})
}

// finish answers a call that has run. If the call has a store_as, its result is stored first.
func (r *router) finish(c *call, response *pb.Message) {
	f, key, result := c.function, c.request.StoreAs, response.Values
	if key == "" || response.Err() != nil {
		r.answer(c, response)
		return
	}
	if c.isJob() {
		f.storing++
	}
	r.write(c, func() error { return r.store(key, pb.ExactForm(result)) }, func(err error) {
		if c.isJob() {
			f.storing--
		}
		if err == nil {
			r.answer(c, response)
			return
		}
		bulk.Release(result)
		failure := pb.AsError(fmt.Errorf("%s ran, but its result was not stored as %q: %w", c.request.Function, key, err))
		if !c.isJob() || retry.IsClusterFault(failure) { // Running a job again would not make its result fit.
			failure.Failover = pb.FailoverMayRepeat
		}
		r.answer(c, pb.Respond(0, failure))
	})
}

// write calls put on another goroutine, and then calls done with the lock held. For a job
// or a step of one, it repeats put while storage is unavailable and the call has not been withdrawn.
func (r *router) write(c *call, put func() error, done func(error)) {
	c.state = writing
	isAnswered := func() bool {
		r.lock.Lock()
		defer r.lock.Unlock()
		return c.state == answered
	}
	go func() {
		err := put()
		for failures := 0; c.job != nil && errors.Is(err, pb.ErrUnavailable) && !pb.IsCutOff(err); failures++ {
			if time.Sleep(writeBackoff.Delay(failures)); isAnswered() {
				break
			}
			err = put()
		}
		r.lock.Lock()
		defer r.lock.Unlock()
		done(err)
	}()
}
