package simulate

import (
	"container/heap"
	"math"
	"time"

	"github.com/hotpin/hotpin/internal/simulate/trace"
)

const never = time.Duration(math.MaxInt64)

// world is functions that share a cluster, and the clock.
type world struct {
	Settings
	*tally
	now       time.Duration
	functions []*function
	agenda    agenda
	unended   int // Calls.
	held      int // Threads.
	lastID    uint64
	fleet     *fleet        // If there is one, it sets Threads.
	nextShare time.Duration // When a full cluster is next shared out, if any function wants more than it has.
}

func newWorld(functions []trace.Function, policy string, s Settings, span time.Duration) *world {
	w := &world{Settings: s, tally: newTally(span), nextShare: never}
	for _, calls := range functions {
		f := &function{Function: calls, world: w, scaler: newScaler(policy, s), place: len(w.agenda)}
		w.functions, w.agenda, w.unended = append(w.functions, f), append(w.agenda, f), w.unended+len(f.Calls)
	}
	if s.Cloud != nil {
		w.fleet = newFleet(w, *s.Cloud)
	}
	return w
}

func (w *world) runCalls() {
	for w.unended > 0 {
		w.step()
	}
	if w.fleet != nil {
		w.fleet.coolDown()
	}
}

func (w *world) runUntil(end time.Duration) {
	for min(w.agenda[0].due, w.nextShare) < end {
		w.step()
	}
	w.now = end
	for _, f := range w.functions {
		for len(f.replicas) > 0 {
			f.remove(f.replicas[0])
		}
	}
}

func (w *world) step() {
	if f := w.agenda[0]; w.fleet != nil && w.fleet.due < min(f.due, w.nextShare) {
		w.now = w.fleet.due
		w.fleet.tick()
	} else if f.due <= w.nextShare {
		w.now = f.due
		f.advance()
		w.resize(f)
		w.schedule(f)
	} else {
		w.now = w.nextShare
		w.share()
	}
}

// resize gives a function what it wants, unless that takes sharing.
func (w *world) resize(f *function) {
	for f.size() > f.want.Replicas {
		f.retire(f.mostExpendable())
	}
	for _, r := range f.replicas {
		if r.leaving && !r.isDraining() && f.size() < f.want.Replicas && w.nextShare == never {
			r.leaving, f.leaving = false, f.leaving-1 // It stays after all.
		}
	}
	for f.size() < f.want.Replicas && (w.unlimited() || (w.held < w.Threads && w.nextShare == never)) {
		f.start()
	}
	// A function with no replica cannot wait for the next round.
	if f.size() < f.want.Replicas && (w.nextShare == never || w.held < w.Threads || (f.size() == 0 && f.queued() == 1)) {
		w.nextShare = w.now
	}
}

func (w *world) schedule(f *function) {
	f.due = f.nextEvent()
	heap.Fix(&w.agenda, f.place)
}

// agenda is a heap of functions by when something next happens to each.
type agenda []*function

func (a agenda) Len() int           { return len(a) }
func (a agenda) Less(i, j int) bool { return a[i].due < a[j].due }
func (a agenda) Swap(i, j int) {
	a[i], a[j] = a[j], a[i]
	a[i].place, a[j].place = i, j
}
func (*agenda) Push(any) { panic("the functions of a world are fixed") }
func (*agenda) Pop() any { panic("the functions of a world are fixed") }
