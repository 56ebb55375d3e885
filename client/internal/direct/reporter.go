package direct

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// reportInterval is short beside a scheduler's own, to which it adds.
const reportInterval = 100 * time.Millisecond

// reporter keeps the scheduler, and so the monitor, aware of direct calls. It sleeps while there are none.
type reporter struct {
	take       func() *pb.DirectReport
	schedulers *transport.Remote
	awake      atomic.Bool
	news       chan struct{}
	running    sync.WaitGroup

	mu   sync.Mutex // Makes reports leave in the order that they were made.
	busy bool       // The last one had calls, so the next must say even that there are none.
}

func newReporter(take func() *pb.DirectReport, schedulers *transport.Remote) *reporter {
	return &reporter{take: take, schedulers: schedulers, news: make(chan struct{}, 1)}
}

func (r *reporter) start(ctx context.Context) {
	r.running.Go(func() {
		for due := (<-chan time.Time)(nil); ; {
			select {
			case <-due:
			case <-r.news:
			case <-ctx.Done():
				return
			}
			r.awake.Store(false) // Before the report, so that a call which that misses wakes it again.
			if due = nil; r.report() {
				r.awake.Store(true)
				due = time.After(reportInterval)
			}
		}
	})
}

func (r *reporter) wait() { r.running.Wait() }

// called follows the start of each call.
func (r *reporter) called() {
	if !r.awake.Load() && !r.awake.Swap(true) {
		r.soon()
	}
}

func (r *reporter) soon() {
	select {
	case r.news <- struct{}{}:
	default:
	}
}

// report returns whether there were calls to tell of.
func (r *reporter) report() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	report, wasBusy := r.take(), r.busy
	if r.busy = report.Demand != nil; r.busy || wasBusy || report.Tallies != nil {
		r.schedulers.Current().Send(&pb.Message{Body: &pb.Message_DirectReport{DirectReport: report}})
	}
	return r.busy
}
