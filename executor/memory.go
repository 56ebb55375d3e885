package executor

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/procfs"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	// quickestGrowth spares a run of tiny calls a read of /proc each. No call allocates much in less.
	quickestGrowth = time.Millisecond
	nearLimit      = 0.9
)

// footprint follows the resident size of a replica that has a memory limit.
type footprint struct {
	descendants uint64 // What they add, as last measured.
	loaded      uint64 // Before any call.
	last        uint64 // After the latest call, or zero before the first.
	lastAt      time.Time
	over        bool // It was killed for its size, which can then no longer be read.
}

// descendantBytes is what a worker's descendants add to its size.
func descendantBytes(worker int, descendants []int, limit uint64) (added uint64) {
	for _, pid := range descendants {
		now, _ := resident(pid)
		added += now
	}
	own, _ := resident(worker)
	if added == 0 || own+added < limit/2 {
		return added
	}
	// Forks share most of their pages. Counting each once is slow, so it is left until it matters.
	var all uint64
	for _, pid := range append(descendants, worker) {
		if process, err := procfs.NewProc(pid); err == nil {
			pages, _ := process.ProcSMapsRollup()
			all += pages.Pss
		}
	}
	return max(all, own) - own
}

// resident returns zeros for a process that has gone.
func resident(pid int) (now, peak uint64) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, 0
	}
	status, _ := process.NewStatus()
	return status.VmRSS, status.VmHWM
}

func (r *replica) weigh(descendants uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.footprint.descendants = descendants
	r.measure()
}

// measure returns the replica's size, and ends it instead if that is or has been over the limit.
func (r *replica) measure() (size uint64, within bool) {
	own, peak := resident(r.worker.Pid())
	size = own + r.footprint.descendants
	if peak = max(peak, size); peak <= r.function.Options.Memory || r.tenant.Enforced() || r.exited {
		return size, true
	}
	r.footprint.over = true
	fault := r.overLimit("holding " + humanize.IBytes(peak) + ", over")
	if r.state == pb.ReplicaStarting {
		r.abandon(r.errLoad(fault))
	} else {
		r.replace(fault)
		r.worker.Kill()
	}
	return size, false
}

// overLimit completes "its worker …".
func (r *replica) overLimit(how string) string {
	return fmt.Sprintf("was killed for %s its memory limit of %s; raise it with --memory", how, humanize.IBytes(r.function.Options.Memory))
}

// weighLoaded reports false if loading took more than the limit.
func (r *replica) weighLoaded() (within bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.function.Options.GetMemory() == 0 {
		return true
	}
	r.footprint.loaded, within = r.measure()
	return within
}

// weighAfterCall reports false if the call took more than the limit. If one more like it would come near, the replica takes no more.
func (r *replica) weighAfterCall() (within bool) {
	f, limit := &r.footprint, r.function.Options.Memory
	if f.over || time.Since(f.lastAt) < quickestGrowth {
		return !f.over
	}
	size, within := r.measure()
	next := size
	if f.last > 0 && size > f.last { // A first call often loads what the later ones share.
		next += size - f.last
	}
	f.last, f.lastAt = size, time.Now()
	// One that is near it from the start would gain nothing by starting again.
	if within && r.state == pb.ReplicaReady && next > max(uint64(nearLimit*float64(limit)), (f.loaded+limit)/2) {
		r.spend(fmt.Sprintf("holds %s, near its memory limit of %s", humanize.IBytes(size), humanize.IBytes(limit)))
		r.takeBack()
	}
	return within
}
