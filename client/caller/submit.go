package caller

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/internal/base/traceparent"
	pb "github.com/hotpin/hotpin/messages"
)

// Submission describes a job: a call that is stored, and runs whether or not anybody waits for it.
type Submission struct {
	// Function is as in a [Request].
	Function string
	// Key, if set, makes submits of one function with the same key one job, until
	// ResultTTL after it has ended, or [pb.DefaultResultTTL] if that is zero.
	Key string
	// Delay is how long it waits before it may run.
	Delay time.Duration
	// ResultTTL is how long it is kept once it has ended. If zero, that is [pb.DefaultResultTTL], or 7 days if it failed.
	ResultTTL time.Duration
	// RoutingKey and StoreAs are as a [Request]'s Key and StoreAs.
	RoutingKey, StoreAs string
	// Timeout, if set, is how long each attempt may run before the job fails with [pb.ErrTimedOut].
	Timeout time.Duration
}

// Submit stores a job, and returns its id once it is on disk. Its arguments are as for [Caller.Call].
func (c *Caller) Submit(ctx context.Context, s Submission, args ...any) (id string, err error) {
	values, err := c.encode("the job", args...)
	if err != nil {
		return "", err
	}
	response, err := c.link.Request(ctx, &pb.Message{Values: values, Body: &pb.Message_Submit{Submit: &pb.Submit{
		Function:    s.Function,
		Key:         cmp.Or(s.Key, rand.Text()), // So that sending it to a second scheduler makes no second job.
		Delay:       durationOrUnset(s.Delay),
		ResultTtl:   durationOrUnset(s.ResultTTL),
		Traceparent: traceparent.Of(ctx),
		RoutingKey:  s.RoutingKey,
		StoreAs:     s.StoreAs,
		Timeout:     durationOrUnset(s.Timeout),
	}}})
	return response.GetResponse().GetDurableCall().GetId(), err
}

// Result waits for a job to end, and returns what [Caller.Call] would have. A job that
// Python enqueued may have a [pb.Pickle] as its result, which [Result.Decode] refuses.
func (c *Caller) Result(ctx context.Context, id string) (Result, error) {
	for {
		response, err := c.askResult(ctx, id, pb.MaxResultWait)
		if err != nil || response.GetResponse().GetDurableCall().GetState() == pb.DurableEnded {
			return ResultOf(response, err)
		}
	}
}

// State says how far a job has come, without waiting.
func (c *Caller) State(ctx context.Context, id string) (pb.DurableState, error) {
	response, err := c.askResult(ctx, id, 0)
	if call := response.GetResponse().GetDurableCall(); call != nil {
		return call.State, nil
	}
	return 0, err
}

func (c *Caller) askResult(ctx context.Context, id string, wait time.Duration) (*pb.Message, error) {
	return c.link.Request(ctx, &pb.Message{Body: &pb.Message_GetResult{GetResult: &pb.GetResult{Id: id, Wait: durationpb.New(wait)}}})
}

// Cancel ends a job with [pb.ErrCancelled], unless it has ended, and
// returns the state that it was in. One that has started is told to stop.
func (c *Caller) Cancel(ctx context.Context, id string) (pb.DurableState, error) {
	response, err := c.link.Request(ctx, &pb.Message{Body: &pb.Message_CancelSubmitted{CancelSubmitted: &pb.CancelSubmitted{Id: id}}})
	return response.GetResponse().GetDurableCall().GetState(), err
}
