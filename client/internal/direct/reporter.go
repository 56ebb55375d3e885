package direct

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// reportInterval is short, since it adds to the scheduler's own interval before the monitor hears of a call.
const reportInterval = 100 * time.Millisecond

// reporter keeps the scheduler, and so the monitor, aware of direct calls. It sleeps while there are none.
type reporter struct {
	take       func() *pb.DirectReport
	schedulers *transport.Remote
	active     atomic.Bool // True while reports are being sent at intervals.
	wake       chan struct{}
	running    sync.WaitGroup

	mu   sync.Mutex // Guards busy, and makes reports leave in the order in which they were made.
	busy bool       // True if the last report had calls. The next is then sent even if it has none.
}

func newReporter(take func() *pb.DirectReport, schedulers *transport.Remote) *reporter {
	return &reporter{take: take, schedulers: schedulers, wake: make(chan struct{}, 1)}
}

func (r *reporter) start(ctx context.Context) {
	r.running.Go(func() {
		for due := (<-chan time.Time)(nil); ; {
			select {
			case <-due:
			case <-r.wake:
			case <-ctx.Done():
				return
			}
			r.active.Store(false) // This comes first, so that a call which the report misses wakes the loop again.
			if due = nil; r.report() {
				r.active.Store(true)
				due = time.After(reportInterval)
			}
		}
	})
}

func (r *reporter) wait() { r.running.Wait() }

// called must be called after each call has started.
func (r *reporter) called() {
	if !r.active.Load() && !r.active.Swap(true) {
		r.soon()
	}
}

func (r *reporter) soon() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// report sends a report if there is anything new, and returns whether any calls are under way or have just arrived.
func (r *reporter) report() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	report, wasBusy := r.take(), r.busy
	if r.busy = report.Demand != nil; r.busy || wasBusy || report.Tallies != nil {
		r.schedulers.Current().Send(&pb.Message{Body: &pb.Message_DirectReport{DirectReport: report}})
	}
	return r.busy
}
