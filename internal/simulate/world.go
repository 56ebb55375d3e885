package simulate

import (
	"container/heap"
	"math"
	"time"

	"github.com/hotpin/hotpin/internal/simulate/trace"
)

const never = time.Duration(math.MaxInt64)

// world is a set of functions that share a cluster, and the clock.
type world struct {
	settings     Settings
	stats        *stats
	now          time.Duration
	functions    []*function
	byDue        dueHeap
	callsLeft    int // How many calls of the trace have yet to end.
	threads      int // How many the cluster has now. The pools change it.
	threadsInUse int
	lastID       uint64
	pools        *pools        // Nil without pools.
	nextShare    time.Duration // When a full cluster is next shared out. It is never unless a function wants more than it has.
}

func newWorld(functions []trace.Function, policy string, s Settings, span time.Duration) *world {
	w := &world{settings: s, stats: newStats(span), threads: s.Threads, nextShare: never}
	for _, calls := range functions {
		f := &function{name: calls.Name, calls: calls.Calls, world: w, scaler: newScaler(policy, s), heapIndex: len(w.byDue)}
		w.functions, w.byDue, w.callsLeft = append(w.functions, f), append(w.byDue, f), w.callsLeft+len(f.calls)
	}
	if s.Cloud != nil {
		w.pools = newPools(w, *s.Cloud)
	}
	return w
}

// runCalls runs until every call has ended.
func (w *world) runCalls() {
	for w.callsLeft > 0 {
		w.step()
	}
	if w.pools != nil {
		w.pools.coolDown()
	}
}

// runUntil runs on with no calls, and then removes every replica.
func (w *world) runUntil(end time.Duration) {
	for min(w.byDue[0].due, w.nextShare) < end {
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
	if f := w.byDue[0]; w.pools != nil && w.pools.due < min(f.due, w.nextShare) {
		w.now = w.pools.due
		w.pools.tick()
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

// resize gives a function the replicas that it wants, if there are threads for them. Otherwise it has the cluster shared out.
func (w *world) resize(f *function) {
	for f.size() > f.want.Replicas {
		f.retire(f.nextToRemove())
	}
	for _, r := range f.replicas {
		if r.leaving && !r.isDraining() && f.size() < f.want.Replicas && w.nextShare == never {
			r.leaving, f.leaving = false, f.leaving-1 // The replica is wanted again before it has gone.
		}
	}
	for f.size() < f.want.Replicas && (w.settings.unlimited() || (w.threadsInUse < w.threads && w.nextShare == never)) {
		f.start()
	}
	// A function with no replica cannot wait for the next round.
	if f.size() < f.want.Replicas && (w.nextShare == never || w.threadsInUse < w.threads || (f.size() == 0 && f.queued() == 1)) {
		w.nextShare = w.now
	}
}

func (w *world) schedule(f *function) {
	f.due = f.nextEvent()
	heap.Fix(&w.byDue, f.heapIndex)
}

// dueHeap is a heap of functions, ordered by when something next happens to each.
type dueHeap []*function

func (a dueHeap) Len() int           { return len(a) }
func (a dueHeap) Less(i, j int) bool { return a[i].due < a[j].due }
func (a dueHeap) Swap(i, j int) {
	a[i], a[j] = a[j], a[i]
	a[i].heapIndex, a[j].heapIndex = i, j
}
func (*dueHeap) Push(any) { panic("the functions of a world are fixed") }
func (*dueHeap) Pop() any { panic("the functions of a world are fixed") }
