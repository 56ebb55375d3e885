package dispatch

import (
	"context"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/call/credits"
	"github.com/hotpin/hotpin/internal/call/retry"
	pb "github.com/hotpin/hotpin/messages"
)

// A series is one message that stands for many calls. A run has a map's calls, and is queued and sent as one call is.
// A lease lends a replica's credit to a client, which sends its calls straight to the worker. The executor's chunks say
// which calls of a series have succeeded. Its response is the outcome of at most one more, as [pb.EndsNoCall] tells.

// lease is the state of a call that is a lease.
type lease struct {
	recalling bool          // True once the executor has been asked to recall it.
	recalled  chan struct{} // Closed once it can take no more calls.
}

// allowsSeries reports whether the dispatcher has nothing to do for the single calls of a series, such as to trace them or to split them with a canary.
func (r *router) allowsSeries(c *call) bool {
	return !c.function.isDAG() && c.request.StoreAs == "" && r.tracer == nil && c.function.split == nil
}

// lend sends a request for a lease to an idle replica on its client's machine, or else ends it at once.
// A lease never waits, so every call that has to wait does so in a queue that the monitor sees.
func (r *router) lend(c *call) {
	f, host := c.function, pb.LeaseHost(c.request.Lease)
	replica := f.replicas.FreeAmong(func(replica *credits.Replica) bool { return replica.IsIdle() && replica.LendsTo(host) })
	if replica == nil || f.queue.len() > 0 || r.shutdown.stage != serving {
		f.replicas.AskForCredit() // The client will ask again.
		c.caller.Send(pb.Succeed(c.id))
		return
	}
	c.arrived, c.lease = time.Now(), &lease{recalled: make(chan struct{})}
	r.open[callID{c.caller, c.id}] = c
	f.leases = append(f.leases, c)
	r.send(c, replica)
}

func anyReplica(*credits.Replica) bool { return true }

// seekCredit tries for every replica that could take a waiting call. Any lease's holder may be the first to be idle.
func (f *function) seekCredit() {
	f.replicas.AskForCredit()
	f.recallLeases(anyReplica)
}

func (f *function) recallLeases(wanted func(*credits.Replica) bool) {
	for _, c := range f.leases {
		if a := c.attempt; !c.lease.recalling && wanted(a.replica) {
			c.lease.recalling = true
			a.link.Send(&pb.Message{Body: &pb.Message_Cancel{Cancel: &pb.Cancel{Call: a.id, Replica: a.replica.ID(), Recall: true}}})
		}
	}
}

// AwaitRecalls returns once no lease can take a call to a replica that has left the routes, or past a canary, or ctx has ended.
func (d *Dispatcher) AwaitRecalls(ctx context.Context) {
	var awaited []*lease
	d.mu.Lock()
	for _, c := range d.router.running {
		if c.lease != nil && (c.attempt.replica.IsLeaving() || c.function.split != nil) {
			awaited = append(awaited, c.lease)
		}
	}
	d.mu.Unlock()
	for _, l := range awaited {
		select {
		case <-l.recalled:
		case <-ctx.Done():
		}
	}
}

// busy returns how many of the function's calls are running, as far as is known.
func (f *function) busy() int { return f.running - len(f.leases) }

// markRecalled makes a lease count as a running call, since its last call may go on for long.
func (c *call) markRecalled() {
	if i := slices.Index(c.function.leases, c); i >= 0 {
		c.function.leases = slices.Delete(c.function.leases, i, i+1)
		close(c.lease.recalled)
	}
}

// receiveOfSeries counts the calls that a chunk tells of, and passes on what the client needs of it.
func (r *router) receiveOfSeries(c *call, m *pb.Message) {
	f, chunk, now := c.function, m.GetChunk(), time.Now()
	if calls := uint64(chunk.Finished); calls > 0 {
		c.inMap.addResults(m.Values)
		f.meter.ArrivedInRun(calls - 1)
		f.meter.Ended(nil, calls, now.Sub(c.arrived))
		f.queue.observe(c.lane(), time.Duration(chunk.RunMicros)*time.Microsecond)
		r.trace.AddMany(f.spec.Name, int(calls), c.arrived.UnixMicro(), max(1, chunk.RunMicros/int64(calls)))
	}
	usage := chunk.LeaseUsage
	for i, run := range usage.GetRunMicros() {
		began := now.Add(-time.Duration(usage.AgeMicros[i]) * time.Microsecond)
		f.meter.Arrived(began)
		f.meter.Ended(nil, 1, time.Duration(run)*time.Microsecond)
		r.trace.Add(f.spec.Name, began.UnixMicro(), run)
	}
	if usage.GetRecalled() {
		c.markRecalled()
	}
	if usage == nil || (usage.Recalled && c.request.Nested) { // An executor must know that its worker may be waiting for a long call.
		chunk.LeaseUsage = nil
		c.forwardChunk(m)
	}
}

// endLease counts the last call of a lease, if the executor's response is about one, and returns the response for the client.
// That call is counted here and not when the lease is answered, since a lease that is cancelled may have had none.
func (c *call) endLease(response *pb.Message) *pb.Message {
	c.markRecalled()
	outcome := response.GetResponse()
	if outcome.Error.GetCode() == pb.ErrNotStarted {
		return pb.Succeed(0)
	}
	if !pb.EndsNoCall(response) && !retry.IsCrash(outcome.Error) {
		run := time.Duration(outcome.RunMicros) * time.Microsecond
		c.function.meter.Arrived(time.Now().Add(-run))
		c.function.meter.Ended(outcome.Error, 1, run)
	}
	return response
}

// outcomes returns how many calls are to be counted as ending with the call's response.
func (c *call) outcomes(response *pb.Message) uint64 {
	switch {
	case !c.request.IsSeries():
		return 1
	case c.lease != nil || pb.EndsNoCall(response):
		return 0
	case c.streamed:
		return 1
	}
	return uint64(c.request.Run)
}
