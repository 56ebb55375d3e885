package client

import (
	"context"
	"iter"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/semaphore"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

const (
	// MapCalls is how many calls a [Client.Map] has in the cluster at once. A run of quick calls counts as one.
	MapCalls = 256
	// maxMapLead is how many inputs a Map may run ahead of a slow call. It holds their results meanwhile.
	maxMapLead = 4096
	// maxMapUnread is how many bytes of results may wait for a Map's reader before its calls are paused.
	maxMapUnread = 128 << 20
	// minMapArguments is how many bytes of arguments a Map may hold. It holds more on a machine that has room.
	minMapArguments = 256 << 20
	// fullQueueDelay is the wait before refused calls are offered again.
	fullQueueDelay = 20 * time.Millisecond
	// inputTimeout is how long a Map that ends early waits for its inputs' iterator to return.
	inputTimeout = 100 * time.Millisecond
)

// Map calls a function once for each input, many at a time, and yields the
// outcomes in the order of the inputs. A failed call yields its error and the
// others go on; if ctx ends or the cluster cannot be reached, that error is the
// last. Calls that a full queue refuses are held back and offered again. Inputs
// are read on another goroutine, a little ahead of the calls. Calls pause while
// 128 MiB of results wait to be yielded. Quick calls are sent in runs, and each
// still has its own result, error and retries.
//
// A Map that ends early waits only briefly for that goroutine. If the iterator is
// blocked, as on a channel, it is left to return, and the input that it yields next is not used.
func (c *Client) Map(ctx context.Context, function string, inputs iter.Seq[any]) iter.Seq2[Result, error] {
	return func(yield func(Result, error) bool) {
		reading, stopReading := context.WithCancel(ctx)
		read := make(chan *mapCall, MapCalls)
		arguments, readerDone := newBudget(max(minMapArguments, bulk.Room()/4)), make(chan struct{})
		go func() {
			defer close(readerDone)
			c.readInputs(reading, function, inputs, arguments, read)
			if ctx.Err() == nil { // Otherwise a Map that was cancelled would look complete.
				close(read)
			}
		}()
		defer func() {
			stopReading()
			select {
			case <-readerDone:
			case <-time.After(inputTimeout):
			}
		}()

		m := newMapping(c, read, arguments)
		defer m.cancelAll()
		for m.inputs != nil || len(m.ordered) > 0 {
			err := m.step(ctx)
			for len(m.ordered) > 0 && m.ordered[0].ended {
				if call := m.take(); !yield(call.result, call.err) {
					return
				}
			}
			if err != nil {
				yield(Result{}, err)
				return
			}
		}
	}
}

// readInputs sends a call on read for each input, until ctx ends.
func (c *Client) readInputs(ctx context.Context, function string, inputs iter.Seq[any], arguments budget, read chan<- *mapCall) {
	id, index := rand.Uint64(), 0
	for input := range inputs {
		if ctx.Err() != nil {
			return
		}
		call := &mapCall{index: index}
		index++
		if call.request, call.err = c.NewCall(ctx, Request{Function: function}, input); call.err == nil {
			call.request.GetCall().MapId, call.request.GetCall().MapBytes = id, maxMapUnread
			if arguments.Acquire(ctx, arguments.costOf(call)) != nil {
				return
			}
		}
		select {
		case read <- call:
		case <-ctx.Done():
			return
		}
	}
}

// budget limits the bytes of the arguments that a Map holds.
type budget struct {
	*semaphore.Weighted
	size int
}

func newBudget(size int) budget { return budget{semaphore.NewWeighted(int64(size)), size} }

// costOf lets a call that is over the whole budget run alone.
func (b budget) costOf(call *mapCall) int64 {
	return int64(min(pb.PayloadSize(call.request.Values), b.size))
}
