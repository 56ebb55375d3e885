package dispatch

import (
	"cmp"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/call/credits"
	"github.com/hotpin/hotpin/internal/call/kept"
	"github.com/hotpin/hotpin/internal/call/meter"
	"github.com/hotpin/hotpin/internal/call/spans"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

var (
	errCancelledQueued  = pb.Errorf(pb.ErrCancelled, "the call was cancelled before it started")
	errCancelledRunning = pb.Errorf(pb.ErrCancelled, "the call was cancelled when it may have started")
)

// router owns the accepted calls, and makes every change to a call's state. This file accepts and
// answers a call, send.go sends it to a replica, and replies.go takes what the replica sends back.
//
// The Dispatcher's lock is held for all its methods. The run of a DAG never gets a response while the
// router is partway through changing a queue, so the run may submit or cancel steps as it takes one.
type router struct {
	lock    sync.Locker // The Dispatcher's, for the router's own timers and goroutines.
	monitor Monitor
	store   Store
	tracer  trace.Tracer // Nil unless calls are traced.
	direct  bool         // True in a client's dispatcher: see [NewDirect].

	replicas *credits.Table
	kept     *kept.Results
	trace    *meter.Trace
	shutdown *shutdown

	open        map[callID]*call // The calls that are accepted and not yet answered.
	running     map[uint64]*call // By the id of the attempt. A withdrawn call stays here until its executor replies.
	maps        mapTotals
	lastAttempt uint64
	postponed   *[]func() // Nil except within endTogether.
}

// find returns a caller's open call, or nil.
func (r *router) find(caller Peer, id uint64) *call { return r.open[callID{caller, id}] }

// refuse answers a call that is not accepted.
func (r *router) refuse(c *call, refusal *pb.Error) {
	c.function.countWanted(refusal)
	if !c.continuesElsewhere(refusal) {
		c.function.meter.Refused(refusal)
	}
	r.startSpans(c)
	c.spans.End(refusal)
	c.caller.Send(pb.Respond(c.id, c.qualify(refusal)))
}

// accept makes a call open, so that it is certain to be answered. The caller must then queue it, or start its steps.
func (r *router) accept(c *call) {
	f, request := c.function, c.request
	c.arrived, r.open[callID{c.caller, c.id}] = time.Now(), c
	f.meter.Arrived(c.arrived)
	if request.LastFailure != "" {
		f.meter.Retried()
		request.LastFailure = "" // A client's dispatcher may pass the call on to a scheduler's.
	}
	r.maps.add(c)
	f.argumentBytes += pb.BufferedSize(c.args)
	if c.isJob() {
		f.jobs++
	} else if c.job == nil {
		f.lastPlainCall = c.arrived
	}
	r.startSpans(c)
	if request.StoreAs = cmp.Or(request.StoreAs, f.spec.Dag.GetStoreAs()); request.StoreAs != "" {
		request.Stream, request.Keep = false, false
		if request.Accept == pb.AcceptPickle { // Whoever reads the key may not be Python.
			request.Accept = pb.AcceptEither
		}
	}
	if request.Timeout != nil && !c.isJob() {
		r.startTimeout(c)
	}
}

func (r *router) startSpans(c *call) {
	if r.tracer != nil {
		c.spans = spans.Start(r.tracer, c.request, int64(c.function.spec.Version), c.stepName(), c.job != nil)
	}
}

func (r *router) startTimeout(c *call) {
	name, timeout := c.request.Function, c.request.Timeout.AsDuration()
	c.deadline = awake.Now().Add(timeout)
	c.timer = awake.AfterFunc(timeout, func() {
		r.lock.Lock()
		defer r.lock.Unlock()
		ifQueued := pb.Errorf(pb.ErrTimedOut, "%s did not start within the call's timeout of %s; allow more, or give it more replicas", name, timeout)
		ifStarted := pb.Errorf(pb.ErrTimedOut, "%s did not end within the call's timeout of %s, and was cancelled; allow more", name, timeout)
		if c.request.Attempt > 0 { // An earlier attempt may have started.
			ifQueued = ifStarted
		}
		r.withdraw(c, ifQueued, ifStarted)
	})
}

// enqueue queues an open call, even if the queue is full. It answers a call that its function can no longer take.
func (r *router) enqueue(c *call) {
	c.spans.Queued()
	if failure := c.function.cannotQueue(c); failure != nil {
		r.answer(c, pb.Respond(0, failure))
		return
	}
	c.state = queued
	c.function.queue.add(c)
}

// failQueued ends each of a function's queued calls for which failure returns an error.
func (r *router) failQueued(f *function, failure func(*call) *pb.Error) {
	r.endTogether(func() {
		f.queue.removeFunc(func(c *call) bool {
			err := failure(c)
			if err != nil {
				r.answer(c, pb.Respond(0, err))
			}
			return err != nil
		})
	})
}

// endTogether calls end, which ends several calls for one cause, and only then lets DAGs react to the steps among them.
// Otherwise the first step to fail would get its siblings cancelled, and they would not be counted as failing for that cause.
func (r *router) endTogether(end func()) {
	var reactions []func()
	r.postponed = &reactions
	end()
	r.postponed = nil
	for _, react := range reactions {
		react()
	}
}

func (r *router) cancel(c *call) { r.withdraw(c, errCancelledQueued, errCancelledRunning) }

// withdraw ends a call now, with one error if it is queued and another if it may have started. The call may be nil.
func (r *router) withdraw(c *call, ifQueued, ifStarted *pb.Error) {
	if c == nil {
		return
	}
	failure := ifStarted
	switch c.state {
	case queued:
		c.function.queue.remove(c)
		failure = ifQueued
	case running:
		c.attempt.cancel(false)
	case runningSteps:
		c.dag.stop()
	default:
	}
	r.answer(c, pb.Respond(0, failure))
}

// answer gives the caller its response, unless it has had one.
func (r *router) answer(c *call, response *pb.Message) {
	if c.state == answered {
		bulk.Release(response.Values)
		return
	}
	c.state = answered
	delete(r.open, callID{c.caller, c.id})
	c.timer.Stop()
	r.maps.remove(c, response.Values)
	c.function.argumentBytes -= pb.BufferedSize(c.args)
	if c.isJob() {
		c.function.jobs--
	}
	failure := response.GetResponse().GetError()
	if failure != nil {
		failure = c.qualify(failure)
		response.GetResponse().Error = failure
	}
	if calls := c.outcomes(response); calls > 0 && !c.continuesElsewhere(failure) {
		c.function.meter.Ended(failure, calls, time.Since(c.arrived))
		r.judge(c.function, tallyOf(calls, failure))
	}
	c.spans.End(failure)
	r.kept.Delivered(c.caller, response)
	response.Id = c.id
	c.caller.Send(response)
	r.shutdown.check()
}
