package replica

import (
	"cmp"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
)

const (
	// minMemoryInterval spares a run of tiny calls a read of /proc each. No call allocates much in less time.
	minMemoryInterval = time.Millisecond
	// nearLimit is the fraction of its memory limit at which a worker is recycled.
	nearLimit = 0.9
)

// memoryUse follows the resident size of a replica that has a memory limit. Sizes are in bytes.
type memoryUse struct {
	limit       uint64 // Zero for none. It never changes, so it needs no lock.
	descendants uint64 // What the worker's descendants add, as last measured.
	afterLoad   uint64
	afterCall   uint64 // Zero before the first call.
	checkedAt   time.Time
	// exceeded is true once the worker has been killed for its size, which can then no longer be read.
	exceeded bool
}

// recordCall notes the size after a call, and reports whether one more call like it would come near the limit.
func (m *memoryUse) recordCall(size uint64) (near bool) {
	next := size
	if m.afterCall > 0 && size > m.afterCall { // The first call's growth is ignored, since it often loads what later calls share.
		next += size - m.afterCall
	}
	m.afterCall, m.checkedAt = size, time.Now()
	// A worker that was near the limit when it loaded would gain nothing by starting again.
	return next > max(uint64(nearLimit*float64(m.limit)), (m.afterLoad+m.limit)/2)
}

// fault returns a phrase that completes "its worker …".
func (m *memoryUse) fault(how string) string {
	return fmt.Sprintf("was killed for %s its memory limit of %s; raise it with --memory", how, humanize.IBytes(m.limit))
}

// CheckMemory kills the worker if it is over its memory limit, given how many bytes its descendants add.
// The worker must have started.
func (r *Replica) CheckMemory(descendants uint64) {
	r.mu.Lock()
	defer r.unlock()
	r.memory.descendants = descendants
	r.checkMemory()
}

// checkMemory returns the replica's size, and kills the worker if the size is or has been over the limit.
func (r *Replica) checkMemory() (size uint64, within bool) {
	own, peak := r.life.worker.Resident()
	size = own + r.memory.descendants
	if peak = max(peak, size); peak <= r.memory.limit || r.spec.Allocation.MemoryIsEnforced() || r.life.state == exited {
		return size, true
	}
	r.memory.exceeded = true
	if fault := r.memory.fault("holding " + humanize.IBytes(peak) + ", over"); r.life.state == loading {
		r.life.abortLoad(errLoad(r.function, fault))
	} else {
		r.life.kill(cmp.Or(r.life.fault, fault))
		r.node.ReportSoon()
	}
	return size, false
}

func (r *Replica) checkMemoryAfterLoad() (within bool) {
	if r.memory.limit == 0 {
		return true
	}
	r.locked(func() { r.memory.afterLoad, within = r.checkMemory() })
	return within
}

// checkMemoryAfterCall also recycles a worker that is near its limit.
func (r *Replica) checkMemoryAfterCall() (within bool) {
	m := &r.memory
	if m.exceeded || time.Since(m.checkedAt) < minMemoryInterval {
		return !m.exceeded
	}
	size, within := r.checkMemory()
	if m.recordCall(size) && r.life.state == serving {
		r.life.recycle(fmt.Sprintf("holds %s, near its memory limit of %s", humanize.IBytes(size), humanize.IBytes(m.limit)))
		r.calls.TakeBack()
	}
	return within
}
