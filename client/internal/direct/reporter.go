package direct

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hotpin/hotpin/internal/call/dispatch"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// reportInterval is short, since it adds to the scheduler's own interval before the monitor hears of a call.
const reportInterval = 100 * time.Millisecond

// reporter keeps the scheduler, and so the monitor, aware of direct calls. It sleeps while there are none.
type reporter struct {
	dispatcher *dispatch.Dispatcher
	schedulers *transport.Remote
	active     atomic.Bool // True while reports are being sent at intervals.
	wake       chan struct{}

	mu   sync.Mutex // Guards busy, and makes reports leave in the order in which they were made.
	busy bool       // True if the last report had calls. The next is then sent even if it has none.
}

// run sends reports until ctx ends.
func (r *reporter) run(ctx context.Context) {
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
}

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
	report, wasBusy := r.dispatcher.Report(), r.busy
	if r.busy = report.Demand != nil; r.busy || wasBusy || report.CallStats != nil {
		r.schedulers.Current().Send(&pb.Message{Body: &pb.Message_DirectReport{DirectReport: report}})
	}
	return r.busy
}
