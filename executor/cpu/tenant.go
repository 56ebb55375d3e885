package cpu

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/utils/cpuset"

	"github.com/hotpin/hotpin/executor/cpu/allocate"
	"github.com/hotpin/hotpin/executor/cpu/isolate"
	"github.com/hotpin/hotpin/internal/host/topology"
	pb "github.com/hotpin/hotpin/messages"
)

// How much nicer than hotpin a replica is. The first gives it a third of hotpin's weight, and the second a seventieth.
const sharedNice, opportunisticNice = 5, 19

// Request are what a replica asks of the CPUs.
type Request struct {
	ID, Function string
	// Size is how many CPUs it has to itself.
	Size int
	// Near is the NUMA node of its GPU, if that is known.
	Near          *int
	Opportunistic bool
	// Builder is true of pip and venv, which are not made nicer than hotpin. They run once, and a deploy waits for them.
	Builder  bool
	Memory   uint64
	Forecast func() *pb.Forecast
	// CallAge says how long its oldest call has run, if it has one.
	CallAge func() (age time.Duration, inCall bool)
}

// NewAllocation is a replica's place on the CPUs.
type Allocation struct {
	Request
	steward  *Manager
	cell     *isolate.Cgroup
	own      atomic.Pointer[cpuset.CPUSet]
	calledAt atomic.Int64 // In the time since started.
	lending  atomic.Bool

	// The steward's lock guards these.
	pid       int
	held      cpuset.CPUSet
	unsettled bool
}

// NewAllocation returns one that holds nothing yet.
func (s *Manager) NewAllocation(terms Request) *Allocation {
	t := &Allocation{Request: terms, steward: s}
	t.own.Store(new(cpuset.New()))
	return t
}

// Arrive returns once it has any CPUs of its own, and all else has left them. Whatever it returns, Leave must follow.
func (t *Allocation) Arrive(ctx context.Context) (err error) {
	s, nice := t.steward, 0
	if t.Opportunistic {
		nice = opportunisticNice
	} else if t.Size == 0 && !t.Builder {
		nice = sharedNice
	}
	if t.cell, err = s.block.NewCgroup(t.ID, t.Memory, nice); err != nil || t.Size == 0 {
		return err
	}
	placed := make(chan error, 1)
	s.queue.add(allocate.Assign, func(ctx context.Context) error {
		err := s.place(ctx, allocate.Assign, append(slices.Clone(s.owners), t))
		placed <- err
		return err
	})
	select {
	case err := <-placed:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Admit confines its worker, which must not have loaded any code.
func (t *Allocation) Admit(pid int) error {
	s := t.steward
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tenants[t] = struct{}{}
	t.pid, t.held, t.unsettled = pid, t.cpus(), true // A script may have started others already.
	s.unsettled.Store(true)
	return t.cell.Admit(pid, t.held)
}

// Leave gives back its CPUs, once its processes are gone.
func (t *Allocation) Leave() {
	s := t.steward
	s.mu.Lock()
	delete(s.tenants, t)
	s.mu.Unlock()
	if t.cell != nil {
		t.cell.Close()
	}
	if t.Size > 0 {
		s.queue.add(allocate.Free, func(ctx context.Context) error {
			s.owners = slices.DeleteFunc(s.owners, func(other *Allocation) bool { return other == t })
			return s.place(ctx, allocate.Free, s.owners)
		})
	}
}

// Own returns the CPUs that are dedicated to it.
func (t *Allocation) Own() cpuset.CPUSet { return *t.own.Load() }

// Dedicated is [Allocation.Own] for a report.
func (t *Allocation) Dedicated() []uint32 { return numbers(t.Own()) }

// Enforced reports whether the kernel holds it to its memory.
func (t *Allocation) Enforced() bool { return t.steward.block.Refusal == nil }

// OutOfMemory reports whether the kernel has had to.
func (t *Allocation) OutOfMemory() bool { return t.cell.OutOfMemory() }

// cpus returns where it should run.
func (t *Allocation) cpus() cpuset.CPUSet {
	s := t.steward
	if t.Size > 0 {
		return t.Own()
	}
	cpus := s.shared
	if t.Opportunistic {
		cpus = cpus.Union(s.lent())
	}
	if t.Near != nil {
		if near := topology.Select(s.Machine.Only(cpus), func(cpu topology.CPU) bool { return cpu.Node == *t.Near }); !near.IsEmpty() {
			return near
		}
	}
	return cpus
}
