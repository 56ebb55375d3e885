// Package broker does what a worker asks of the cluster, since a worker has neither the token nor a connection.
// It makes the worker's nested calls, uses the store and manages jobs for it, and fetches the arguments of its calls.
//
// A [Broker] is safe for concurrent use. Each request runs on a goroutine of its own, so no method blocks.
package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/base/limit"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	"github.com/hotpin/hotpin/internal/host/shutdown"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

const (
	// longWait is the age from which a nested call is reported, so that the monitor can see a deadlock.
	longWait = 100 * time.Millisecond
	// maxFetches is how many of one call's arguments are fetched at once.
	maxFetches = 16
	// maxLeaseDepth is how deeply nested a call may be that asks for a lease. Every call on the
	// lease counts as being that deep, so functions that call each other could otherwise creep up to the limit.
	maxLeaseDepth = 8
)

var errCancelled = pb.Errorf(pb.ErrCancelled, "the call was cancelled")

// Values is the node's access to stored values and kept results.
type Values interface {
	// Get returns values that the caller must release.
	Get(context.Context, pb.Reference) ([]*pb.Value, error)
	Release(key string)
}

// Node is what the brokers of one executor share.
type Node struct {
	// Request sends a request to a scheduler, and waits for the response.
	Request func(context.Context, *pb.Message) (*pb.Message, error)
	// Call is Request for a call. It passes each chunk of a stream to a function, which calls taken to make room for another.
	Call   func(ctx context.Context, m *pb.Message, chunk func(values []*pb.Value, taken func())) (*pb.Message, error)
	Values Values
	Drain  *shutdown.Drain
	// ReportSoon asks for a report to the monitors.
	ReportSoon func()
}

// Broker serves one worker.
type Broker struct {
	node        Node
	function    string
	post        func(workerproto.Frame)
	onDisrupted func(call uint64)
	ctx         context.Context // Ends at Close.
	cancel      func()

	mu       sync.Mutex // Guards the fields below, and those of each request.
	requests map[requestKey]*request
	active   int // How many requests are running. It exceeds len(requests) if the worker has reused an id.
}

// requestKey tells a worker's own requests from fetches of arguments, whose ids are those of calls.
type requestKey struct {
	kind workerproto.Kind
	id   uint64
}

type request struct {
	call     uint64 // The call that made it, or 0 if the worker did not say.
	function string // The function that it waits for, if any.
	isLease  bool   // True for a lease until it is recalled. Nothing need be waiting for it until then.
	began    time.Time
	cancel   context.CancelCauseFunc
	taken    func() // Makes room for another chunk of its stream.
}

// New returns the broker of a function's worker, which gets its answers through post. If a request fails
// because of a planned stop or a freeze, onDisrupted gets the id of its call before the worker is answered.
func New(node Node, function string, post func(workerproto.Frame), onDisrupted func(call uint64)) *Broker {
	ctx, cancel := context.WithCancel(context.Background())
	return &Broker{node: node, function: function, post: post, onDisrupted: onDisrupted, ctx: ctx, cancel: cancel, requests: map[requestKey]*request{}}
}

// Close cancels every request.
func (b *Broker) Close() { b.cancel() }

// Cancel cancels the requests of one call.
func (b *Broker) Cancel(call uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, q := range b.requests {
		if q.call == call {
			q.cancel(errCancelled)
		}
	}
}

// Waits yields the call and the awaited function of each request that has waited long. The loop must not use the broker.
func (b *Broker) Waits() iter.Seq2[uint64, string] {
	return func(yield func(uint64, string) bool) {
		b.mu.Lock()
		defer b.mu.Unlock()
		for _, q := range b.requests {
			if q.function != "" && !q.isLease && time.Since(q.began) >= longWait && !yield(q.call, q.function) {
				return
			}
		}
	}
}

// start runs a request's work on a new goroutine. The caller holds the lock.
func (b *Broker) start(key requestKey, q *request, work func(context.Context)) {
	ctx, cancel := context.WithCancelCause(b.ctx)
	q.began, q.cancel, b.requests[key] = time.Now(), cancel, q
	b.active++
	go func() {
		defer cancel(nil)
		work(ctx)
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.active--; b.requests[key] == q { // Otherwise the worker has reused the id.
			delete(b.requests, key)
		}
	}()
}

// Resolve replaces each reference among a call's arguments with its values, and brings the large values into
// shared memory. It calls done on another goroutine, and releases the values when that returns.
func (b *Broker) Resolve(call uint64, args []*pb.Value, done func([]*pb.Value, error)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.start(requestKey{workerproto.Fetch, call}, &request{call: call}, func(ctx context.Context) {
		resolved := make([][]*pb.Value, len(args))
		if err := b.resolve(ctx, args, resolved); err != nil {
			done(nil, err)
		} else {
			done(slices.Concat(resolved...), nil)
		}
		for _, values := range resolved {
			bulk.Release(values)
		}
	})
}

// resolve fills resolved with the values of each argument.
func (b *Broker) resolve(ctx context.Context, args []*pb.Value, resolved [][]*pb.Value) error {
	fetches, ctx := errgroup.WithContext(ctx)
	fetches.SetLimit(maxFetches)
	for i, arg := range args {
		if arg.Codec != pb.Ref && arg.Handle == nil {
			resolved[i] = args[i : i+1]
			continue
		}
		fetches.Go(func() (err error) {
			resolved[i], err = b.fetch(ctx, arg)
			return err
		})
	}
	err, count := fetches.Wait(), 0
	for _, values := range resolved {
		if count += len(values); count > workerproto.MaxValues {
			return pb.Errorf(pb.ErrTooLarge, "%s did not run, because its arguments come to over %d values; pass fewer", b.function, workerproto.MaxValues)
		}
	}
	return err
}

// fetch returns the values that a reference or a handle stands for.
func (b *Broker) fetch(ctx context.Context, arg *pb.Value) (values []*pb.Value, err error) {
	ref := arg.Reference()
	if arg.Codec == pb.Ref {
		values, err = b.node.Values.Get(ctx, ref)
	} else {
		values, err = bulk.Share(ctx, []*pb.Value{arg})
	}
	if err == nil {
		return values, nil
	}
	err = fmt.Errorf("%s did not run, because an argument could not be fetched: %w", b.function, err)
	if arg.Codec != pb.Ref {
		return nil, pb.CutOff(err, pb.FailoverSafe) // The caller still has the value, and can send it again.
	}
	failure := pb.AsError(err)
	if failure.Failover, failure.CutOff = pb.NoFailover, false; errors.Is(err, pb.ErrNotFound) {
		failure.Code, failure.Key = pb.ErrLost, ref.Key
	}
	return nil, failure
}

// Serve acts on a Request frame. Depth and traceparent are those of the call that made the request.
func (b *Broker) Serve(frame workerproto.Frame, depth uint32, traceparent string) {
	m, err := frame.DecodeMessage()
	if frame.Refusal != nil {
		err = frame.Refusal
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	switch id := frame.ID; {
	case err != nil:
		b.answer(id, pb.Respond(0, err))
	case m.GetCancel() != nil:
		if q := b.requests[requestKey{workerproto.Request, m.GetCancel().Call}]; q != nil {
			q.cancel(errCancelled)
		}
	case m.GetMore() != nil:
		if q := b.requests[requestKey{workerproto.Request, m.GetMore().Call}]; q != nil && q.taken != nil {
			q.taken()
		}
	case b.active >= limit.WorkerRequests:
		b.answer(id, pb.Respond(0, pb.Errorf(pb.ErrQueueFull, "this replica has %d requests under way; wait for some, then a retry is safe", limit.WorkerRequests)))
	case m.GetCall() != nil && depth >= limit.CallDepth:
		b.answer(id, pb.Respond(0, pb.Errorf(pb.ErrInvalid, "calls are nested %d deep, which is the limit; look for a function that calls itself without end", limit.CallDepth)))
	case m.GetCall().GetLease() != "" && depth >= maxLeaseDepth:
		b.answer(id, pb.Succeed(0))
	default:
		if nested := m.GetCall(); nested != nil {
			nested.Depth, nested.Traceparent = depth+1, cmp.Or(nested.Traceparent, traceparent)
			nested.Nested, nested.Keep = true, false // A kept result would outlive a worker that died.
		} else if job := m.GetSubmit(); job != nil {
			job.Traceparent = cmp.Or(job.Traceparent, traceparent)
		}
		q := &request{call: frame.Extra, function: fmt.Sprintf("%.*s", limit.NameBytes, pb.FunctionOf(m.GetCall().GetFunction()))}
		q.isLease = m.GetCall().GetLease() != ""
		m.Values = bulk.Retain(m.Values)
		b.start(requestKey{workerproto.Request, id}, q, func(ctx context.Context) { b.run(ctx, id, q, m) })
	}
}

// answer sends the worker a chunk or a response, and releases its values.
func (b *Broker) answer(id uint64, m *pb.Message) {
	values, _ := workerproto.EncodeMessage(m) // The message came as protobuf, so it encodes.
	b.post(workerproto.Frame{Kind: workerproto.Answer, ID: id, Values: values})
	bulk.Release(m.Values)
}

// run carries out a request and answers it.
func (b *Broker) run(ctx context.Context, id uint64, q *request, m *pb.Message) {
	if wait := m.GetGetResult(); wait != nil {
		go b.nameAwaitedJob(ctx, q, wait.Id)
	}
	frozen := awake.Frozen()
	response, err := b.forward(ctx, m, func(values []*pb.Value, taken func()) {
		b.mu.Lock()
		defer b.mu.Unlock()
		if q.isLease && len(values) == 0 { // A long call recalls its lease, so no wait goes unreported.
			q.isLease = false
			return
		}
		q.taken = taken
		b.answer(id, &pb.Message{Values: values, Body: &pb.Message_Chunk{Chunk: &pb.Chunk{}}})
	})
	bulk.Release(m.Values)
	unserved := errors.Is(err, pb.ErrUnavailable) || errors.Is(err, pb.ErrNoCapacity)
	if pb.Interrupted(err) || (unserved && (awake.Frozen() != frozen || b.node.Drain.HasBegun())) {
		b.onDisrupted(q.call)
	}
	if response == nil {
		response = pb.Respond(0, err)
	}
	b.answer(id, response)
}

// forward sends a request to whoever serves it. A function may make calls, manage jobs and use the store, but may not deploy or administer.
func (b *Broker) forward(ctx context.Context, m *pb.Message, chunk func([]*pb.Value, func())) (*pb.Message, error) {
	if !pb.KindOf(m).FromFunction {
		return nil, pb.Errorf(pb.ErrUnauthorized, "a function can make calls and use the store, but cannot deploy or manage the cluster; do that from a client")
	}
	switch body := m.Body.(type) {
	case *pb.Message_Call:
		return b.call(ctx, m, chunk)
	case *pb.Message_Get:
		values, err := b.node.Values.Get(ctx, pb.Reference{Key: body.Get.Key, Holder: body.Get.Holder})
		if err != nil {
			return nil, err
		}
		return pb.Succeed(0, values...), nil
	case *pb.Message_Delete:
		b.node.Values.Release(body.Delete.Key)
	}
	return b.node.Request(ctx, m)
}

// call makes a nested call. During a drain, a call that has nowhere to run is
// made again, because the leader pins its function here once it sees the wait.
func (b *Broker) call(ctx context.Context, m *pb.Message, chunk func([]*pb.Value, func())) (*pb.Message, error) {
	for {
		response, err := b.node.Call(ctx, m, chunk)
		if failure := response.GetResponse().GetError(); failure.GetCode() != pb.ErrNoCapacity || failure.Step != "" || !b.node.Drain.HasBegun() {
			return response, err
		}
		select {
		case <-time.After(longWait):
			b.node.ReportSoon()
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// nameAwaitedJob looks up the function of a job that a request waits for, if a drain begins before ctx ends.
// The wait is then reported like that of a call, so that the leader can pin the function here.
func (b *Broker) nameAwaitedJob(ctx context.Context, q *request, id string) {
	select {
	case <-b.node.Drain.Begun():
	case <-ctx.Done():
		return
	}
	response, _ := b.node.Request(ctx, &pb.Message{Body: &pb.Message_GetResult{GetResult: &pb.GetResult{Id: id}}})
	b.mu.Lock()
	defer b.mu.Unlock()
	q.function = response.GetResponse().GetDurableCall().GetFunction()
}
