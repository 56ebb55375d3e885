package executor

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

var (
	errNotStarted = pb.Errorf(pb.ErrNotStarted, "the call was not started")
	errCancelled  = pb.Errorf(pb.ErrCancelled, "the call was cancelled")
)

// pipeline is the calls that a replica has admitted, in order. A serial replica
// runs the first, and the rest wait in its socket: see serial.go. Any other is
// given only calls that it can begin: see batches.go.
type pipeline struct {
	serial   bool
	calls    []*call
	released int        // How many of them are the worker's to run.
	written  int        // How many of those its socket has taken.
	since    awake.Time // When a call last ended, or came to an idle replica.
	lastCall uint64     // Ids count the calls admitted.

	pacing
	batching
	isolation
}

type call struct {
	id       uint64 // The replica's own, since senders' ids may collide.
	request  *pb.Message
	sender   *transport.Peer
	deadline awake.Time
	counted  time.Duration // What earlier reports had of its run.
	untaken  int           // Chunks that its caller has yet to take.
	streamed bool
	fetched  bool // The worker has asked for its arguments.
	// disrupted is true once a request that it made has failed because of a planned stop or a pause.
	disrupted bool
	// verdict is its outcome, whatever the worker replies, once the worker has been told to stop.
	verdict *pb.Error

	// These three are not set on a serial replica.
	began awake.Time // Until it is released, when it came.
	batch *batch
	timer *awake.Timer
}

func (c *call) frame(f *pb.Function) workerproto.Frame {
	request := c.request.GetCall()
	frame := workerproto.Frame{Kind: workerproto.Call, Flags: workerproto.AcceptFlags(request.Accept, f.Program), Attempt: uint16(request.Attempt), ID: c.id, Values: c.request.Values}
	if request.Stream {
		frame.Flags |= workerproto.Stream
	}
	if !c.deadline.IsZero() {
		frame.Extra = workerproto.CallExtra(0, uint32(min(max(awake.Until(c.deadline).Milliseconds(), 1), math.MaxUint32)))
	}
	if frame.Size() > workerproto.MaxPacket || slices.ContainsFunc(frame.Values, func(v *pb.Value) bool { return v.Codec == pb.Ref }) {
		frame.Flags, frame.Values = frame.Flags|workerproto.Withheld, nil
	}
	return frame
}

// want takes a sender's Want, and reports false if the replica takes no calls.
func (r *replica) want(sender *transport.Peer, backlog bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.state != pb.ReplicaReady:
		return !backlog
	case backlog:
		r.ledger.Ask(sender)
	default:
		r.ledger.Pass(sender)
	}
	return true
}

// admit takes a call, and reports false if the sender has no credit for it or it cannot join the others. A feedAdmitted must follow.
func (r *replica) admit(sender *transport.Peer, request *pb.Message) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.ledger.Admit(sender) {
		return false
	}
	if !r.serial && !r.mayJoin(sender, request.GetCall().Alone) {
		r.ledger.Release(sender)
		return false
	}
	r.tenant.Called()
	r.lastCall++
	c := &call{id: r.lastCall, request: request, sender: sender}
	if len(r.calls) == 0 {
		r.since = awake.Now()
	}
	if timeout := request.GetCall().Timeout; timeout != nil {
		c.deadline = awake.Now().Add(timeout.AsDuration())
	}
	if !r.serial {
		c.began = awake.Now()
	}
	if r.calls = append(r.calls, c); !r.serial && len(r.calls) == 1 {
		r.reopen()
	}
	if limit := r.function.Options.GetMaxCalls(); limit > 0 && r.usage.lifetime+uint64(len(r.calls)) >= uint64(limit) {
		r.spend("has had its max_calls")
	}
	return true
}

func (r *replica) feedAdmitted() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.feed()
}

// feed writes to the worker as many of the calls that it is to run as its socket takes.
func (r *replica) feed() {
	if r.serial {
		r.released = len(r.calls)
	} else {
		r.releaseBatches()
	}
	unwritten := r.calls[r.written:r.released]
	r.written += r.worker.Send(len(unwritten), func(i int) workerproto.Frame {
		frame := unwritten[i].frame(r.function)
		if !r.serial && i+1 < len(unwritten) && unwritten[i+1].batch == unwritten[i].batch {
			frame.Flags |= workerproto.BatchGoesOn
		}
		return frame
	})
	if r.serial {
		r.setWatchdog()
	} else if r.written < r.released {
		r.feedAfter(fullSocketRetry)
	}
}

// find returns the call that the worker knows by an id, or nil. One that has just timed out is no longer here.
func (r *replica) find(id uint64) *call {
	if i, ok := r.place(id); ok {
		return r.calls[i]
	}
	return nil
}

func (r *replica) place(id uint64) (int, bool) {
	if len(r.calls) > 0 && r.calls[0].id == id {
		return 0, true
	}
	return slices.BinarySearchFunc(r.calls, id, func(c *call, id uint64) int { return cmp.Compare(c.id, id) })
}

// end answers a call. The slot is released first, so that a sender whose turn
// is over hears so before the response tempts it to send another.
func (r *replica) end(c *call, response *pb.Message) {
	i, _ := r.place(c.id)
	copy(r.calls[1:], r.calls[:i]) // It is nearly always the first, so the front closes the gap.
	r.calls[0], r.calls = nil, r.calls[1:]
	if i < r.written {
		r.written--
	}
	if i < r.released {
		r.released--
	}
	r.leaveBatch(c)
	r.ledger.Release(c.sender)
	if c.sender.Lost() {
		r.forgetIfDone(c.sender)
	}
	response.Id = c.request.Id
	c.sender.Send(response)
}

func (r *replica) fail(c *call, err *pb.Error) { r.end(c, pb.Respond(0, cmp.Or(c.verdict, err))) }

// takeBack returns the calls that the worker has not begun to their senders.
func (r *replica) takeBack() {
	kept := r.released
	var withdrawn []uint64
	if len(r.calls) > 0 && (r.serial || r.exited) { // Otherwise it may be halfway through reading a batch.
		var ended []workerproto.Frame
		withdrawn, ended = r.worker.TakeBack()
		r.take(ended)
		kept = r.written
	}
	for i, c := range slices.Clone(r.calls) {
		if i >= kept || slices.Contains(withdrawn, c.id) {
			r.fail(c, errNotStarted)
		}
	}
}

// stop tells the worker to give a call up. It keeps its slot until the worker has.
func (r *replica) stop(c *call, verdict *pb.Error) {
	if i, _ := r.place(c.id); i >= r.released {
		r.fail(c, verdict)
		r.stopIfDone()
	} else if c.verdict == nil {
		c.verdict = verdict
		r.worker.Post(workerproto.Frame{Kind: workerproto.Cancel, ID: c.id})
		r.cancelRequestsOf(c)
	}
}

// steer acts on the call that a sender knows by an id, if it is still here.
func (r *replica) steer(sender *transport.Peer, id uint64, act func(*call)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.IndexFunc(r.calls, func(c *call) bool { return c.sender == sender && c.request.Id == id }); i >= 0 {
		act(r.calls[i])
	}
}

func (r *replica) cancel(c *call) { r.stop(c, errCancelled) }

func (r *replica) allowChunk(c *call) {
	if c.untaken > 0 {
		c.untaken--
		r.worker.Post(workerproto.Frame{Kind: workerproto.More, ID: c.id})
	}
}

// senderLost frees what a sender held. A call of its that has begun runs to its end, unless it is a stream or its caller has gone.
func (r *replica) senderLost(sender *transport.Peer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.hasCallOf(sender) {
		r.takeBack()
	}
	for _, c := range r.calls {
		if c.sender == sender && (c.streamed || c.request.GetCall().Direct) {
			r.cancel(c)
		}
	}
	r.forgetIfDone(sender)
	r.stopIfDone()
}

func (r *replica) forgetIfDone(sender *transport.Peer) {
	if !r.hasCallOf(sender) {
		r.ledger.Forget(sender)
	}
}

func (r *replica) hasCallOf(sender *transport.Peer) bool {
	return slices.ContainsFunc(r.calls, func(c *call) bool { return c.sender == sender })
}

// running returns the calls that the worker is at.
func (r *replica) running() []*call {
	if r.serial {
		return r.calls[:min(1, len(r.calls))]
	}
	return r.calls[:r.released]
}

func (r *replica) callAge() (age time.Duration, inCall bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.calls) == 0 {
		return 0, r.state == pb.ReplicaStarting // Loading is work too.
	}
	return r.age(r.calls[0]), true
}

// age is how long a running call has run.
func (r *replica) age(c *call) time.Duration { return awake.Since(cmp.Or(c.began, r.since)) }
