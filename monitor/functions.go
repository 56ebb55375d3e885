package monitor

import (
	"maps"
	"slices"
	"strings"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
	"github.com/hotpin/hotpin/monitor/placement"
)

const (
	firstBackoff = 250 * time.Millisecond
	lastBackoff  = 30 * time.Second
	// unpromptedLoads is how often a function that will not load is tried with
	// nobody asking. After that, only a call or a waiting job brings another try.
	unpromptedLoads = 3
)

// function is a name, and the versions deployed under it that still matter.
type function struct {
	name        string
	current     *version // Takes the calls. Nil until the first deploy has ended.
	deploying   *version // Takes over once it has loaded and is stored.
	writing     bool     // Storage has been asked to change it, and has not answered.
	removed     bool
	lastVersion uint32
	route       *pb.Route // As schedulers last heard it.

	learned *policy.Experience // It outlasts a version, as the callers do.
	unsaved bool
	savedAt time.Time
	// restUntil keeps a function with no replica and no calls out of plans, so that thousands of them cost nothing.
	restUntil time.Time
}

// version is one deploy of a function, and what has been learned of it.
type version struct {
	*pb.Function
	public *pb.Function // What schedulers and clients are told.

	deployment *deployment // Until it has taken over.
	loaded     bool        // It is ready to take over.
	displaced  int         // Replicas of the version before it that were unpinned to make room.

	// rejected marks a first deploy that failed. It was never stored and is never
	// started again; it is kept so that status and callers can be told why.
	rejected bool
	// heldAt is when a client was last seen to hold it, if it is temporary.
	heldAt time.Time

	meter       policy.Meter
	decision    policy.Decision // The latest.
	profile     placement.Profile
	lastArrival time.Time
	lastPinned  time.Time
	startup     time.Duration // Of its latest replica.
	memory      uint64        // Of the replica that last reported.
	framework   string        // For GPUs, that it uses.

	lost       int
	lostReason string
	lostAt     time.Time

	failure     *pb.Error       // Why its last replica failed to start, until another is ready.
	failedOn    []*memberRecord // The nodes where it has failed to start since then, the latest last.
	earlyDeaths int             // How many of its setbacks since it last took a call were workers that loaded and then died.
	setbacks    int
	setbackAt   time.Time
	retryAt     time.Time

	limit         string // Why it last got fewer replicas than it needed.
	unmet         int    // Replicas that its present calls need and that found no room, which only more nodes would give.
	held          string // Why the last plan gave it fewer than it wanted, if it did.
	limitAt       time.Time
	hopelessSince time.Time // Zero unless it wants a first replica that cannot be had.
	stuckSince    time.Time // Zero unless its nested calls are in a deadlock.
}

func newVersion(spec *pb.Function) *version { return &version{Function: spec, public: spec.Public()} }

func (c *core) function(name string) *function {
	f := c.functions[name]
	if f == nil {
		f = &function{name: name, learned: &policy.Experience{}}
		c.functions[name], c.sorted = f, slices.Insert(c.sorted, c.placeOf(name), f)
	}
	return f
}

func (c *core) removeFunction(name string) {
	if i := c.placeOf(name); c.functions[name] != nil {
		c.functions[name].removed = true
		delete(c.functions, name)
		c.sorted, c.removed = slices.Delete(c.sorted, i, i+1), append(c.removed, name)
	}
}

func (c *core) placeOf(name string) int {
	i, _ := slices.BinarySearchFunc(c.sorted, name, func(f *function, name string) int { return strings.Compare(f.name, name) })
	return i
}

func (c *core) notFound(name string) error {
	return pb.NotFound(name, slices.Collect(maps.Keys(c.functions)))
}

// shown is the version that callers and status are told of.
func (f *function) shown() *version {
	if f.current == nil || (f.current.rejected && f.deploying != nil) {
		return f.deploying
	}
	return f.current
}

// versions returns those that may have replicas.
func (f *function) versions() []*version {
	return slices.DeleteFunc([]*version{f.current, f.deploying}, func(v *version) bool { return !v.mayRun() })
}

func (v *version) mayRun() bool { return v != nil && !v.rejected }

// storedID is the deploy that storage has, or zero for none.
func (f *function) storedID() uint64 {
	if f.current == nil || f.current.rejected {
		return 0
	}
	return f.current.DeployId
}

// functionOf remembers its answer, since a plan asks several times of each replica.
func (c *core) functionOf(r *replica) *function {
	if r.of == nil || r.of.removed {
		r.of = c.functions[r.Function]
	}
	return r.of
}

// versionOf returns what a replica runs, or nil if that has been replaced or deleted.
func (c *core) versionOf(r *replica) *version {
	if f := c.functionOf(r); f != nil {
		for _, v := range [...]*version{f.current, f.deploying} {
			if v.mayRun() && v.DeployId == r.DeployId {
				return v
			}
		}
	}
	return nil
}

// owe notes that a replica went, or never came, with no unpin.
func (v *version) owe(reason string, now time.Time) {
	v.lost++
	v.lostReason, v.lostAt = reason, now
}

// forgiveLosses forgets those that there is no room for under max_replicas, or that would have gone idle by now.
func (v *version) forgiveLosses(replicas int, now time.Time) {
	if now.Sub(v.lostAt) > max(v.Options.IdleTimeoutOrDefault(), lastBackoff) {
		v.lost = 0
	}
	if limit := int(v.Options.GetMaxReplicas()); limit > 0 {
		v.lost = min(v.lost, max(0, limit-replicas))
	}
}

// repay notes that a replica has come, which settles one that was owed.
func (v *version) repay() { v.lost = max(0, v.lost-1) }

// backOff delays the next start, by twice as much for each setback in a row.
func (v *version) backOff(now time.Time) {
	if now.Before(v.retryAt) {
		return // Replicas that started together fail together, and that is one setback.
	}
	if now.Sub(v.setbackAt) > 2*lastBackoff+v.Options.StartupTimeoutOrDefault() {
		v.setbacks = 0
	}
	v.retryAt = now.Add(min(firstBackoff<<min(v.setbacks, 16), lastBackoff))
	v.setbacks++
	v.setbackAt = now
}

// mayStart reports whether backing off allows a new replica. Callers of a
// function that is not known to be broken never wait for a back-off.
func (v *version) mayStart(now time.Time, stranded bool) bool {
	if v.failure == nil {
		return stranded || !now.Before(v.retryAt)
	}
	return !now.Before(v.retryAt) && (v.setbacks < unpromptedLoads || v.lastArrival.After(v.setbackAt))
}

// restartPeriods discards the counts so far, because the set of members that report them has changed.
func (c *core) restartPeriods() {
	for _, f := range c.functions {
		if f.current != nil {
			f.current.meter.Discard()
		}
	}
}
