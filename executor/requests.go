package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/base/limit"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	pb "github.com/hotpin/hotpin/messages"
)

// longWait is the age from which a nested call is reported, so that the monitor can see a deadlock.
const longWait = 100 * time.Millisecond

// request is something that is being done on a worker's behalf, since it has neither the token nor a connection.
type request struct {
	call     uint64 // The call that it is for, or zero if the worker does not say.
	function string // That it calls, if it does.
	began    time.Time
	cancel   context.CancelCauseFunc
	taken    func() // Makes room in its stream.
}

// requestKey tells a worker's own requests from the fetches of calls' arguments.
type requestKey struct {
	kind workerproto.Kind
	id   uint64
}

// begin does work until it ends, or its call is cancelled, or the worker exits.
func (r *replica) begin(key requestKey, q *request, work func(context.Context)) {
	ctx, cancel := context.WithCancelCause(r.alive)
	q.began, q.cancel, r.requests[key] = time.Now(), cancel, q
	r.underWay++
	go func() {
		defer cancel(nil)
		work(ctx)
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.underWay--; r.requests[key] == q { // Or the worker has used the id again.
			delete(r.requests, key)
		}
	}()
}

func (r *replica) cancelRequestsOf(c *call) {
	if c.batch != nil && c.batch.unended > 1 { // A request in its name is made for them all.
		return
	}
	for _, q := range r.requests {
		if q.call == c.id {
			q.cancel(errCancelled)
		}
	}
}

// sendArguments gives a worker the arguments that were withheld from a call's packet.
func (r *replica) sendArguments(c *call) {
	if c.fetched {
		return
	}
	c.fetched = true
	r.begin(requestKey{workerproto.Fetch, c.id}, &request{call: c.id}, func(ctx context.Context) {
		values, err := r.resolve(ctx, c.request.Values)
		r.mu.Lock()
		defer r.mu.Unlock()
		switch {
		case r.find(c.id) == nil || c.verdict != nil:
		case err != nil:
			r.stop(c, pb.AsError(err))
		default:
			r.worker.Post(workerproto.Frame{Kind: workerproto.Arguments, ID: c.id, Values: values})
		}
	})
}

// resolve replaces each reference with what it refers to.
func (r *replica) resolve(ctx context.Context, args []*pb.Value) ([]*pb.Value, error) {
	const atOnce = 16
	resolved := make([][]*pb.Value, len(args))
	fetches, ctx := errgroup.WithContext(ctx)
	fetches.SetLimit(atOnce)
	for i, arg := range args {
		if resolved[i] = args[i : i+1]; arg.Codec != pb.Ref {
			continue
		}
		fetches.Go(func() (err error) {
			ref := arg.Reference()
			if resolved[i], err = r.node.objects.Get(ctx, ref); err == nil {
				return nil
			}
			failure := pb.AsError(fmt.Errorf("%s did not run, because an argument could not be fetched: %w", r.function.Name, err))
			if failure.Failover = pb.NoFailover; errors.Is(err, pb.ErrNotFound) {
				failure.Code, failure.Key = pb.ErrLost, ref.Key
			}
			return failure
		})
	}
	err, count := fetches.Wait(), 0
	for _, values := range resolved {
		if count += len(values); count > workerproto.MaxValues {
			return nil, pb.Errorf(pb.ErrTooLarge, "%s did not run, because its arguments come to over %d values; pass fewer", r.function.Name, workerproto.MaxValues)
		}
	}
	return slices.Concat(resolved...), err
}

func (r *replica) serveRequest(frame workerproto.Frame) {
	answer := func(m *pb.Message) {
		values, _ := workerproto.Carry(m) // It came as protobuf, so it encodes.
		r.worker.Post(workerproto.Frame{Kind: workerproto.Answer, ID: frame.ID, Values: values})
	}
	m, err := frame.Carried()
	if frame.Oversize > 0 {
		err = pb.TooLarge("the request", frame.Oversize, r.node.MaxPayload)
	}
	switch {
	case err != nil:
		answer(pb.Respond(0, err))
	case m.GetCancel() != nil:
		if q := r.requests[requestKey{workerproto.Request, m.GetCancel().Call}]; q != nil {
			q.cancel(errCancelled)
		}
	case m.GetMore() != nil:
		if q := r.requests[requestKey{workerproto.Request, m.GetMore().Call}]; q != nil && q.taken != nil {
			q.taken()
		}
	case r.underWay >= limit.WorkerRequests:
		answer(pb.Respond(0, pb.Errorf(pb.ErrQueueFull, "this replica has %d requests under way; wait for some, then a retry is safe", limit.WorkerRequests)))
	case m.GetCall() != nil && r.depthOf(frame.Extra) >= limit.CallDepth:
		answer(pb.Respond(0, pb.Errorf(pb.ErrInvalid, "calls are nested %d deep, which is the limit; look for a function that calls itself without end", limit.CallDepth)))
	default:
		if nested := m.GetCall(); nested != nil {
			nested.Depth = r.depthOf(frame.Extra) + 1
		}
		r.continueTrace(m, frame.Extra)
		q := &request{call: frame.Extra, function: fmt.Sprintf("%.*s", limit.NameBytes, m.GetCall().GetFunction())}
		r.begin(requestKey{workerproto.Request, frame.ID}, q, func(ctx context.Context) {
			if wait := m.GetGetResult(); wait != nil {
				go r.nameAwaitedJob(ctx, q, wait.Id)
			}
			frozen := awake.Frozen()
			response, err := r.node.ask(ctx, m, func(values []*pb.Value, taken func()) {
				r.mu.Lock()
				defer r.mu.Unlock()
				q.taken = taken
				answer(&pb.Message{Values: values, Body: &pb.Message_Chunk{Chunk: &pb.Chunk{}}})
			})
			if r.node.isDisruption(err, awake.Frozen() != frozen) {
				r.markDisrupted(q)
			}
			if response == nil {
				response = pb.Respond(0, err)
			}
			answer(response)
		})
	}
}

// depthOf returns how many calls one is made within. A serial worker need not say which it means.
func (r *replica) depthOf(serving uint64) uint32 {
	if c := r.find(serving); c != nil {
		return c.request.GetCall().Depth
	} else if r.serial && len(r.calls) > 0 {
		return r.calls[0].request.GetCall().Depth
	}
	return 0
}

// continueTrace puts a call that a function makes under the span of the call that it is serving.
func (r *replica) continueTrace(m *pb.Message, serving uint64) {
	c := r.find(serving)
	if c == nil {
		return
	}
	switch parent := c.request.GetCall().Traceparent; body := m.Body.(type) {
	case *pb.Message_Call:
		body.Call.Traceparent = cmp.Or(body.Call.Traceparent, parent)
	case *pb.Message_Submit:
		body.Submit.Traceparent = cmp.Or(body.Submit.Traceparent, parent)
	}
}

// ask carries out a function's request. It may do what a caller may, manage jobs and use the store, but not deploy or administer.
func (e *executor) ask(ctx context.Context, m *pb.Message, chunk func([]*pb.Value, func())) (*pb.Message, error) {
	switch body := m.Body.(type) {
	case *pb.Message_Call:
		body.Call.Nested, body.Call.Keep = true, false // A kept result would outlive a worker that died.
		return e.callPatiently(ctx, m, chunk)
	case *pb.Message_Get:
		values, err := e.objects.Get(ctx, pb.Reference{Key: body.Get.Key, Holder: body.Get.Holder})
		if err != nil {
			return nil, err
		}
		return pb.Succeed(0, values...), nil
	case *pb.Message_Delete:
		e.objects.Drop(body.Delete.Key)
	case *pb.Message_Put, *pb.Message_ListKeys, *pb.Message_Lookup, *pb.Message_Submit, *pb.Message_GetResult, *pb.Message_CancelSubmitted,
		*pb.Message_ListJobs, *pb.Message_GetJob, *pb.Message_CountJobs, *pb.Message_RetryJobs, *pb.Message_PurgeJobs:
	default:
		return nil, pb.Errorf(pb.ErrUnauthorized, "a function can make calls and use the store, but cannot deploy or manage the cluster; do that from a client")
	}
	return e.link.Schedulers.Request(ctx, m)
}

// waits returns the functions that the replica's calls are waiting for, and whether that leaves it no room for another.
func (r *replica) waits() (functions []string, blocked bool) {
	waiting := map[uint64]bool{}
	unclaimed := 0 // Such as those of a thread that a call has started. Each may be another call's.
	for _, q := range r.requests {
		switch {
		case q.function == "" || time.Since(q.began) < longWait:
		case r.find(q.call) != nil || r.state == pb.ReplicaStarting:
			functions, waiting[q.call] = append(functions, q.function), true
		case q.call == 0 && unclaimed < len(r.running()):
			functions, unclaimed = append(functions, q.function), unclaimed+1
		}
	}
	slices.Sort(functions)
	concurrency := r.function.Options.ConcurrencyOrDefault()
	if r.runsAlone() {
		concurrency = 1
	}
	return slices.Compact(functions), len(waiting)+unclaimed >= concurrency
}
