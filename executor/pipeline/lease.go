package pipeline

import (
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// leaseReviewInterval is how often a lease's calls are counted. A call that runs this long closes its lease.
	leaseReviewInterval = 100 * time.Millisecond
	// leaseIdleTimeout is how long a lease lasts with no call, so that an idle replica has none to review.
	leaseIdleTimeout = time.Second
)

// LeaseSocket is the executor's hold on the socket between a lease's holder and the worker.
type LeaseSocket interface {
	// Offer returns how the holder can get the socket, or nil if it cannot.
	Offer() *pb.SameHost
	// Close lets no more calls through. The worker still answers one that has been sent.
	Close()
}

// lease is a series whose calls go straight from a caller on this machine to the worker. It is
// admitted only to an empty queue, and is recalled as soon as anybody else wants the replica.
type lease struct {
	pipeline *Pipeline
	call     *call

	socket    LeaseSocket // It is nil until the worker has made it, and again once the lease is recalled.
	recalled  bool
	succeeded uint64 // How many of its calls have been counted.
	timer     *awake.Timer
}

func (l *lease) isOpen() bool { return !l.recalled }

// receive takes the worker's socket, and tells the caller how to get it.
func (l *lease) receive(frame workerproto.Frame) {
	if frame.Socket == nil || l.socket != nil {
		l.pipeline.stop(l.call, errGarbled(l.pipeline.config.Function))
		return
	}
	l.socket = l.pipeline.config.Lend(frame)
	if l.recalled || l.socket.Offer() == nil {
		l.tryClose()
		return
	}
	offer, _ := pb.Encode(workerproto.LeaseOffer{ // These fields always encode.
		SameHost: l.socket.Offer(), TakesFiles: frame.Flags&workerproto.TakesDescriptors != 0, Targets: l.pipeline.targets(),
	})
	l.call.sender.Send(chunkOf(l.call, &pb.Chunk{}, []*pb.Value{offer}))
	l.timer = awake.AfterFunc(leaseReviewInterval, func() { l.pipeline.config.Locked(l.review) })
}

// review counts the lease's calls, and recalls it if it has gone idle or is in a long call.
func (l *lease) review() {
	if l.recalled {
		return
	}
	p, progress := l.pipeline, l.report(false)
	p.config.OnLeased()
	if progress.CallAge >= leaseReviewInterval || (!progress.InCall && awake.Since(p.queue.since) >= leaseIdleTimeout) {
		l.tryClose()
	} else {
		l.timer.Reset(leaseReviewInterval - progress.CallAge)
	}
}

// tryClose recalls the lease.
func (l *lease) tryClose() {
	if l.socket != nil {
		l.socket.Close()
		l.socket = nil
	}
	if l.recalled {
		return
	}
	l.recalled = true
	l.timer.Stop()
	// A call can have run for longer than this only if the machine was frozen, which does not count against a timeout.
	l.pipeline.queue.since = awake.Now().Add(-min(l.report(true).CallAge, leaseReviewInterval))
	l.pipeline.strategy.feed() // This sets the watchdog for the last call.
}

func (l *lease) end() (inCall bool) {
	l.tryClose()
	return l.report(false).InCall
}

// report counts the calls that have succeeded since the last report, and tells the sender of them.
func (l *lease) report(recalled bool) workerproto.LeaseProgress {
	p, usage := l.pipeline, &pb.LeaseUsage{Recalled: recalled}
	progress := p.worker.LeaseProgress(l.call.id, l.succeeded)
	var run time.Duration
	for _, c := range progress.Recent {
		run += c.Ran
		usage.AgeMicros, usage.RunMicros = append(usage.AgeMicros, c.Age.Microseconds()), append(usage.RunMicros, max(1, c.Ran.Microseconds()))
	}
	if l.succeeded = progress.Succeeded; len(progress.Recent) > 0 {
		p.countSucceeded(l.call, len(progress.Recent), run)
		p.queue.since = awake.Now()
	}
	if recalled || len(progress.Recent) > 0 {
		l.call.sender.Send(chunkOf(l.call, &pb.Chunk{LeaseUsage: usage}, nil))
	}
	return progress
}

// lease returns the lease that has the replica, or nil.
func (q *queue) lease() *lease {
	if len(q.calls) == 0 {
		return nil
	}
	l, _ := q.calls[0].series.(*lease)
	return l
}

// isLent reports whether the replica is at the disposal of a lease's holder, which need not be using it.
func (q *queue) isLent() bool { return q.lease() != nil && q.lease().isOpen() }

// recall closes the lease that has the replica, if one does.
func (q *queue) recall() {
	if l := q.lease(); l != nil {
		l.tryClose()
	}
}
