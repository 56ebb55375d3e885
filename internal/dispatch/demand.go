package dispatch

import (
	"maps"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	// passingWait is how long a call may queue without being news. Asking for
	// credit, or a burst of microsecond calls, takes less.
	passingWait = 5 * time.Millisecond
	// waitingUpdate is how often the monitor hears of a queue that goes on waiting.
	waitingUpdate = 50 * time.Millisecond
)

func (f *function) waiting() bool {
	return len(f.queue) > 0 && (len(f.replicas) == 0 || time.Since(f.queue[0].arrived) >= passingWait)
}

// watchQueue keeps the monitor informed of a queue, from when it starts to wait until it is empty.
func (d *Dispatcher) watchQueue(f *function) {
	if f.watch != nil {
		return
	}
	announced := f.waiting()
	if announced {
		d.demandChanged()
	}
	f.watch = time.AfterFunc(passingWait, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		waiting := f.waiting()
		if waiting || announced {
			d.demandChanged()
		}
		announced = waiting
		switch {
		case waiting:
			f.watch.Reset(waitingUpdate)
		case len(f.queue) > 0:
			f.watch.Reset(passingWait)
		default:
			f.watch = nil
		}
	})
}

// Demand returns the load on each function that has any, and starts counting arrivals afresh.
func (d *Dispatcher) Demand() []*pb.Demand {
	d.mu.Lock()
	defer d.mu.Unlock()
	var all []*pb.Demand
	for name, f := range d.functions {
		if f.arrivals == 0 && f.running == 0 && len(f.queue) == 0 {
			continue
		}
		demand := &pb.Demand{
			Function: name,
			Arrivals: f.arrivals,
			Queued:   uint32(len(f.queue)),
			Running:  uint32(f.running),
			Waiting:  f.waiting(),
		}
		for _, r := range f.replicas {
			if r.heard && !r.closed {
				demand.Offered++
			}
		}
		f.arrivals = 0
		all = append(all, demand)
	}
	return all
}

// Stats are one function's figures at this sender.
type Stats struct {
	Function                  string
	Replicas, Queued, Running int
	// Outcomes counts ended calls by error code, the zero code being success.
	Outcomes map[pb.ErrorCode]uint64
	Retries  uint64
}

// Stats returns the figures of every function.
func (d *Dispatcher) Stats() []Stats {
	d.mu.Lock()
	defer d.mu.Unlock()
	all := make([]Stats, 0, len(d.functions))
	for name, f := range d.functions {
		all = append(all, Stats{
			Function: name,
			Replicas: len(f.replicas),
			Queued:   len(f.queue),
			Running:  f.running,
			Outcomes: maps.Clone(f.outcomes),
			Retries:  f.retries,
		})
	}
	return all
}
