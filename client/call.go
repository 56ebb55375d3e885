package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// Result is what a function returned.
type Result struct {
	// Codec is [pb.JSON], or [pb.Bytes] if the function returned bytes.
	Codec pb.Codec
	Data  []byte
}

// Decode stores a JSON result in v, as [json.Unmarshal] does.
func (r Result) Decode(v any) error {
	if r.Codec != pb.JSON {
		return errors.New("the result is bytes and not JSON; read its Data")
	}
	return json.Unmarshal(r.Data, v)
}

// Call runs a function and waits for its result. A []byte argument arrives as
// bytes, and any other as its JSON. If ctx ends first, a call that is still
// queued is withdrawn, and one that has started runs on unheard.
//
// A call whose scheduler dies may have started, so sending it to another spends
// one of the function's retries.
func (c *Client) Call(ctx context.Context, function string, args ...any) (Result, error) {
	call, err := c.newCall(function, args...)
	if err != nil {
		return Result{}, err
	}
	for lost := error(nil); ; {
		scheduler, err := c.scheduler.Peer(ctx)
		if err != nil {
			return Result{}, errors.Join(lost, err)
		}
		response, err := scheduler.Request(ctx, call)
		if err != nil && ctx.Err() != nil {
			cancelCall(scheduler, call)
		} else if failOver(scheduler, call, err) {
			lost = graver(lost, err)
			continue
		}
		return resultOf(response, err)
	}
}

// failOver reports whether a call that ended with err is to go to another
// scheduler. If it may have started, that scheduler is told, and spends a retry.
func failOver(scheduler *transport.Peer, call *pb.Message, err error) bool {
	if err == nil || pb.FailoverOf(err) == pb.NoFailover || !scheduler.Spent() {
		return false
	}
	if pb.FailoverOf(err) == pb.FailoverMayRepeat {
		call.GetCall().Attempt++
	}
	return true
}

// graver returns the error to tell if no scheduler is left: that a call may have run outweighs that it did not.
func graver(earlier, later error) error {
	if pb.FailoverOf(earlier) == pb.FailoverMayRepeat {
		return earlier
	}
	return later
}

func (c *Client) newCall(function string, args ...any) (*pb.Message, error) {
	values, err := c.encode(args)
	if err != nil {
		return nil, err
	}
	return &pb.Message{Values: values, Body: &pb.Message_Call{Call: &pb.Call{Function: function}}}, nil
}

func cancelCall(scheduler *transport.Peer, call *pb.Message) {
	scheduler.Send(&pb.Message{Body: &pb.Message_Cancel{Cancel: &pb.Cancel{Call: call.Id}}})
}

func resultOf(response *pb.Message, err error) (Result, error) {
	if err != nil {
		return Result{}, err
	}
	if len(response.Values) != 1 {
		return Result{}, fmt.Errorf("the scheduler answered with %d values, where a result is one", len(response.Values))
	}
	return Result{Codec: response.Values[0].Codec, Data: response.Values[0].Data}, nil
}

func (c *Client) encode(args []any) ([]*pb.Value, error) {
	values := make([]*pb.Value, len(args))
	for i, arg := range args {
		if data, ok := arg.([]byte); ok {
			values[i] = &pb.Value{Codec: pb.Bytes, Data: data}
			continue
		}
		data, err := json.Marshal(arg)
		if err != nil {
			return nil, pb.Errorf(pb.ErrInvalid, "argument %d cannot be sent as JSON: %v", i+1, err)
		}
		values[i] = &pb.Value{Codec: pb.JSON, Data: data}
	}
	if size, limit := pb.PayloadSize(values), int(c.maxPayload.Load()); size > limit {
		return nil, pb.TooLarge("the call", size, limit)
	}
	return values, nil
}
