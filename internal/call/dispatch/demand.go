package dispatch

import (
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// passingWait is how long a call may queue without being news. Asking for
	// credit, or a burst of microsecond calls, takes less.
	passingWait = 5 * time.Millisecond
	// waitingUpdate is how often the monitor hears of a queue that goes on waiting.
	waitingUpdate = 50 * time.Millisecond
	// strandedWait is how long calls wait with no replica in reach and none on its way.
	strandedWait = 10 * time.Second
	// arrivalsTimed is how many a report gives the times of, which is enough to show their pattern.
	arrivalsTimed = 64
)

func (f *function) arrive(at time.Time) {
	f.arrivals, f.arrived = f.arrivals+1, append(f.arrived[:min(len(f.arrived), arrivalsTimed-1)], at)
}

// waiting reports whether more replicas would help. They would not help a call that is passing up a free one.
func (f *function) waiting() bool {
	q := &f.queue
	switch {
	case q.len() == 0:
		return false
	case len(f.replicas) == 0 || q.wait(aloneLane) >= passingWait:
		return true
	}
	return max(q.wait(plainLane), q.wait(jobLane)) >= passingWait && f.leastLoaded(anyReplica) == nil
}

// watchQueue keeps the monitor informed of a queue, from when it starts to wait until it is empty.
func (d *Dispatcher) watchQueue(f *function) {
	if f.watch != nil {
		return
	}
	announced := f.waiting()
	if announced {
		d.monitor.ReportSoon()
	}
	hopeful := awake.Now()
	f.watch = time.AfterFunc(passingWait, func() {
		d.mu.Lock()
		defer d.unlock()
		d.pump(f) // A call may have waited long enough for the replica that it prefers.
		if d.direct && !d.servesAsWell(f) {
			d.handBack(f)
		} else if err := d.stranded(f); err == nil {
			hopeful = awake.Now()
		} else if awake.Since(hopeful) >= strandedWait {
			d.failUnserved(f, err)
		}
		d.returnSurplus(f)
		waiting := f.waiting()
		if waiting || announced {
			d.monitor.ReportSoon()
		}
		announced = waiting
		switch {
		case waiting:
			f.watch.Reset(waitingUpdate)
		case f.queue.len() > 0:
			f.watch.Reset(passingWait)
		default:
			f.watch = nil
		}
	})
}

// stranded says why nothing is going to serve a function's queue, or returns nil.
func (d *Dispatcher) stranded(f *function) *pb.Error {
	switch {
	case slices.ContainsFunc(f.replicas, d.inReach):
		return nil
	case !d.monitor.Led():
		return pb.Errorf(pb.ErrUnavailable, "%s has no replica in reach, and no monitor leads to start one; this call was not run, so a retry is safe", f.Name)
	case len(f.replicas) > 0 && d.links[f.replicas[0].executor] == nil:
		node := f.replicas[0].node
		return pb.Errorf(pb.ErrUnavailable, "%s runs on %s, which this scheduler cannot reach at %s; check that executor's --listen and --advertise, and any firewall",
			f.Name, node.GetName(), node.GetAddress())
	}
	return nil
}

// Demand returns the load on each function that has any, and starts counting arrivals afresh.
func (d *Dispatcher) Demand() []*pb.Demand {
	d.mu.Lock()
	defer d.unlock()
	return d.demand()
}

func (d *Dispatcher) demand() (all []*pb.Demand) {
	now, atClients := time.Now(), d.clientDemand()
	for name, f := range d.functions {
		if f.arrivals == 0 && f.running == 0 && f.stored.jobs == 0 && f.queue.len() == 0 && atClients[name] == nil {
			continue
		}
		demand := &pb.Demand{
			Function: name,
			Arrivals: f.arrivals,
			Queued:   uint32(f.queue.len()),
			Running:  uint32(f.running),
			Waiting:  f.waiting() || f.stored.jobs > 0,
			Stored:   f.stored.jobs,

			StoredAgeMicros: f.stored.backlog().Age.Microseconds(),
		}
		for _, r := range f.replicas {
			if r.heard && !r.closed {
				demand.Offered++
			}
		}
		demand.Add(atClients[name])
		for _, at := range f.arrived {
			demand.ArrivalAgeMicros = append(demand.ArrivalAgeMicros, now.Sub(at).Microseconds())
		}
		f.arrivals, f.arrived = 0, nil
		all = append(all, demand)
	}
	return all
}
