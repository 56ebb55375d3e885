package cpu

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/utils/cpuset"

	"github.com/hotpin/hotpin/executor/cpu/allocate"
	"github.com/hotpin/hotpin/executor/cpu/isolate"
	pb "github.com/hotpin/hotpin/messages"
)

// dedicable returns how many CPUs this executor may dedicate, given those that other executors have.
func (m *Manager) dedicable(foreign cpuset.CPUSet) int {
	s := &m.settings
	return max(0, min(s.MaxDedicated, s.Dedicable.Difference(foreign).Size(), s.Machine.Limits.Usable-1-foreign.Size()))
}

func workloadsOf(owners []*Allocation) []allocate.Workload {
	workloads := make([]allocate.Workload, len(owners))
	for i, a := range owners {
		r := &a.Request
		workloads[i] = allocate.Workload{ID: r.ID, Function: r.Function, Size: r.CPUs, Present: a.dedicatedSet().List(), Forecast: r.Forecast().Cpus, Near: r.GPUNode}
	}
	return workloads
}

// assign gives CPUs to a new list of owners, and moves the processes to match. If it fails, nothing has changed.
func (m *Manager) assign(ctx context.Context, action allocate.Action, owners []*Allocation) error {
	placement, err := m.askAllocator(ctx, action, owners)
	if err != nil {
		return err
	}
	var dedicated []int
	for _, a := range owners {
		dedicated = append(dedicated, placement[a.Request.ID]...)
	}
	if err := m.locks.Hold(cpuset.New(dedicated...)); err != nil {
		return err
	}
	m.owners = owners
	for _, a := range owners {
		if cpus := cpuset.New(placement[a.Request.ID]...); !cpus.Equals(a.dedicatedSet()) {
			a.dedicated.Store(&cpus)
			m.executor.Changed()
		}
	}
	if err := m.refresh(ctx); err != nil { // The CPUs are dedicated all the same, and the next reconcile tries again.
		m.executor.Log.WithError(err).Warn("some processes could not be moved")
	}
	return nil
}

func (m *Manager) askAllocator(ctx context.Context, action allocate.Action, owners []*Allocation) (allocate.Placement, error) {
	s, foreign, total := &m.settings, m.foreignCPUs(), 0
	for _, a := range owners {
		total += a.Request.CPUs
	}
	if limit := m.dedicable(foreign); action == allocate.Assign && total > limit {
		return nil, fmt.Errorf("it would have dedicated %d CPUs, and may dedicate %d", total, limit)
	} else if total == 0 {
		return nil, nil
	}
	problem := allocate.Problem{Action: action, CPUs: s.Machine.Only(s.Dedicable.Difference(foreign)), Workloads: workloadsOf(owners)}
	answer, err := allocate.PlaceWithFallback(ctx, s.Allocator, problem, int(m.queue.status().Depth))
	if err != nil {
		return nil, err
	}
	m.queue.count(func(c *pb.PlacementQueue) { c.Answers[string(answer.Source)]++ })
	if answer.Source == allocate.Primary {
		m.fault.Store(nil)
	} else if answer.Err != nil && ctx.Err() == nil {
		m.fault.Store(fmt.Errorf("greedy is answering for the %s allocator: %w", s.AllocatorName, answer.Err))
		m.executor.Log.WithError(answer.Err).WithField("allocator", s.AllocatorName).Warn("greedy answered for the allocator")
	}
	return answer.Placement, nil
}

// rebalance lets the allocator move the present owners.
func (m *Manager) rebalance(ctx context.Context) error {
	return m.assign(ctx, allocate.Rebalance, m.owners)
}

// refresh recomputes the shared and lent CPUs, and moves the processes whose CPUs have changed.
func (m *Manager) refresh(context.Context) error {
	m.updateShared()
	_, err := m.enforce((*Allocation).isOutOfDateLocked)
	return err
}

// reconcile checks the affinity of every process, and repairs any that has drifted.
func (m *Manager) reconcile(context.Context) error {
	repairs, err := m.enforce(func(*Allocation) bool { return true })
	if repairs > 0 {
		m.queue.count(func(c *pb.PlacementQueue) { c.Repairs += float64(repairs) })
		m.executor.Log.WithField("threads", repairs).Warn("affinity had drifted, and is repaired")
	}
	return err
}

// updateShared works out which CPUs the owners, here and on other executors, leave or lend to everything else.
func (m *Manager) updateShared() {
	machine, foreign := m.settings.Machine, m.foreignCPUs()
	workloads := append(workloadsOf(m.owners), allocate.Workload{Size: foreign.Size(), Present: foreign.List()})
	shared, left := m.settings.Sharing.Shared(machine.Only(machine.Limits.Allowed), workloads), machine.Limits.Usable
	for _, w := range workloads {
		left -= w.Size
	}
	// Under a CPU quota, the other replicas could otherwise spend the owners' part of it on other CPUs.
	if ids := shared.List(); machine.Limits.Usable < machine.Limits.Allowed.Size() && left < machine.Limits.Usable && len(ids) > left {
		shared = cpuset.New(ids[len(ids)-max(1, left):]...)
	}
	if shared.IsEmpty() { // Two executors have each taken what they saw as the last CPU but one.
		shared = machine.Limits.Allowed
	}
	lenders := m.reviewLoans()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.foreign, m.shared, m.lenders = foreign, shared, lenders
	m.publishLocked()
}

// enforce puts the executor itself and the selected replicas on their CPUs, and returns how many OS threads it moved.
func (m *Manager) enforce(selected func(*Allocation) bool) (moved int, err error) {
	own, ownErr := m.confineSelf(m.shared) // Only the queue's goroutine writes m.shared, so it may read it without the lock.
	moved, err = m.confineReplicas(selected)
	return own + moved, errors.Join(ownErr, err)
}

// confineReplicas is enforce for the replicas alone. Unlike enforce, it may run on any goroutine.
func (m *Manager) confineReplicas(selected func(*Allocation) bool) (moved int, err error) {
	m.unsettled.Store(false)
	m.mu.Lock()
	var due []*Allocation
	for a := range m.running {
		if selected(a) {
			due = append(due, a)
		}
	}
	m.mu.Unlock()

	// The first pass moves only the workers, since finding their descendants takes milliseconds.
	var descendants map[int][]int
	for pass := 0; len(due) > 0; pass++ {
		n, failed := m.confine(due, descendants)
		if moved, err = moved+n, errors.Join(err, failed); failed != nil || pass == isolate.MaxPasses || (pass > 0 && n == 0) {
			break
		}
		descendants = m.executor.Descendants()
	}
	return moved, err
}

func (m *Manager) confine(allocations []*Allocation, descendants map[int][]int) (moved int, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, a := range allocations {
		if _, running := m.running[a]; !running {
			continue
		}
		a.worker.cpus = a.wantedCPUsLocked()
		n, failed := a.group.Confine(slices.Concat([]int{a.worker.pid}, descendants[a.worker.pid]), a.worker.cpus)
		moved, err = moved+n, errors.Join(err, failed)
		if a.worker.unsettled = !a.group.Settled(); a.worker.unsettled {
			m.unsettled.Store(true)
		}
	}
	return moved, err
}
