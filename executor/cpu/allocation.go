package cpu

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/utils/cpuset"

	"github.com/hotpin/hotpin/executor/cpu/allocate"
	"github.com/hotpin/hotpin/internal/base/topology"
	pb "github.com/hotpin/hotpin/messages"
)

// These are added to hotpin's own nice value. They give a replica a third, and a seventieth, of hotpin's scheduling weight.
const sharedNice, opportunisticNice = 5, 19

// Request is what a replica asks of the CPUs.
type Request struct {
	ID, Function string
	// CPUs is how many CPUs to dedicate to the replica. With none, it runs on the shared CPUs.
	CPUs int
	// GPUNode is the NUMA node of the replica's GPU, or nil.
	GPUNode       *int
	Opportunistic bool
	// Builder is true of pip and venv, which keep hotpin's nice value. They run once, and a deploy waits for them.
	Builder  bool
	Memory   uint64
	Forecast func() *pb.Forecast
	// CallAge returns how long the replica's oldest call has run, if it has one.
	CallAge func() (age time.Duration, inCall bool)
}

// Allocation is one replica's share of the CPUs. Its user calls [Allocation.Acquire], [Allocation.AddWorker] and [Allocation.Release], in that order.
type Allocation struct {
	Request   Request
	manager   *Manager
	group     processGroup
	dedicated atomic.Pointer[cpuset.CPUSet]
	lastCall  atomic.Int64 // When the last call came, as the time since the manager started.
	lending   atomic.Bool
	worker    worker // Guarded by the manager's lock.
}

// worker is the first process of a replica.
type worker struct {
	pid       int
	cpus      cpuset.CPUSet // Where it and its descendants were last put.
	unsettled bool          // True if they must be confined again, even to the same CPUs.
}

// NewAllocation returns an allocation that holds nothing yet.
func (m *Manager) NewAllocation(request Request) *Allocation {
	a := &Allocation{Request: request, manager: m}
	a.dedicated.Store(new(cpuset.New()))
	return a
}

// Acquire returns once the requested CPUs are dedicated, and every other process has left them. [Allocation.Release] must follow, even after an error.
func (a *Allocation) Acquire(ctx context.Context) (err error) {
	m, r, nice := a.manager, &a.Request, 0
	if r.Opportunistic {
		nice = opportunisticNice
	} else if r.CPUs == 0 && !r.Builder {
		nice = sharedNice
	}
	if a.group, err = m.newGroup(r.ID, r.Memory, nice); err != nil || r.CPUs == 0 {
		return err
	}
	assigned := make(chan error, 1)
	m.queue.add(allocate.Assign, func(ctx context.Context) error {
		err := m.assign(ctx, allocate.Assign, append(slices.Clone(m.owners), a))
		assigned <- err
		return err
	})
	select {
	case err := <-assigned:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// AddWorker confines the replica's worker, which must not have loaded any of the user's code yet.
func (a *Allocation) AddWorker(pid int) error {
	m := a.manager
	m.mu.Lock()
	defer m.mu.Unlock()
	m.running[a] = struct{}{}
	a.worker = worker{pid: pid, cpus: a.wantedCPUsLocked(), unsettled: true} // A script may have started other processes already.
	m.unsettled.Store(true)
	return a.group.AddWorker(pid, a.worker.cpus)
}

// Release gives back the replica's CPUs. Its processes must have exited.
func (a *Allocation) Release() {
	m := a.manager
	m.mu.Lock()
	delete(m.running, a)
	m.mu.Unlock()
	if a.group != nil {
		a.group.Close()
	}
	if a.Request.CPUs > 0 {
		m.queue.add(allocate.Free, func(ctx context.Context) error {
			m.owners = slices.DeleteFunc(m.owners, func(other *Allocation) bool { return other == a })
			return m.assign(ctx, allocate.Free, m.owners)
		})
	}
}

func (a *Allocation) dedicatedSet() cpuset.CPUSet { return *a.dedicated.Load() }

// DedicatedCPUs lists the CPUs that are dedicated to the replica.
func (a *Allocation) DedicatedCPUs() []uint32 { return cpuIDs(a.dedicatedSet()) }

// MemoryIsEnforced reports whether the kernel enforces the replica's memory limit.
func (a *Allocation) MemoryIsEnforced() bool { return a.manager.cgroups.Unavailable == nil }

// OutOfMemory reports whether the kernel has killed the replica for reaching its memory limit.
func (a *Allocation) OutOfMemory() bool { return a.group.OutOfMemory() }

func (a *Allocation) isOutOfDateLocked() bool {
	return a.worker.unsettled || !a.wantedCPUsLocked().Equals(a.worker.cpus)
}

// wantedCPUsLocked returns the CPUs on which the replica should run.
func (a *Allocation) wantedCPUsLocked() cpuset.CPUSet {
	m, r := a.manager, &a.Request
	if r.CPUs > 0 {
		return a.dedicatedSet()
	}
	cpus := m.shared
	if r.Opportunistic {
		cpus = cpus.Union(m.lentLocked())
	}
	if r.GPUNode != nil {
		if near := topology.Select(m.settings.Machine.Only(cpus), func(cpu topology.CPU) bool { return cpu.Node == *r.GPUNode }); !near.IsEmpty() {
			return near
		}
	}
	return cpus
}
