package client

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/hotpin/hotpin/client/caller"
	"github.com/hotpin/hotpin/client/internal/direct"
	"github.com/hotpin/hotpin/internal/call/failover"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

const (
	// MapCalls is how many calls a [Client.Map] has in the cluster at once.
	MapCalls = 256
	// mapLead is how far it runs ahead of a slow call, holding the results meanwhile.
	mapLead = 4096
	// fullQueuePause is the wait before refused calls are offered again.
	fullQueuePause = 20 * time.Millisecond
	// inputPatience is how long a Map that ends early waits for its inputs' iterator to return.
	inputPatience = 100 * time.Millisecond
)

// Map calls a function once for each input, many at a time, and yields the
// outcomes in the order of the inputs. A failed call yields its error and the
// others go on; if ctx ends or the cluster cannot be reached, that error is the
// last. Calls that a full queue refuses are held back and offered again. Inputs
// are read on another goroutine, a little ahead of the calls.
//
// A Map that ends early waits only briefly for that goroutine. If the iterator is
// blocked, as on a channel, it is left to return, and the input that it yields next is not used.
func (c *Client) Map(ctx context.Context, function string, inputs iter.Seq[any]) iter.Seq2[Result, error] {
	return func(yield func(Result, error) bool) {
		reading, stopReading := context.WithCancel(ctx)
		read, answered := make(chan *mapCall, MapCalls), make(chan *mapCall, MapCalls)
		readerDone := make(chan struct{})
		go func() {
			defer close(readerDone)
			c.readInputs(reading, function, inputs, read, answered)
			if ctx.Err() == nil { // Or a Map that was cut short would look complete.
				close(read)
			}
		}()
		defer func() {
			stopReading()
			select {
			case <-readerDone:
			case <-time.After(inputPatience):
			}
		}()

		m := &mapping{client: c, inputs: read, answered: answered}
		defer m.withdraw()
		for m.inputs != nil || len(m.ordered) > 0 {
			err := m.step(ctx)
			for len(m.ordered) > 0 && m.ordered[0].ended {
				call := m.ordered[0]
				m.ordered[0], m.ordered = nil, m.ordered[1:]
				if !yield(call.result, call.err) {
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
func (c *Client) readInputs(ctx context.Context, function string, inputs iter.Seq[any], read, answered chan<- *mapCall) {
	for input := range inputs {
		if ctx.Err() != nil {
			return
		}
		call := &mapCall{answered: answered}
		call.request, call.err = c.NewCall(ctx, Request{Function: function}, input)
		select {
		case read <- call:
		case <-ctx.Done():
			return
		}
	}
}

type mapCall struct {
	request   *pb.Message
	scheduler *transport.Peer // Where it was last sent, unless that was the direct path.
	answered  chan<- *mapCall
	result    Result
	err       error
	ended     bool
}

// Send takes its response.
func (c *mapCall) Send(response *pb.Message) {
	c.result, c.err = caller.ResultOf(response, response.Err())
	c.answered <- c
}

// mapping is one Map under way. It has no goroutine for each call, because
// waking those would scatter a batch of results into many small batches of calls.
type mapping struct {
	client   *Client
	inputs   <-chan *mapCall // Nil after the last.
	answered chan *mapCall
	ordered  []*mapCall // Read, and not yet yielded.
	open     int        // How many of those have not ended.
	unsent   []*mapCall
	refused  []*mapCall
	retry    <-chan time.Time // Nil when none is refused.
	lost     error            // What became of the last scheduler, if one has gone.
}

// step waits until something happens, takes in all that has, and sends the calls that there is room for.
func (m *mapping) step(ctx context.Context) error {
	select {
	case call, ok := <-m.inputsIfRoom():
		m.add(call, ok)
	case call := <-m.answered:
		m.settle(call)
	case <-m.retry:
		m.unsent, m.refused, m.retry = m.refused, nil, nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	for len(m.answered) > 0 {
		m.settle(<-m.answered)
	}
	for len(m.inputsIfRoom()) > 0 {
		m.add(<-m.inputs, true)
	}
	return m.send(ctx)
}

func (m *mapping) inputsIfRoom() <-chan *mapCall {
	if m.open < MapCalls && len(m.ordered) < mapLead && m.refused == nil {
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

func (m *mapping) settle(call *mapCall) {
	switch {
	case call.err != nil && failover.Resend(call.request, call.err, call.scheduler != nil && call.scheduler.Spent(), false):
		if call.scheduler == nil { // The direct path has handed the call back.
			call.err = direct.MayHaveRun(call.request)
		}
		m.unsent, m.lost = append(m.unsent, call), failover.MoreSevere(m.lost, call.err)
	case errors.Is(call.err, pb.ErrQueueFull):
		if m.refused = append(m.refused, call); m.retry == nil {
			m.retry = time.After(fullQueuePause)
		}
	default:
		if call.scheduler != nil && call.err == nil {
			m.client.direct.Served(call.request, call.scheduler)
		}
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

// withdraw cancels the calls of a Map that ends early, the newest first, since the oldest are the next to start.
func (m *mapping) withdraw() {
	for _, call := range slices.Backward(m.ordered) {
		switch {
		case call.ended:
		case call.scheduler != nil:
			call.scheduler.Cancel(call.request)
		default:
			m.client.direct.Cancel(call, call.request)
		}
	}
}
