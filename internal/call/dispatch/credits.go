package dispatch

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/internal/base/awake"
	pb "github.com/hotpin/hotpin/messages"
)

// crowdedWait is how long a replica that had other calls is not offered one that must run alone, unless it seems to have emptied.
const crowdedWait = 100 * time.Millisecond

// replica is this sender's view of one replica. Its credit goes round:
//
//	none ──backlog: Want──▶ asked ──Credit of 1 or more──▶ granted ──Credit of 0──▶ none
//
// A new grant is answered at once, by a call or by a Want that passes.
type replica struct {
	id       uint64
	executor uint64 // Its incarnation.
	node     *pb.Member
	function *function
	routed   bool      // Once false, it is kept only until its calls end.
	known    time.Time // When it was first routed.
	startup  time.Duration

	outstanding int
	jobs        int // How many of the outstanding calls are jobs.
	window      int
	asked       bool // A Want is in the executor's line.
	heard       bool // The executor has answered a Want.
	closed      bool
	// crowdedUntil keeps calls that must run alone away from a replica that has just handed one back.
	crowdedUntil time.Time
}

// pump hands out queued calls while there is credit for them.
func (d *Dispatcher) pump(f *function) {
	var passed [lanes]int
	for f.queue.len() > 0 && d.stage != cut {
		free := f.leastLoaded(anyReplica)
		if free == nil || free.outstanding > 0 {
			d.askForCredit(f) // One of the others may be idle.
		}
		if free == nil || !d.handOutNext(f, free, &passed) {
			d.watchQueue(f)
			return
		}
	}
}

// handOutNext hands out the call whose turn it is, given a replica that is free. It reports false if every
// call would rather wait for another replica. Passed counts the calls of each lane that are known to.
func (d *Dispatcher) handOutNext(f *function, free *replica, passed *[lanes]int) bool {
	for _, l := range f.queue.inTurn() {
		for calls := f.queue.calls[l]; passed[l] < min(len(calls), mostWaitingForAffinity); passed[l]++ {
			c := calls[passed[l]]
			if r := d.choose(c, free); r != nil {
				f.queue.charge(l)
				f.queue.remove(c)
				d.handOut(c, r)
				return true
			}
			d.askForCredit(f)
		}
	}
	return false
}

func (d *Dispatcher) handOut(c *call, r *replica) {
	d.lastID++
	c.replica, c.link, c.attemptID = r, d.links[r.executor], d.lastID
	r.outstanding++
	c.function.running++
	d.running[c.attemptID] = c
	d.noteWhere(c)
	if c.isJob() {
		r.jobs++
	}
	if c.job != nil {
		d.startClock(c)
	}
	m, request := pb.NewCall(c.attemptID, c.args)
	request.Replica, request.Attempt, request.Accept, request.Stream, request.Keep = r.id, c.Attempt, c.Accept, c.Stream, c.Keep
	c.spans.handedTo(r, c.Attempt)
	request.Direct, request.Interim, request.Depth, request.Traceparent = d.direct, c.Interim, c.Depth, c.spans.traceparent()
	request.Alone = c.Alone
	if !c.deadline.IsZero() {
		request.Timeout = durationpb.New(awake.Until(c.deadline))
	}
	c.link.Send(m)
}

// leastLoaded returns the eligible replica with unused credit that has the fewest
// calls. A tie goes to the oldest, which leaves surplus replicas idle so that they go.
func (f *function) leastLoaded(eligible func(*replica) bool) (best *replica) {
	for _, r := range f.replicas {
		if r.outstanding < r.window && (best == nil || r.outstanding < best.outstanding) && eligible(r) {
			best = r
		}
	}
	return best
}

func anyReplica(*replica) bool { return true }

func (r *replica) mayBeEmpty() bool { return !time.Now().Before(r.crowdedUntil) }

func (d *Dispatcher) askForCredit(f *function) {
	for _, r := range f.replicas {
		if r.window > 0 || r.asked || r.closed {
			continue
		}
		if link := d.links[r.executor]; link != nil {
			r.asked = true
			link.Send(want(r.id, true))
		}
	}
}

func (d *Dispatcher) credit(from Peer, credit *pb.Credit) {
	r := d.replicas[credit.Replica]
	if r == nil || d.links[r.executor] != from {
		if credit.Window > 0 {
			from.Send(want(credit.Replica, false))
		}
		return
	}
	granted := r.window == 0 && credit.Window > 0
	r.window, r.closed, r.heard = int(credit.Window), credit.Closed, true
	if granted {
		r.asked, r.crowdedUntil = false, time.Time{}
	}
	d.pump(r.function)
	if granted && r.outstanding == 0 {
		// The executor keeps a new grant from other senders until it hears from this one.
		from.Send(want(r.id, false))
	}
}

// release frees the credit of a call that its replica has answered.
func (d *Dispatcher) release(c *call, started bool) {
	r := c.replica
	r.outstanding--
	if c.isJob() {
		r.jobs--
	}
	if c.Alone && !started {
		r.crowdedUntil = time.Now().Add(crowdedWait)
	} else if started && r.outstanding == 0 {
		r.crowdedUntil = time.Time{}
	}
	d.forgetIfDone(r)
}

func (d *Dispatcher) forgetIfDone(r *replica) {
	if !r.routed && r.outstanding == 0 {
		delete(d.replicas, r.id)
	}
}

func want(replica uint64, backlog bool) *pb.Message {
	return &pb.Message{Body: &pb.Message_Want{Want: &pb.Want{Replica: replica, Backlog: backlog}}}
}
