package dispatch

import (
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// briefWait is how long a call may queue before the monitor is told.
	// Asking for credit takes less, and so does a burst of microsecond calls.
	briefWait = 5 * time.Millisecond
	// reportInterval is how often the monitor hears of a queue that goes on waiting.
	reportInterval = 50 * time.Millisecond
	// unservedTimeout is how long calls wait when no replica is reachable and none is on its way.
	unservedTimeout = 10 * time.Second
)

// needsReplicas reports whether more replicas would help. They would not help a call that is passing up a free one.
func (f *function) needsReplicas() bool {
	q := &f.queue
	switch {
	case q.len() == 0:
		return false
	case f.replicas.Len() == 0 || q.wait(aloneLane) >= briefWait:
		return true
	}
	return max(q.wait(plainLane), q.wait(jobLane)) >= briefWait && f.replicas.Free() == nil
}

// watch looks at a queue at intervals until it is empty. It keeps
// the monitor informed, and ends the calls that should wait here no longer.
func (r *router) watch(f *function) {
	if f.watch != nil {
		return
	}
	reported := f.needsReplicas()
	if reported {
		r.monitor.ReportSoon()
	}
	lastServable := awake.Now()
	f.watch = time.AfterFunc(briefWait, func() {
		r.lock.Lock()
		defer r.lock.Unlock()
		r.sendQueued(f) // A call may have waited long enough for the replica that it prefers.
		if r.direct && !f.suitsDirectCalls() {
			r.failQueued(f, handBack)
		} else if err := f.unserved(r.monitor); err == nil {
			lastServable = awake.Now()
		} else if awake.Since(lastServable) >= unservedTimeout {
			r.failQueued(f, unlessSurvived(err))
		}
		r.returnSurplusJobs(f)
		waiting := f.needsReplicas()
		if waiting || reported {
			r.monitor.ReportSoon()
		}
		reported = waiting
		switch {
		case waiting:
			f.watch.Reset(reportInterval)
		case f.queue.len() > 0:
			f.watch.Reset(briefWait)
		default:
			f.watch = nil
		}
	})
}

// unserved says why nothing is going to serve the function's queue, or returns nil.
func (f *function) unserved(monitor Monitor) *pb.Error {
	switch node := f.replicas.UnconnectedNode(); {
	case f.replicas.IsReachable():
	case !monitor.HasLeader():
		return pb.Errorf(pb.ErrUnavailable, "%s has no replica in reach, and no monitor leads to start one; this call was not run, so a retry is safe", f.spec.Name)
	case node != nil:
		return pb.Errorf(pb.ErrUnavailable, "%s runs on %s, which this scheduler cannot reach at %s; check that executor's --listen and --advertise, and any firewall",
			f.spec.Name, node.Name, node.Address)
	}
	return nil
}

func unlessSurvived(failure *pb.Error) func(*call) *pb.Error {
	return func(c *call) *pb.Error {
		if c.survives(failure) {
			return nil
		}
		return failure
	}
}
