package pipeline

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	pb "github.com/hotpin/hotpin/messages"
)

// call is an admitted call that has not been answered.
type call struct {
	id       uint64 // The id that the worker knows. Senders' own ids may collide.
	request  *pb.Message
	sender   Sender
	method   pb.MethodNumber
	deadline awake.Time
	counted  time.Duration // How much of its run time the meter has counted.
	unacked  int           // How many chunks of its stream the caller has yet to take.
	series   series        // Nil unless it is a run or a lease.
	// fetched is true once the worker has asked for the call's arguments.
	fetched bool
	// ownFetches is not used for a call in a batch.
	ownFetches fetches
	// disrupted is true once a request that the call made has failed because of a planned stop or a freeze.
	disrupted bool
	// forcedError is set when the worker is told to stop the call. It is the call's outcome, whatever the worker replies.
	forcedError *pb.Error

	// Only the batched strategy sets these.
	began awake.Time // When it was scheduled or, until then, admitted.
	batch *batch
	timer *awake.Timer
}

// fetches follows the fetching of a call's arguments, or a batch's. That takes as long as the network
// does, so a function's timeout starts only when it has ended.
type fetches struct {
	pending int
	ended   awake.Time
}

func (c *call) fetches() *fetches {
	if c.batch != nil {
		return &c.batch.fetches
	}
	return &c.ownFetches
}

func (f *fetches) end() { f.pending, f.ended = f.pending-1, awake.Now() }

// start returns when the function could start, given when its worker began the call. While a fetch is pending, that is now.
func (f *fetches) start(began awake.Time) awake.Time {
	switch {
	case f.pending > 0:
		return awake.Now()
	case !f.ended.IsZero() && began.Before(f.ended):
		return f.ended
	}
	return began
}

// frame returns the call's packet. Arguments that are large or hold a reference are left out, for the worker to fetch.
func (c *call) frame(f *pb.Function) workerproto.Frame {
	request := c.request.GetCall()
	frame := workerproto.Frame{Kind: workerproto.Call, Flags: workerproto.AcceptFlags(request.Accept, f.Program), Attempt: uint16(request.Attempt), Method: c.method, ID: c.id, Values: c.request.Values}
	if request.Run > 0 {
		frame.Kind = workerproto.Run
	} else if request.Lease != "" {
		frame.Kind = workerproto.Lease
	}
	if request.Stream {
		frame.Flags |= workerproto.Stream
	}
	if !c.deadline.IsZero() {
		frame.Extra = workerproto.CallExtra(0, uint32(min(max(awake.Until(c.deadline).Milliseconds(), 1), math.MaxUint32)))
	}
	if frame.Size() > workerproto.MaxPacket || slices.ContainsFunc(frame.Values, func(v *pb.Value) bool { return v.Codec == pb.Ref || v.Handle != nil }) {
		frame.Flags, frame.Values = frame.Flags|workerproto.ArgumentsOmitted, nil
	}
	return frame
}

// queue is the admitted calls, oldest first. A call is admitted, then scheduled by the strategy,
// then written to the worker's socket, so written <= scheduled <= len(calls).
type queue struct {
	calls     []*call
	scheduled int
	written   int
	lastID    uint64
	// since is when a call last ended, or arrived at an empty queue. It is zero until the worker has loaded.
	since awake.Time
	// open is true while more calls may be admitted.
	open bool
}

func (q *queue) add(c *call) {
	if len(q.calls) == 0 {
		q.since = awake.Now()
	}
	q.lastID++
	c.id, q.calls = q.lastID, append(q.calls, c)
}

func (q *queue) remove(c *call) {
	i, _ := q.index(c.id)
	copy(q.calls[1:], q.calls[:i]) // The call is nearly always the first, so the gap is closed from the front.
	q.calls[0], q.calls = nil, q.calls[1:]
	if i < q.written {
		q.written--
	}
	if i < q.scheduled {
		q.scheduled--
	}
}

func (q *queue) index(id uint64) (i int, found bool) {
	if len(q.calls) > 0 && q.calls[0].id == id {
		return 0, true
	}
	return slices.BinarySearchFunc(q.calls, id, func(c *call, id uint64) int { return cmp.Compare(c.id, id) })
}

// find returns the call that the worker knows by an id, or nil if that call has been answered.
func (q *queue) find(id uint64) *call {
	if i, ok := q.index(id); ok {
		return q.calls[i]
	}
	return nil
}

// findRequest returns the call that a sender knows by an id, or nil if that call has been answered.
func (q *queue) findRequest(sender Sender, id uint64) *call {
	if i := slices.IndexFunc(q.calls, func(c *call) bool { return c.sender == sender && c.request.Id == id }); i >= 0 {
		return q.calls[i]
	}
	return nil
}

func (q *queue) hasCallOf(sender Sender) bool {
	return slices.ContainsFunc(q.calls, func(c *call) bool { return c.sender == sender })
}

func (q *queue) unwritten() []*call { return q.calls[q.written:q.scheduled] }

// isExclusive reports whether the queue holds a call that must run alone.
func (q *queue) isExclusive() bool { return len(q.calls) > 0 && q.calls[0].request.GetCall().Exclusive }

// age is how long a running call has run.
func (q *queue) age(c *call) time.Duration { return awake.Since(cmp.Or(c.began, q.since)) }
