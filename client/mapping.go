package client

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hotpin/hotpin/client/caller"
	"github.com/hotpin/hotpin/client/internal/direct"
	"github.com/hotpin/hotpin/internal/call/failover"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/runs"
)

const (
	// maxRuns is how many whole runs a Map may have open, if that is more than MapCalls calls.
	maxRuns = 32
	// fewCalls is how many calls a run must finish before it is cut short, for its others not to be taken as slow too.
	fewCalls = 8
)

// mapCall is the call for one input of a Map.
type mapCall struct {
	index   int
	request *pb.Message
	sentIn  *mapRequest // Nil unless it is in the cluster.
	resends failover.Resends
	result  Result
	err     error
	ended   bool
	paused  bool // True from when the cluster hands it back for the size of the Map's results until it is sent again.
}

// mapping is one Map under way. It has no goroutine for each call, because
// waking those would scatter a batch of results into many small batches of calls.
type mapping struct {
	client  *Client
	inputs  <-chan *mapCall // Nil once the last input has been read.
	replies chan mapReply
	ordered []*mapCall // The calls whose outcomes have yet to be yielded.
	open    int        // How many of those have not ended.
	paused  int        // How many of the open ones are paused.
	unread  int        // The size of the results of those that have ended.
	// resumable is how many paused calls may be sent again. Each result that is yielded adds two, so the pace rises until the reader is behind.
	resumable int
	arguments budget
	requests  int // How many have yet to be answered.
	runLength int // How many calls a request may have. It follows what the replicas say.
	unsent    []*mapCall
	refused   []*mapCall       // The calls that a full queue refused.
	retry     <-chan time.Time // Fires when the refused calls are to be sent again. Nil if there are none.
	lost      error            // Why calls were sent again, to report if no scheduler can be found.
}

func newMapping(c *Client, inputs <-chan *mapCall, arguments budget) *mapping {
	return &mapping{client: c, inputs: inputs, replies: make(chan mapReply, maxReplies*MapCalls), arguments: arguments, runLength: 1}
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
	case reply := <-m.replies:
		m.handleReply(reply)
	case <-m.retry:
		m.unsent, m.refused, m.retry = append(m.unsent, m.refused...), nil, nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	for len(m.replies) > 0 {
		m.handleReply(<-m.replies)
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
	hasRoom := m.open < max(MapCalls, maxRuns*m.runLength) && m.requests < MapCalls && len(m.ordered) < maxMapLead
	if hasRoom && m.refused == nil && m.paused == 0 && m.unread <= maxMapUnread {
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

func (m *mapping) handleReply(reply mapReply) {
	r, response := reply.request, reply.message.GetResponse()
	if response == nil {
		m.handleResults(r, reply.message.Values)
		return
	}
	m.requests--
	if response.Success || response.RunLength > 0 {
		m.runLength = max(1, int(response.RunLength))
	}
	if response.Success && r.scheduler != nil {
		m.client.direct.RecordSuccess(r.message, r.scheduler)
	}
	for _, call := range r.unsettled {
		call.sentIn = nil
		m.handleResponse(call, r, reply.message)
	}
}

// handleResults takes a chunk of a run. The call after those that it has results for may be running, and the rest did not start.
func (m *mapping) handleResults(r *mapRequest, chunk []*pb.Value) {
	results, err := runs.Parse(chunk)
	for values, malformed := range results.All {
		if err = malformed; err != nil || len(r.unsettled) == 0 {
			break
		}
		result, failure := caller.ResultOf(&pb.Message{Values: values}, nil)
		m.end(r.unsettled[0], result, failure)
		r.unsettled = r.unsettled[1:]
	}
	if err != nil { // The results are lost, and the calls must not run again.
		for _, call := range r.unsettled {
			m.end(call, Result{}, err)
		}
		r.unsettled = nil
	}
	if len(r.unsettled) > 1 {
		for _, call := range r.unsettled[1:] {
			call.sentIn, m.unsent = nil, append(m.unsent, call)
		}
		if r.unsettled = r.unsettled[:1]; results.Count < fewCalls {
			m.runLength = max(1, results.Count)
		}
	}
}

// handleResponse ends a call whose request has been answered, or arranges to send it again.
func (m *mapping) handleResponse(call *mapCall, r *mapRequest, response *pb.Message) {
	switch err := response.Err(); {
	case r.isRun() && pb.EndsNoCall(response):
		m.unsent = append(m.unsent, call)
	case err != nil && r.allowsResend(call, err):
		if r.scheduler == nil { // The direct path has handed the call back.
			err = direct.MayHaveRun(call.request)
		}
		m.unsent, m.lost = append(m.unsent, call), failover.MoreSevere(m.lost, err)
	case err != nil && pb.AsError(err).MapPaused:
		call.paused = true
		m.paused++
	case errors.Is(err, pb.ErrQueueFull):
		if m.refused = append(m.refused, call); m.retry == nil {
			m.retry = time.After(fullQueueDelay)
		}
	default:
		result, err := caller.ResultOf(response, err)
		m.end(call, result, err)
	}
}

func (m *mapping) end(call *mapCall, result Result, err error) {
	m.arguments.Release(m.arguments.costOf(call))
	m.unread += len(result.Data)
	m.open--
	call.result, call.err, call.ended, call.request, call.sentIn = result, err, true, nil, nil
}

// send sends the unsent calls, the oldest first, in as many requests as there is room for.
func (m *mapping) send(ctx context.Context) error {
	if len(m.unsent) == 0 || m.requests == MapCalls {
		return nil
	}
	scheduler, err := m.client.scheduler.Peer(ctx)
	if err != nil {
		return errors.Join(m.lost, err)
	}
	slices.SortFunc(m.unsent, func(a, b *mapCall) int { return cmp.Compare(a.index, b.index) })
	deadline, hasDeadline := ctx.Deadline()
	unsent := m.unsent
	m.client.network.Coalesce(func() {
		for ; len(unsent) > 0 && m.maySend(unsent[0]); m.requests++ {
			r := newMapRequest(unsent[:min(len(unsent), m.runLength)], int(m.client.maxPayload.Load()), m.replies)
			if unsent = unsent[len(r.unsettled):]; hasDeadline { // The calls may have been held back since they were read.
				r.message.GetCall().Timeout = failover.TimeoutAt(deadline)
			}
			if !m.client.direct.Offer(r, r.message) {
				r.scheduler = scheduler
				scheduler.Start(r.message, r.Send)
			}
		}
	})
	m.unsent = slices.Delete(m.unsent, 0, len(m.unsent)-len(unsent))
	return nil
}

// maySend reports whether there is room for a request that starts with a call. While the reader is behind, there is only for the one that it needs next.
func (m *mapping) maySend(call *mapCall) bool {
	return m.requests < MapCalls && (m.unread <= maxMapUnread || call == m.ordered[0])
}

// cancelAll cancels the calls of a Map that ends early, the newest first, since the oldest are the next to start.
func (m *mapping) cancelAll() {
	for _, call := range slices.Backward(m.ordered) {
		switch r := call.sentIn; {
		case r == nil || call != r.unsettled[0]:
		case r.scheduler != nil:
			r.scheduler.Cancel(r.message)
		default:
			m.client.direct.Cancel(r, r.message)
		}
	}
}
