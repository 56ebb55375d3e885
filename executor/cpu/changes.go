package cpu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"k8s.io/utils/cpuset"

	"github.com/hotpin/hotpin/executor/cpu/allocate"
	"github.com/hotpin/hotpin/executor/cpu/isolate"
	pb "github.com/hotpin/hotpin/messages"
)

// mostPasses bounds the chase of threads and processes that are born while their parents are being moved.
const mostPasses = 4

// dedicable is how many CPUs this executor may dedicate.
func (s *Manager) dedicable(neighbours cpuset.CPUSet) int {
	return max(0, min(s.MostDedicated, s.Dedicable.Difference(neighbours).Size(), s.Machine.Usable-1-neighbours.Size()))
}

func (s *Manager) workloads(owners []*Allocation) []allocate.Workload {
	workloads := make([]allocate.Workload, len(owners))
	for i, t := range owners {
		workloads[i] = allocate.Workload{ID: t.ID, Function: t.Function, Size: t.Size, Present: t.Own().List(), Forecast: t.Forecast().Cpus, Near: t.Near}
	}
	return workloads
}

// place has the allocator place some owners, who become all that there are. Nothing changes if it cannot.
func (s *Manager) place(ctx context.Context, action allocate.Action, owners []*Allocation) error {
	placement, err := s.solve(ctx, action, owners)
	if err != nil {
		return err
	}
	var dedicated []int
	for _, t := range owners {
		dedicated = append(dedicated, placement[t.ID]...)
	}
	if err := s.claims.Claim(cpuset.New(dedicated...)); err != nil {
		return err
	}
	s.owners = owners
	for _, t := range owners {
		if own := cpuset.New(placement[t.ID]...); !own.Equals(t.Own()) {
			t.own.Store(&own)
			s.node.Changed()
		}
	}
	s.divide()
	if _, err := s.enforce(false); err != nil { // They are dedicated all the same, and a reconcile tries again.
		s.node.Log.WithError(err).Warn("some processes could not be moved")
	}
	return nil
}

func (s *Manager) solve(ctx context.Context, action allocate.Action, owners []*Allocation) (allocate.Placement, error) {
	neighbours, total := s.claims.Others(s.Machine.Allowed), 0
	for _, t := range owners {
		total += t.Size
	}
	if most := s.dedicable(neighbours); action == allocate.Assign && total > most {
		return nil, fmt.Errorf("it would have dedicated %d CPUs, and may dedicate %d", total, most)
	} else if total == 0 {
		return nil, nil
	}
	problem := allocate.Problem{Action: action, CPUs: s.Machine.Only(s.Dedicable.Difference(neighbours)), Workloads: s.workloads(owners)}
	answer, err := allocate.Ask(ctx, s.Allocator, problem, int(s.queue.status().Depth))
	if err != nil {
		return nil, err
	}
	s.queue.count(func(c *pb.PlacementQueue) { c.Answers[string(answer.Source)]++ })
	if answer.Source == allocate.Primary {
		s.fault.Store(nil)
	} else if answer.Fault != nil && ctx.Err() == nil {
		s.fault.Store(fmt.Errorf("greedy is answering for the %s allocator: %w", s.AllocatorName, answer.Fault))
		s.node.Log.WithError(answer.Fault).WithField("allocator", s.AllocatorName).Warn("greedy answered for the allocator")
	}
	return answer.Placement, nil
}

func (s *Manager) refresh(context.Context) error {
	s.divide()
	_, err := s.enforce(false)
	return err
}

func (s *Manager) reconcile(context.Context) error {
	repairs, err := s.enforce(true)
	if repairs > 0 {
		s.queue.count(func(c *pb.PlacementQueue) { c.Repairs += float64(repairs) })
		s.node.Log.WithField("threads", repairs).Warn("affinity had drifted, and is repaired")
	}
	return err
}

// divide works out what the owners leave to everything else.
func (s *Manager) divide() {
	m, neighbours := s.Machine, s.claims.Others(s.Machine.Allowed)
	workloads := append(s.workloads(s.owners), allocate.Workload{Size: neighbours.Size(), Present: neighbours.List()})
	shared, left := s.Sharing.Shared(m.Only(m.Allowed), workloads), m.Usable
	for _, w := range workloads {
		left -= w.Size
	}
	// Under a quota, those who share could otherwise spend the owners' time on other CPUs.
	if ids := shared.List(); m.Usable < m.Allowed.Size() && left < m.Usable && len(ids) > left {
		shared = cpuset.New(ids[len(ids)-max(1, left):]...)
	}
	if shared.IsEmpty() { // Two executors have each taken what they saw as the last CPU but one.
		shared = m.Allowed
	}
	lenders := s.reviewLoans()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.neighbours, s.shared, s.lenders = neighbours, shared, lenders
	s.publish()
}

// enforce moves the executor and the tenants whose CPUs have changed, or else checks them all, and returns how many threads it moved.
func (s *Manager) enforce(all bool) (moved int, err error) {
	own, ownErr := holdSelf(s.shared) // Only a handler changes it, and this is one.
	moved, err = s.moveTenants(all)
	return own + moved, errors.Join(ownErr, err)
}

func (s *Manager) moveTenants(all bool) (moved int, err error) {
	s.unsettled.Store(false)
	s.mu.Lock()
	var due []*Allocation
	for t := range s.tenants {
		if all || t.unsettled || !t.cpus().Equals(t.held) {
			due = append(due, t)
		}
	}
	s.mu.Unlock()

	// The workers go first, since finding their descendants takes milliseconds.
	var families map[int][]int
	for pass := 0; len(due) > 0; pass++ {
		n, failed := s.hold(due, families)
		if moved, err = moved+n, errors.Join(err, failed); failed != nil || pass == mostPasses || (pass > 0 && n == 0) {
			break
		}
		families = s.node.Families()
	}
	return moved, err
}

func (s *Manager) hold(tenants []*Allocation, families map[int][]int) (moved int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range tenants {
		if _, here := s.tenants[t]; !here {
			continue
		}
		t.held = t.cpus()
		n, failed := t.cell.Hold(slices.Concat([]int{t.pid}, families[t.pid]), t.held)
		moved, err = moved+n, errors.Join(err, failed)
		if t.unsettled = !t.cell.Settled(); t.unsettled {
			s.unsettled.Store(true)
		}
	}
	return moved, err
}

func holdSelf(cpus cpuset.CPUSet) (moved int, err error) {
	for range mostPasses {
		n, err := isolate.SetAffinity(os.Getpid(), cpus)
		if moved += n; n == 0 || err != nil {
			return moved, err
		}
	}
	return moved, nil
}
