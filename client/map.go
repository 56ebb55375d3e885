package client

import (
	"context"
	"errors"
	"iter"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/hotpin/hotpin/client/caller"
	"github.com/hotpin/hotpin/client/internal/direct"
	"github.com/hotpin/hotpin/internal/call/failover"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
	"github.com/hotpin/hotpin/messages/transport"
)

const (
	// MapCalls is how many calls a [Client.Map] has in the cluster at once.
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
// 128 MiB of results wait to be yielded.
//
// A Map that ends early waits only briefly for that goroutine. If the iterator is
// blocked, as on a channel, it is left to return, and the input that it yields next is not used.
func (c *Client) Map(ctx context.Context, function string, inputs iter.Seq[any]) iter.Seq2[Result, error] {
	return func(yield func(Result, error) bool) {
		reading, stopReading := context.WithCancel(ctx)
		read, answered := make(chan *mapCall, MapCalls), make(chan *mapCall, MapCalls)
		arguments, readerDone := newBudget(max(minMapArguments, bulk.Room()/4)), make(chan struct{})
		go func() {
			defer close(readerDone)
			c.readInputs(reading, function, inputs, arguments, read, answered)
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

		m := &mapping{client: c, inputs: read, answered: answered, arguments: arguments}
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
func (c *Client) readInputs(ctx context.Context, function string, inputs iter.Seq[any], arguments budget, read, answered chan<- *mapCall) {
	id := rand.Uint64()
	for input := range inputs {
		if ctx.Err() != nil {
			return
		}
		call := &mapCall{answered: answered}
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

// mapCall is the call for one input of a Map.
type mapCall struct {
	request   *pb.Message
	scheduler *transport.Peer // Where it was last sent, or nil for the direct path.
	answered  chan<- *mapCall
	resends   failover.Resends
	result    Result
	err       error
	ended     bool
	paused    bool // True from when the cluster hands it back for the size of the Map's results until it is sent again.
}

// Send takes the call's response.
func (c *mapCall) Send(response *pb.Message) {
	c.result, c.err = caller.ResultOf(response, response.Err())
	c.answered <- c
}

// mapping is one Map under way. It has no goroutine for each call, because
// waking those would scatter a batch of results into many small batches of calls.
type mapping struct {
	client   *Client
	inputs   <-chan *mapCall // Nil once the last input has been read.
	answered chan *mapCall
	ordered  []*mapCall // The calls whose outcomes have yet to be yielded.
	open     int        // How many of those have not ended.
	paused   int        // How many of the open ones are paused.
	unread   int        // The size of the results of those that have ended.
	// resumable is how many paused calls may be sent again. Each result that is yielded adds two, so the pace rises until the reader is behind.
	resumable int
	arguments budget
	unsent    []*mapCall
	refused   []*mapCall       // The calls that a full queue refused.
	retry     <-chan time.Time // Fires when the refused calls are to be sent again. Nil if there are none.
	lost      error            // Why calls were sent again, to report if no scheduler can be found.
}

// step waits until something happens, handles all that has happened, and sends the calls that are ready.
func (m *mapping) step(ctx context.Context) error {
	m.resume()
	if err := m.send(ctx); err != nil {
		return err
	}
	select {
	case call, ok := <-m.readableInputs():
		m.add(call, ok)
	case call := <-m.answered:
		m.handleResponse(call)
	case <-m.retry:
		m.unsent, m.refused, m.retry = m.refused, nil, nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	for len(m.answered) > 0 {
		m.handleResponse(<-m.answered)
	}
	for len(m.readableInputs()) > 0 {
		m.add(<-m.inputs, true)
	}
	return m.send(ctx)
}

// take removes the oldest call, which has ended.
func (m *mapping) take() *mapCall {
	call := m.ordered[0]
	m.ordered[0], m.ordered = nil, m.ordered[1:]
	m.unread -= len(call.result.Data)
	m.resumable += 2
	return call
}

// resume sends paused calls again, the oldest first. While the reader is behind, it sends only the one that the reader needs next.
func (m *mapping) resume() {
	if m.unread > maxMapUnread {
		m.resumable = 0
	}
	for i := 0; m.paused > 0 && (i == 0 || m.resumable > 0); i++ {
		if call := m.ordered[i]; call.paused {
			call.paused, m.unsent = false, append(m.unsent, call)
			m.paused--
			m.resumable--
		}
	}
	m.resumable = 0
}

// readableInputs returns the channel of inputs, or nil if the Map may not take another now.
func (m *mapping) readableInputs() <-chan *mapCall {
	if m.open < MapCalls && len(m.ordered) < maxMapLead && m.refused == nil && m.paused == 0 && m.unread <= maxMapUnread {
		return m.inputs
	}
	return nil
}

func (m *mapping) add(call *mapCall, ok bool) {
	if !ok {
		m.inputs = nil
		return
	}
	m.ordered = append(m.ordered, call)
	if call.ended = call.err != nil; !call.ended {
		m.unsent = append(m.unsent, call)
		m.open++
	}
}

// handleResponse ends a call that has been answered, or arranges to send it again.
func (m *mapping) handleResponse(call *mapCall) {
	switch {
	case call.err != nil && call.resends.Again(call.request, call.err, call.scheduler != nil && call.scheduler.LostOrLeaving(), false):
		if call.scheduler == nil { // The direct path has handed the call back.
			call.err = direct.MayHaveRun(call.request)
		}
		m.unsent, m.lost = append(m.unsent, call), failover.MoreSevere(m.lost, call.err)
	case call.err != nil && pb.AsError(call.err).MapPaused:
		call.paused = true
		m.paused++
	case errors.Is(call.err, pb.ErrQueueFull):
		if m.refused = append(m.refused, call); m.retry == nil {
			m.retry = time.After(fullQueueDelay)
		}
	default:
		if call.scheduler != nil && call.err == nil {
			m.client.direct.RecordSuccess(call.request, call.scheduler)
		}
		m.arguments.Release(m.arguments.costOf(call))
		m.unread += len(call.result.Data)
		call.request, call.ended = nil, true
		m.open--
	}
}

func (m *mapping) send(ctx context.Context) error {
	if len(m.unsent) == 0 {
		return nil
	}
	scheduler, err := m.client.scheduler.Peer(ctx)
	if err != nil {
		return errors.Join(m.lost, err)
	}
	deadline, hasDeadline := ctx.Deadline()
	m.client.network.Coalesce(func() {
		for _, call := range m.unsent {
			if hasDeadline { // The call may have been held back since it was read.
				call.request.GetCall().Timeout = failover.TimeoutAt(deadline)
			}
			if call.scheduler = nil; !m.client.direct.Offer(call, call.request) {
				call.scheduler = scheduler
				scheduler.Start(call.request, call.Send)
			}
		}
	})
	clear(m.unsent)
	m.unsent = m.unsent[:0]
	return nil
}

// cancelAll cancels the calls of a Map that ends early, the newest first, since the oldest are the next to start.
func (m *mapping) cancelAll() {
	for _, call := range slices.Backward(m.ordered) {
		switch {
		case call.ended, call.paused:
		case call.scheduler != nil:
			call.scheduler.Cancel(call.request)
		default:
			m.client.direct.Cancel(call, call.request)
		}
	}
}
