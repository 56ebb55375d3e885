package dispatch

import (
	pb "github.com/hotpin/hotpin/messages"
)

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
	routed   bool // Once false, it is kept only until its calls end.

	outstanding int
	window      int
	asked       bool // A Want is in the executor's line.
	heard       bool // The executor has answered a Want.
	closed      bool
}

// pump hands out queued calls while there is credit for them.
func (d *Dispatcher) pump(f *function) {
	for len(f.queue) > 0 {
		r := f.leastLoaded()
		if r == nil || r.outstanding > 0 {
			d.askForCredit(f) // One of the others may be idle.
		}
		if r == nil {
			d.watchQueue(f)
			return
		}
		c := f.queue[0]
		f.queue[0], f.queue = nil, f.queue[1:]
		c.replica, c.link = r, d.links[r.executor]
		r.outstanding++
		f.running++
		d.lastID++
		d.running[d.lastID] = c
		c.link.Send(&pb.Message{
			Id:     d.lastID,
			Values: c.args,
			Body:   &pb.Message_Call{Call: &pb.Call{Replica: r.id, Attempt: c.attempt}},
		})
	}
}

// leastLoaded returns the replica with unused credit that has the fewest calls.
// A tie goes to the oldest, which leaves surplus replicas idle so that they go.
func (f *function) leastLoaded() (best *replica) {
	for _, r := range f.replicas {
		if r.outstanding < r.window && (best == nil || r.outstanding < best.outstanding) {
			best = r
		}
	}
	return best
}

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
	r.asked = r.asked && !granted
	d.pump(r.function)
	if granted && r.outstanding == 0 {
		// The executor keeps a new grant from other senders until it hears from this one.
		from.Send(want(r.id, false))
	}
}

func (d *Dispatcher) release(r *replica) {
	r.outstanding--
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
