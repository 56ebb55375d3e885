package dispatch

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/internal/base/awake"
	pb "github.com/hotpin/hotpin/messages"
)

var errHandedBack = pb.Errorf(pb.ErrNotStarted, "no replica is in reach")

// NewDirect returns the Dispatcher of a client, which has a scheduler to fall back on. A queued call
// that the scheduler would serve better ends with [pb.ErrNotStarted], and its message can then be sent there.
func NewDirect(reportSoon func()) *Dispatcher {
	// A client cannot know that a replica is on its way, so it acts as if there were no leader.
	d := New(Monitor{ReportSoon: reportSoon, HasLeader: func() bool { return false }}, nil)
	d.router.direct = true
	return d
}

// Offer submits a client's call, unless a scheduler would serve it better. It reports whether it did.
func (d *Dispatcher) Offer(caller Peer, m *pb.Message) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	f := d.functions.of(m.GetCall().Function)
	if f == nil || !f.suitsDirectCalls() || !f.hasRoomFor(m.Values) { // At a scheduler, large values are only handles.
		return false
	}
	if next := f.canary(); next != nil && !next.suitsDirectCalls() { // A scheduler would split the canary's calls a second time.
		return false
	}
	d.admit(newCall(caller, m))
	return true
}

// suitsDirectCalls reports whether the function has a reachable replica, and none that only a scheduler could use.
func (f *function) suitsDirectCalls() bool {
	return f.replicas.IsReachable() && f.replicas.IsFullyConnected()
}

// handBack prepares a queued call's message for a scheduler. The call keeps the retries and the time that it has spent.
func handBack(c *call) *pb.Error {
	c.request.Direct = true
	if !c.deadline.IsZero() {
		c.request.Timeout = durationpb.New(max(awake.Until(c.deadline).Round(time.Millisecond), time.Millisecond))
	}
	return errHandedBack
}
