package worker

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/hotpin/hotpin/internal/code/workerproto"
	pb "github.com/hotpin/hotpin/messages"
)

// Function is what a program serves. [Func], [Batch] and [Stream] make one.
//
// Its input is the call's argument, decoded from JSON unless it is a []byte, or
// with no argument its zero value; see [Args] for several. Its output is encoded
// likewise. An error or a panic fails the call, and the replica carries on. Its
// context has the call's deadline, and ends if the call is cancelled.
type Function struct {
	// CheckHealth, if set, is called every 2 s, even during calls. An error has the replica replaced.
	CheckHealth func(context.Context) error
	// Shutdown, if set, is called after the last call, and has 20 s.
	Shutdown func(context.Context)

	// answer runs the function and ends each of the calls. It is given exactly one call unless batches is true.
	answer  func([]*call)
	batches bool
}

// Func serves one call at a time on each goroutine.
func Func[In, Out any](f func(context.Context, In) (Out, error)) Function {
	return single(func(c *call, in In) ([]*pb.Value, error) {
		out, err := f(c.ctx, in)
		if err != nil {
			return nil, err
		}
		return encode(out)
	})
}

// Stream serves a generator. Send waits while the caller is behind, and fails once the call is cancelled.
// If the caller wants all the items as one result, send also fails once they are over the limit on its size.
func Stream[In, Out any](f func(ctx context.Context, in In, send func(Out) error) error) Function {
	return single(func(c *call, in In) ([]*pb.Value, error) {
		if c.Flags&workerproto.Stream != 0 {
			return nil, f(c.ctx, in, func(out Out) error {
				values, err := encode(out)
				if err != nil {
					return err
				}
				return c.sendChunk(values)
			})
		}
		all := collection[Out]{limit: c.replica.maxBuffered}
		if err := f(c.ctx, in, func(out Out) error { return cmp.Or(all.add(out), c.ctx.Err()) }); err != nil {
			return nil, cmp.Or(all.err, err)
		}
		return all.encode()
	})
}

// collection is a generator's items for a caller that wants one result: joined if they are
// bytes, and otherwise a JSON array. It copies each as it comes, since the generator may reuse it.
type collection[Item any] struct {
	limit int
	data  []byte // The bytes, or each item's JSON after a comma.
	err   error  // Why an item could not be added. It fails the call even if the generator goes on.
}

func (c *collection[Item]) add(item Item) error {
	if piece, ok := any(&item).(*[]byte); ok {
		c.append(*piece)
	} else if text, err := json.Marshal(&item); err == nil {
		c.append([]byte{','})
		c.append(text)
	} else {
		c.err = fmt.Errorf("the function sent a %T that is not JSON: %w", item, err)
	}
	return c.err
}

func (c *collection[Item]) append(piece []byte) {
	if c.err == nil && len(c.data)+len(piece) > c.limit {
		c.err = oversize{fmt.Errorf("the generator's items come to over %s, which is the most that is gathered into one result; "+
			"stream the call, or raise --max-payload", humanize.IBytes(uint64(c.limit)))}
	}
	if c.err == nil {
		c.data = append(c.data, piece...)
	}
}

func (c *collection[Item]) encode() ([]*pb.Value, error) {
	if c.err != nil {
		return nil, c.err
	}
	if _, ok := any(c).(*collection[[]byte]); ok {
		return encode(c.data)
	}
	return []*pb.Value{{Codec: pb.JSON, Data: slices.Concat([]byte("["), bytes.TrimPrefix(c.data, []byte(",")), []byte("]"))}}, nil
}

func single[In any](run func(*call, In) ([]*pb.Value, error)) Function {
	return Function{answer: func(calls []*call) {
		c := calls[0]
		c.end(catchPanic(func() ([]*pb.Value, error) {
			in, err := input[In](c)
			if err != nil {
				return nil, err
			}
			return run(c, in)
		}))
	}}
}

// Batch serves up to batch_size calls together, and must return an output for each
// input. An error fails them all. Its context has no deadline and is never cancelled.
func Batch[In, Out any](f func(context.Context, []In) ([]Out, error)) Function {
	return Function{batches: true, answer: func(calls []*call) {
		var inputs []In
		calls = slices.DeleteFunc(calls, func(c *call) bool {
			in, err := catchPanic(func() (In, error) { return input[In](c) })
			if err != nil {
				c.end(nil, err)
				return true
			}
			inputs = append(inputs, in)
			return false
		})
		if len(calls) == 0 {
			return
		}
		outputs, err := catchPanic(func() ([]Out, error) { return f(context.WithoutCancel(calls[0].ctx), inputs) })
		if err == nil && len(outputs) != len(inputs) {
			err = fmt.Errorf("the function returned %d results for a batch of %d; return one for each", len(outputs), len(inputs))
		}
		for i, c := range calls {
			if err != nil {
				c.end(nil, err)
			} else {
				c.end(catchPanic(func() ([]*pb.Value, error) { return encode(outputs[i]) }))
			}
		}
	}}
}

func (f Function) check(settings workerproto.Settings) error {
	switch {
	case f.answer == nil:
		return errors.New("the program serves an empty Function; make one with worker.Func, Batch or Stream")
	case settings.BatchSize > 0 && !f.batches:
		return errors.New("it has a batch_size, and does not take batches; make it with worker.Batch")
	}
	return nil
}

func (f Function) hooks() (flags workerproto.Flags) {
	if f.CheckHealth != nil {
		flags |= workerproto.HasHealthHook
	}
	if f.Shutdown != nil {
		flags |= workerproto.HasShutdownHook
	}
	return flags
}

func input[In any](c *call) (in In, err error) {
	values, err := c.arguments()
	if err != nil {
		return in, err
	}
	return decode[In](values)
}

func encode(out any) ([]*pb.Value, error) {
	value, err := pb.Encode(out)
	if err != nil {
		return nil, fmt.Errorf("the function returned a %T that is not JSON: %w", out, err)
	}
	if value.Codec == pb.Ref { // A result cannot be a reference, so a returned Reference is sent as plain JSON.
		value.Codec = pb.JSON
	}
	return []*pb.Value{value}, nil
}

// Reject returns an error with which a function refuses a call. Any caller is shown why, over HTTP with status 422, and it
// does not count as a fault of the function. It may be wrapped, and the caller is then shown none of the added text.
func Reject(why string) error { return pb.Errorf(pb.ErrRejected, "%s", why) }

// invalidArguments says that the function did not run, because of its arguments.
type invalidArguments struct{ error }

// oversize says that a call's arguments or its result are over a limit, or have no room.
type oversize struct{ error }

type panicked struct {
	value any
	stack []byte
}

func (p panicked) Error() string { return fmt.Sprint(p.value) }

// catchPanic turns a panic in the user's code into an error.
func catchPanic[T any](f func() (T, error)) (result T, err error) {
	defer func() {
		if value := recover(); value != nil {
			err = panicked{value, debug.Stack()}
		}
	}()
	return f()
}

func failure(id uint64, err error) workerproto.Frame {
	kind, exception := workerproto.Raised, workerproto.Exception{Type: "error", Message: err.Error()}
	if p, ok := errors.AsType[panicked](err); ok {
		exception.Type, exception.Traceback = "panic", string(p.stack)
	} else if _, ok := errors.AsType[invalidArguments](err); ok {
		kind = workerproto.Invalid
	} else if _, ok := errors.AsType[oversize](err); ok {
		kind = workerproto.Oversize
	} else if refusal, _ := errors.AsType[*pb.Error](err); refusal.GetCode() == pb.ErrRejected && id != 0 { // Only a call can be refused.
		kind, exception.Message = workerproto.Rejected, refusal.Message
	}
	return workerproto.Frame{Kind: kind, ID: id, Values: workerproto.JSON(exception)}
}
