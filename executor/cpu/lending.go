package cpu

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/utils/cpuset"

	"github.com/hotpin/hotpin/executor/cpu/lend"
	pb "github.com/hotpin/hotpin/messages"
)

// window is a time for which some owners have offered their CPUs.
type window struct {
	start, end time.Time
	lenders    []*Allocation
}

// started is the origin of a monotonic clock that fits in an integer.
var started = time.Now()

// Called takes back whatever it has lent. That does not go through the queue, where it might wait for an allocator.
func (t *Allocation) Called() {
	if s := t.steward; s.LendWindow > 0 && t.Size > 0 {
		if t.calledAt.Store(int64(time.Since(started))); t.lending.Swap(false) {
			go s.moveTenants(false) //nolint:errcheck // A reconcile meets the same fault, and reports it.
		}
	}
}

// lent is for whoever holds the lock.
func (s *Manager) lent() (cpus cpuset.CPUSet) {
	for _, t := range s.lenders {
		if t.lending.Load() {
			cpus = cpus.Union(t.Own())
		}
	}
	return cpus
}

// reviewLoans opens a window if none is open and some owner can spare its CPUs, and returns those who can just now.
func (s *Manager) reviewLoans() (lenders []*Allocation) {
	if s.LendWindow == 0 {
		return nil
	}
	now := time.Now()
	if w := s.window; w == nil || !now.Before(w.end) || !slices.ContainsFunc(w.lenders, func(t *Allocation) bool { return slices.Contains(s.owners, t) }) {
		s.window = nil
		if lenders := slices.DeleteFunc(slices.Clone(s.owners), func(t *Allocation) bool { return !t.offers(s.LendWindow) }); len(lenders) > 0 {
			s.window = &window{now, now.Add(s.LendWindow), lenders}
		}
	}
	for _, t := range s.owners {
		offers := s.window != nil && slices.Contains(s.window.lenders, t) && t.offers(s.window.end.Sub(now))
		// In this order, a call that comes meanwhile is either seen here or sees the loan.
		if t.lending.Store(offers); offers && time.Since(started)-time.Duration(t.calledAt.Load()) >= glance {
			lenders = append(lenders, t)
		} else {
			t.lending.Store(false)
		}
	}
	return lenders
}

func (t *Allocation) offers(window time.Duration) bool {
	owner := lend.Owner{CPUs: t.Size, Forecast: t.Forecast()}
	owner.CallAge, owner.InCall = t.CallAge()
	return owner.Offers(window)
}

func (w *window) status(lent cpuset.CPUSet) *pb.Window {
	if w == nil {
		return nil
	}
	status := &pb.Window{Start: timestamppb.New(w.start), End: timestamppb.New(w.end), Cpus: numbers(lent)}
	for _, t := range w.lenders {
		status.Count += uint32(t.Size)
	}
	return status
}
