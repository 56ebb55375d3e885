package steward

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/utils/cpuset"

	"github.com/hotpin/hotpin/executor/lend"
	pb "github.com/hotpin/hotpin/messages"
)

// window is a time for which some owners have offered their CPUs.
type window struct {
	start, end time.Time
	lenders    []*Tenant
}

// Called takes back whatever it has lent. It costs a call next to nothing, and never blocks.
func (t *Tenant) Called() {
	if t.Size > 0 && !t.called.Load() {
		t.called.Store(true)
		if t.lending.Load() {
			t.steward.queue.add(refresh, t.steward.refresh)
		}
	}
}

// lend opens a window if none is open and some owner can spare its CPUs, and returns those that are lent just now.
func (s *Steward) lend() (lent cpuset.CPUSet) {
	if s.LendWindow == 0 {
		return lent
	}
	now := time.Now()
	if w := s.window; w == nil || !now.Before(w.end) || !slices.ContainsFunc(w.lenders, func(t *Tenant) bool { return slices.Contains(s.owners, t) }) {
		s.window = nil
		if lenders := slices.DeleteFunc(slices.Clone(s.owners), func(t *Tenant) bool { return !t.offers(s.LendWindow) }); len(lenders) > 0 {
			s.window = &window{now, now.Add(s.LendWindow), lenders}
		}
	}
	for _, t := range s.owners {
		// In this order, a call that comes meanwhile is either seen here or sees that it must ask.
		t.lending.Store(true)
		if !t.called.Swap(false) && s.window != nil && slices.Contains(s.window.lenders, t) && t.offers(s.window.end.Sub(now)) {
			lent = lent.Union(t.Own())
		} else {
			t.lending.Store(false)
		}
	}
	return lent
}

func (t *Tenant) offers(window time.Duration) bool {
	owner := lend.Owner{CPUs: t.Size, Forecast: t.steward.node.Forecast(t.Function)}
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
