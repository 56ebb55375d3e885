package cpu

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/utils/cpuset"

	"github.com/hotpin/hotpin/executor/cpu/lend"
	pb "github.com/hotpin/hotpin/messages"
)

// loanWindow is a period for which some owners have offered their CPUs.
type loanWindow struct {
	start, end time.Time
	lenders    []*Allocation
}

// NoteCall notes that a call has come, and takes back any loan. It bypasses the queue, which may be waiting for an allocator.
func (a *Allocation) NoteCall() {
	if m := a.manager; m.settings.LendWindow > 0 && a.Request.CPUs > 0 {
		if a.lastCall.Store(int64(time.Since(m.started))); a.lending.Swap(false) {
			go m.confineReplicas((*Allocation).isOutOfDateLocked) //nolint:errcheck // The next reconcile meets the same error, and reports it.
		}
	}
}

// lentLocked returns the CPUs that are on loan now.
func (m *Manager) lentLocked() (cpus cpuset.CPUSet) {
	for _, a := range m.lenders {
		if a.lending.Load() {
			cpus = cpus.Union(a.dedicatedSet())
		}
	}
	return cpus
}

// reviewLoans opens a window if none is open and some owner can spare its CPUs. It returns the owners that lend now.
func (m *Manager) reviewLoans() (lenders []*Allocation) {
	length, now := m.settings.LendWindow, time.Now()
	if length == 0 {
		return nil
	}
	isOwner := func(a *Allocation) bool { return slices.Contains(m.owners, a) }
	if w := m.window; w == nil || !now.Before(w.end) || !slices.ContainsFunc(w.lenders, isOwner) {
		m.window = nil
		if offering := slices.DeleteFunc(slices.Clone(m.owners), func(a *Allocation) bool { return !a.canLend(length) }); len(offering) > 0 {
			m.window = &loanWindow{now, now.Add(length), offering}
		}
	}
	for _, a := range m.owners {
		offers := m.window != nil && slices.Contains(m.window.lenders, a) && a.canLend(m.window.end.Sub(now))
		// Set lending before reading lastCall. A call that comes meanwhile is then either seen here, or sees the loan and ends it.
		if a.lending.Store(offers); offers && time.Since(m.started)-time.Duration(a.lastCall.Load()) >= pollInterval {
			lenders = append(lenders, a)
		} else {
			a.lending.Store(false)
		}
	}
	return lenders
}

func (a *Allocation) canLend(window time.Duration) bool {
	owner := lend.Owner{CPUs: a.Request.CPUs, Forecast: a.Request.Forecast()}
	owner.CallAge, owner.InCall = a.Request.CallAge()
	return owner.CanLend(window)
}

func (w *loanWindow) status(lent cpuset.CPUSet) *pb.Window {
	if w == nil {
		return nil
	}
	status := &pb.Window{Start: timestamppb.New(w.start), End: timestamppb.New(w.end), Cpus: cpuIDs(lent)}
	for _, a := range w.lenders {
		status.Count += uint32(a.Request.CPUs)
	}
	return status
}
