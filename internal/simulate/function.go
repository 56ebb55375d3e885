package simulate

import (
	"cmp"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/simulate/trace"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
)

// scaler is a policy at work on one function.
type scaler interface {
	// decide is called after whatever happens to the function, and again at the time that it returns.
	decide(f *function, news news) (want policy.Decision, review time.Duration)
}

// news is what has happened at one moment.
type news struct {
	arrivals  int
	completed policy.Calls
}

// function is a trace's calls, and the replicas that serve them.
type function struct {
	trace.Function
	*world
	scaler  scaler
	arrived int // Calls from begun up to here are queued.
	begun   int
	running int
	leaving int

	replicas   []*replica
	want       policy.Decision
	review     time.Duration
	lastPinned time.Duration

	due   time.Duration
	place int // In the agenda.
}

type state int

// The states, in the order in which replicas are removed.
const (
	starting state = iota
	idle
	busy
)

type replica struct {
	id      uint64
	state   state
	asked   time.Duration
	since   time.Duration // When its state began.
	until   time.Duration // When that ends.
	worked  time.Duration // In the policy's present period.
	leaving bool          // It goes when its call ends.
	machine *machine      // Nil without pools.
}

// isDraining reports whether its thread no longer counts.
func (r *replica) isDraining() bool { return r.machine != nil && r.machine.draining }

// callAge and idleTime are never zero in their own states, by which a policy tells them.
func (r *replica) callAge(now time.Duration) time.Duration  { return r.timeIn(busy, now) }
func (r *replica) idleTime(now time.Duration) time.Duration { return r.timeIn(idle, now) }

func (r *replica) timeIn(s state, now time.Duration) time.Duration {
	if r.state != s {
		return 0
	}
	return max(1, now-r.since)
}

func (f *function) ready() (n int) {
	for _, r := range f.replicas {
		if r.state != starting && !r.leaving {
			n++
		}
	}
	return n
}

func (f *function) queued() int { return f.arrived - f.begun }

// size is how many replicas count.
func (f *function) size() int { return len(f.replicas) - f.leaving }

func (f *function) nextEvent() time.Duration {
	next := f.review
	if f.arrived < len(f.Calls) {
		next = min(next, f.Calls[f.arrived].Arrival)
	}
	for _, r := range f.replicas {
		next = min(next, r.until)
	}
	return next
}

// advance does all that is due, and then asks the policy.
func (f *function) advance() {
	var n news
	for _, r := range slices.Backward(f.replicas) {
		if r.until > f.now {
			continue
		}
		if r.state == busy {
			n.completed = n.completed.Plus(policy.Calls{Count: 1, RunTime: f.now - r.since})
			r.worked, f.running, f.unended = r.worked+f.now-r.since, f.running-1, f.unended-1
		}
		if r.state, r.since, r.until = idle, f.now, never; r.leaving {
			f.remove(r)
		}
	}
	for ; f.arrived < len(f.Calls) && f.Calls[f.arrived].Arrival <= f.now; f.arrived++ {
		n.arrivals++
	}
	f.beginCalls()
	f.want, f.review = f.scaler.decide(f, n)
}

// beginCalls gives each queued call, oldest first, to the replica that fell idle last.
func (f *function) beginCalls() {
	for f.queued() > 0 {
		var chosen *replica
		for _, r := range f.replicas {
			if r.state == idle && (chosen == nil || r.since > chosen.since) {
				chosen = r
			}
		}
		if chosen == nil {
			return
		}
		c := f.Calls[f.begun]
		f.countCall(c, f.now-c.Arrival)
		f.begun, f.running = f.begun+1, f.running+1
		chosen.state, chosen.since, chosen.until = busy, f.now, f.now+c.Duration
	}
}

func (f *function) start() {
	f.lastID, f.held, f.lastPinned = f.lastID+1, f.held+1, f.now
	f.replicas = append(f.replicas, &replica{id: f.lastID, asked: f.now, since: f.now, until: f.now + f.Startup, machine: f.fleet.place()})
}

// mostExpendable returns the replica that started last, or the longest idle, or the one whose call ends first.
func (f *function) mostExpendable() *replica {
	rank := func(r *replica) time.Duration {
		return [...]time.Duration{starting: -r.since, idle: r.since, busy: r.until}[r.state]
	}
	var best *replica
	for _, r := range f.replicas {
		if !r.leaving && (best == nil || cmp.Or(cmp.Compare(r.state, best.state), cmp.Compare(rank(r), rank(best))) < 0) {
			best = r
		}
	}
	return best
}

func (f *function) retire(r *replica) {
	if r.state == busy {
		r.leaving, f.leaving = true, f.leaving+1
	} else {
		f.remove(r)
	}
}

func (f *function) remove(r *replica) {
	if r.leaving {
		f.leaving--
	}
	i := slices.Index(f.replicas, r)
	if f.replicas = slices.Delete(f.replicas, i, i+1); !r.isDraining() {
		f.held--
	}
	if r.machine != nil {
		r.machine.replicas--
	}
	f.countReplica(r.asked, f.now)
	if f.nextShare != never {
		f.nextShare = f.now
	}
}
