// Package caller is what a program may do both as a client and from inside a
// function: make calls, submit and find jobs, and use the store. Packages client and worker each
// supply a [Caller].
//
// What this package exports stays compatible in every later release.
package caller

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/internal/base/traceparent"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

// Link carries requests to a cluster. A failure may come with a response.
type Link interface {
	// Request sends a request that is safe to repeat, and waits for its response.
	Request(context.Context, *pb.Message) (*pb.Message, error)
	// Call cancels its call if the context ends. Chunk must not block, and calls taken to make room for another.
	Call(ctx context.Context, call *pb.Message, chunk func(values []*pb.Value, taken func())) (*pb.Message, error)
}

// Caller makes requests over a [Link]. It is safe for any number of goroutines.
type Caller struct {
	link       Link
	maxPayload func() int
}

// New returns a Caller that refuses payloads over a limit without sending them.
func New(link Link, maxPayload func() int) *Caller { return &Caller{link, maxPayload} }

// Result is what a function returned, or what the store holds.
type Result struct {
	// Codec is [pb.JSON] or [pb.Bytes]. A value that Python stored, or the result of a job that it enqueued, may be a [pb.Pickle].
	Codec pb.Codec
	Data  []byte
}

// Decode stores JSON in v as [encoding/json.Unmarshal] does, and bytes in a *[]byte.
func (r Result) Decode(v any) error { return (&pb.Value{Codec: r.Codec, Data: r.Data}).Decode(v) }

// ResultOf returns the value in a response.
func ResultOf(response *pb.Message, err error) (Result, error) {
	if err != nil {
		return Result{}, err
	}
	if !pb.IsOneValue(response.Values) {
		return Result{}, fmt.Errorf("the answer has %d values, where a result is one", len(response.Values))
	}
	last := response.Values[len(response.Values)-1]
	return Result{Codec: last.Codec, Data: last.Data}, nil
}

// Request describes a call of a function or a DAG.
type Request struct {
	// Function is a name such as "model", or "model/explain" for a method.
	Function string
	// Key, if set, sends calls that share it to one replica, unless that is overloaded.
	Key string
	// StoreAs, if set, is the key of the store under which the result is also put.
	StoreAs string
	// Timeout, if set, ends the call with [pb.ErrTimedOut], which says whether it had started.
	// It includes any time spent on finding another scheduler.
	Timeout time.Duration
}

// Call runs a function and waits for its result. A []byte argument arrives as
// bytes, a [pb.Reference] as the value that it stands for, and any other as its
// JSON. The function is told ctx's deadline, and is cancelled if ctx ends.
// Its spans continue any OpenTelemetry span in ctx.
//
// A call whose scheduler dies may have started, so sending it to another spends
// one of the function's retries.
func (c *Caller) Call(ctx context.Context, function string, args ...any) (Result, error) {
	return c.Do(ctx, Request{Function: function}, args...)
}

// Do is [Caller.Call] with settings.
func (c *Caller) Do(ctx context.Context, r Request, args ...any) (Result, error) {
	call, err := c.NewCall(ctx, r, args...)
	if err != nil {
		return Result{}, err
	}
	response, err := c.link.Call(ctx, call, func([]*pb.Value, func()) {})
	// The call's timeout is only a moment after the context's deadline, so on a busy machine its timer may fire first.
	if deadline, ok := ctx.Deadline(); ok && errors.Is(err, pb.ErrTimedOut) && !time.Now().Before(deadline) {
		err = context.DeadlineExceeded
	}
	return ResultOf(response, err)
}

// Stream yields a generator's items as they come, or another function's result.
// An error is the last. The generator runs at most [pb.StreamWindow] items ahead,
// and is cancelled if the loop is left.
func (c *Caller) Stream(ctx context.Context, r Request, args ...any) iter.Seq2[Result, error] {
	values, err := c.encode("the call", args...) // The arguments are encoded now, since they may have changed when the loop begins.
	return func(yield func(Result, error) bool) {
		if err != nil {
			yield(Result{}, err)
			return
		}
		call := newCall(ctx, r, values)
		call.GetCall().Stream = true
		type item struct {
			values []*pb.Value
			taken  func() // Nil for the response.
			err    error
		}
		items := make(chan item, pb.StreamWindow+1)
		ctx, cancel := context.WithCancel(ctx)
		ended := make(chan struct{})
		defer func() { cancel(); <-ended }()
		go func() {
			defer close(ended)
			response, err := c.link.Call(ctx, call, func(values []*pb.Value, taken func()) {
				if ctx.Err() != nil { // The select might drop one item and pass on the next.
					return
				}
				select {
				case items <- item{values: values, taken: taken}:
				case <-ctx.Done():
				}
			})
			items <- item{values: response.GetValues(), err: err}
		}()
		for next := range items {
			if next.taken != nil {
				next.taken()
			} else if next.err == nil && len(next.values) == 0 {
				return
			}
			if !yield(ResultOf(&pb.Message{Values: next.values}, next.err)) || next.taken == nil {
				return
			}
		}
	}
}

// NewCall returns the message that [Caller.Do] would send.
func (c *Caller) NewCall(ctx context.Context, r Request, args ...any) (*pb.Message, error) {
	values, err := c.encode("the call", args...)
	if err != nil {
		return nil, err
	}
	return newCall(ctx, r, values), nil
}

func newCall(ctx context.Context, r Request, values []*pb.Value) *pb.Message {
	m, call := pb.NewCall(0, values)
	call.Function, call.Key, call.StoreAs, call.Traceparent = r.Function, r.Key, r.StoreAs, traceparent.Of(ctx)
	if deadline, ok := ctx.Deadline(); ok && (r.Timeout == 0 || time.Until(deadline) < r.Timeout) {
		r.Timeout = max(time.Until(deadline), 0) + time.Millisecond // So that ctx's own error comes first.
	}
	call.Timeout = durationOrUnset(r.Timeout)
	return m
}

// durationOrUnset leaves a zero duration out of a message, so that the cluster's default applies.
func durationOrUnset(d time.Duration) *durationpb.Duration {
	if d == 0 {
		return nil
	}
	return durationpb.New(d)
}

func (c *Caller) encode(what string, args ...any) ([]*pb.Value, error) {
	values, err := pb.EncodeAll(args)
	if size, limit := pb.PayloadSize(values), c.maxPayload(); size > limit {
		return nil, pb.TooLarge(what, size, limit)
	}
	for _, v := range values {
		if v.Codec == pb.Bytes && err == nil { // The caller may reuse its bytes after a cancel, while they are still being sent.
			v.Data, err = clone(v.Data)
		}
	}
	return values, err
}

// clone fails if the data is large and this machine has no room for a copy.
func clone(data []byte) ([]byte, error) {
	if len(data) < bulk.MinSize {
		return bytes.Clone(data), nil
	}
	return bulk.OnHeap(len(data), func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}
