package dispatch

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/internal/base/awake"
	pb "github.com/hotpin/hotpin/messages"
)

var errHandedBack = pb.Errorf(pb.ErrNotStarted, "no replica is in reach")

// NewDirect returns the Dispatcher of a client, which has a scheduler to fall back on. A queued call
// that would fare better there ends with [pb.ErrNotStarted], and its message is then fit to send there.
func NewDirect(reportSoon func()) *Dispatcher {
	d := New(leaderless(reportSoon), nil)
	d.direct = true
	return d
}

// leaderless is the monitor as a client sees it, which cannot know that a replica is on its way.
type leaderless func()

func (reportSoon leaderless) ReportSoon() { reportSoon() }
func (leaderless) Led() bool              { return false }

// Offer is Submit if the call would fare as well here as at a scheduler, and otherwise reports false.
func (d *Dispatcher) Offer(caller Peer, m *pb.Message) bool {
	d.mu.Lock()
	defer d.unlock()
	f := d.functions[m.GetCall().Function]
	if f == nil || !d.servesAsWell(f) {
		return false
	}
	d.submit(newCall(caller, m))
	return true
}

// servesAsWell reports whether a function has a replica in reach, and none that only a scheduler could use.
func (d *Dispatcher) servesAsWell(f *function) bool {
	unlinked := func(r *replica) bool { return d.links[r.executor] == nil }
	return slices.ContainsFunc(f.replicas, d.inReach) && !slices.ContainsFunc(f.replicas, unlinked)
}

// handBack ends a function's queued calls. They keep the retries and the time that they have spent.
func (d *Dispatcher) handBack(f *function) {
	for c := range f.queue.all() {
		c.Direct = true
		if !c.deadline.IsZero() {
			c.Timeout = durationpb.New(max(awake.Until(c.deadline).Round(time.Millisecond), time.Millisecond))
		}
	}
	d.failQueued(f, errHandedBack, everyCall)
}

// Report returns what a client's scheduler has yet to hear.
func (d *Dispatcher) Report() *pb.DirectReport {
	d.mu.Lock()
	defer d.unlock()
	report := &pb.DirectReport{Demand: d.demand(), Tallies: d.tallies(), Trace: traceOf(d.recent.calls)}
	d.recent = recentCalls{calls: d.recent.calls[:0]}
	return report
}
