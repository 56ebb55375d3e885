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
	decide(f *function, c changes) (want policy.Decision, review time.Duration)
}

// changes is what has happened to a function at one moment.
type changes struct {
	arrivals  int
	completed policy.Calls
}

// function is a trace's calls, and the replicas that serve them.
type function struct {
	name           string
	calls          []trace.Call
	world          *world
	scaler         scaler
	arrived, begun int // How many calls have arrived, and how many have begun. Those between are queued.
	running        int
	leaving        int // How many replicas will go when their calls end.

	replicas   []*replica
	want       policy.Decision
	review     time.Duration // When the scaler wants to be asked again.
	lastPinned time.Duration

	due       time.Duration // When something next happens to the function.
	heapIndex int
}

type state int

// The states, in the order in which replicas are removed.
const (
	starting state = iota
	idle
	busy
)

type replica struct {
	id       uint64
	state    state
	pinnedAt time.Duration
	since    time.Duration // When its state began.
	until    time.Duration // When its state ends.
	worked   time.Duration // Its time in calls during the scaler's present period.
	leaving  bool          // True if it will go when its call ends.
	machine  *machine      // Nil without pools.
}

// isDraining reports whether the replica's machine is draining, so that its thread no longer counts.
func (r *replica) isDraining() bool {
	return r.machine != nil && r.machine.executor == executorDraining
}

// callAge is above zero exactly while a replica is busy, and idleTime while it is idle. A policy tells the states apart by that.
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

// size returns how many replicas count as capacity.
func (f *function) size() int { return len(f.replicas) - f.leaving }

func (f *function) nextEvent() time.Duration {
	next := f.review
	if f.arrived < len(f.calls) {
		next = min(next, f.calls[f.arrived].Arrival)
	}
	for _, r := range f.replicas {
		next = min(next, r.until)
	}
	return next
}

// advance does all that is due, and then asks the policy.
func (f *function) advance() {
	var c changes
	for _, r := range slices.Backward(f.replicas) {
		if r.until > f.world.now {
			continue
		}
		if r.state == busy {
			c.completed = c.completed.Plus(policy.Calls{Count: 1, RunTime: f.world.now - r.since})
			r.worked, f.running, f.world.callsLeft = r.worked+f.world.now-r.since, f.running-1, f.world.callsLeft-1
		}
		if r.state, r.since, r.until = idle, f.world.now, never; r.leaving {
			f.remove(r)
		}
	}
	for ; f.arrived < len(f.calls) && f.calls[f.arrived].Arrival <= f.world.now; f.arrived++ {
		c.arrivals++
	}
	f.beginCalls()
	f.want, f.review = f.scaler.decide(f, c)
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
		c := f.calls[f.begun]
		f.world.stats.countCall(c, f.world.now-c.Arrival)
		f.begun, f.running = f.begun+1, f.running+1
		chosen.state, chosen.since, chosen.until = busy, f.world.now, f.world.now+c.Duration
	}
}

func (f *function) start() {
	w := f.world
	w.lastID, w.threadsInUse, f.lastPinned = w.lastID+1, w.threadsInUse+1, w.now
	f.replicas = append(f.replicas, &replica{id: w.lastID, pinnedAt: w.now, since: w.now, until: w.now + w.settings.Startup, machine: w.pools.place()})
}

// nextToRemove returns the replica that started last, or the longest idle, or the one whose call ends first.
func (f *function) nextToRemove() *replica {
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

// retire removes a replica, or has it go when its call ends.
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
		f.world.threadsInUse--
	}
	if r.machine != nil {
		r.machine.replicas--
	}
	f.world.stats.countReplica(r.pinnedAt, f.world.now)
	if f.world.nextShare != never {
		f.world.nextShare = f.world.now
	}
}
