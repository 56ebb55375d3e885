package dispatch

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/call/credits"
	pb "github.com/hotpin/hotpin/messages"
)

// maxSkipped is how far a lane is searched for a call that will take a free replica.
const maxSkipped = 32

// sendQueued sends a function's queued calls to its replicas, for as long as there is credit.
func (r *router) sendQueued(f *function) {
	var skipped [lanes]int
	for f.queue.len() > 0 && r.shutdown.stage != aborting {
		if f.isHeldBack() {
			r.divertQueued(f)
			return
		}
		free := f.replicas.Free()
		if free == nil || !free.IsIdle() {
			f.seekCredit() // One of the other replicas may be idle.
		}
		if free == nil || !r.sendNext(f, free, &skipped) {
			r.watch(f)
			return
		}
	}
}

// sendNext sends the call whose turn it is to a replica, or back to its map. It reports false if every call would
// rather wait for another replica. Skipped counts the calls at the front of each lane that were already found to be waiting for one.
func (r *router) sendNext(f *function, free *credits.Replica, skipped *[lanes]int) bool {
	for _, l := range f.queue.inTurn() {
		for position, c := range f.queue.calls[l].all {
			if position == maxSkipped {
				break
			} else if position < skipped[l] {
				continue
			}
			if c.isPaused() {
				f.queue.remove(c)
				r.answer(c, pb.Respond(0, errMapPaused))
				return true
			}
			if replica := r.choose(c, free); replica != nil {
				f.queue.charge(l)
				f.queue.remove(c)
				r.send(c, replica)
				return true
			}
			f.seekCredit()
			skipped[l]++
		}
	}
	return false
}

// choose returns the replica for a call, given one that is free. It returns nil if the call should wait for a better one.
func (r *router) choose(c *call, free *credits.Replica) *credits.Replica {
	pool := &c.function.replicas
	if c.request.Exclusive { // A replica that has other calls hands this one back, and starts to empty itself for it.
		return pool.FreeAmong((*credits.Replica).MayBeEmpty)
	}
	prefers, maxWait := r.affinity(c)
	if prefers == nil {
		return free
	}
	if preferred := pool.FreeAmong(prefers); preferred != nil {
		return preferred
	}
	if time.Since(c.arrived) < maxWait && pool.IsReachableAmong(prefers) {
		return nil
	}
	return free
}

// affinity returns which replicas a call prefers, if any, and how long it waits for one of them.
func (r *router) affinity(c *call) (prefers func(*credits.Replica) bool, maxWait time.Duration) {
	pool, options := &c.function.replicas, c.function.spec.Options
	if pool.Len() < 2 {
		return nil, 0
	}
	if c.request.Key != "" {
		home := pool.Home(c.request.Key)
		return func(replica *credits.Replica) bool { return replica == home }, options.TargetWaitOrDefault()
	}
	if parent := c.colocatedIn(); parent != nil {
		return parent.keepsTogether, options.TargetWaitOrDefault()
	}
	if bytes := r.kept.Locate(c.args); bytes != nil {
		if node := pool.NodeWithMost(bytes); node != "" { // A fetch from another node is too quick to be worth a long wait.
			return func(replica *credits.Replica) bool { return replica.Node().Address == node }, briefWait
		}
	}
	return nil, 0
}

// send begins an attempt of a call at a replica.
func (r *router) send(c *call, replica *credits.Replica) {
	r.lastAttempt++
	c.state, c.attempt = running, attempt{r.lastAttempt, replica, replica.Acquire(c.forCredits())}
	r.running[c.attempt.id] = c
	c.function.running++
	r.recordAffinity(c, replica)
	if c.job != nil {
		r.startJobClock(c)
	}
	c.spans.Sent(replica, c.request.Attempt)

	from := c.request
	m, to := pb.NewCall(c.attempt.id, c.args)
	to.Replica, to.Traceparent = replica.ID(), c.spans.Traceparent()
	_, to.Method = pb.SplitTarget(from.Function)
	to.Attempt, to.Accept, to.Stream, to.Keep = from.Attempt, from.Accept, from.Stream, from.Keep
	to.Interim, to.Depth, to.Exclusive = from.Interim, from.Depth, from.Exclusive
	if r.tracer == nil && (c.function.split == nil || from.IsSeries()) { // Otherwise the map is not told to send runs: see allowsSeries.
		to.MapId, to.Run, to.Lease = from.MapId, from.Run, from.Lease
	}
	if !c.deadline.IsZero() {
		to.Timeout = durationpb.New(awake.Until(c.deadline))
	}
	c.attempt.link.Send(m)
}

// recordAffinity remembers where a call has gone, so that related calls can follow it.
func (r *router) recordAffinity(c *call, replica *credits.Replica) {
	if c.request.Key != "" {
		c.function.replicas.SetHome(c.request.Key, replica)
	}
	if parent := c.colocatedIn(); parent != nil && parent.node == 0 {
		parent.node = replica.Node().GetIncarnation()
	}
	r.kept.Sent(c.args, replica.Node().GetAddress())
}
