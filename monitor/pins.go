package monitor

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/cluster/callstats"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
)

const (
	// pinTimeout is how long an executor may take to show that it has a pin.
	// Loading may take much longer, and the executor times that itself.
	pinTimeout = 10 * time.Second
	// shunTime keeps pins off the room that one has just failed in, so that the next goes elsewhere.
	shunTime = 2 * time.Second
)

// pin asks for a replica, which counts as capacity from now on.
func (c *core) pin(v *version, t *thread, grant *pb.Grant, reason string) {
	r := &replica{
		ReplicaStatus: &pb.ReplicaStatus{Id: rand.Uint64(), Function: v.Name, Version: v.Version, DeployId: v.DeployId, State: pb.ReplicaStarting, Grant: grant},
		thread:        t,
		pinnedAt:      c.now,
		pinning:       true,
	}
	if t.replica = r; t.node.state == pb.MemberUp {
		v.repay()
	} else {
		r.lastResort, r.leaving, r.lingering = true, true, true
		t.departing, t.departed = false, false
	}
	v.lastPinned = c.now
	pin := &pb.PinFunction{Replica: r.Id, Thread: t.Id, Function: v.Function, Grant: grant, LastResort: r.lastResort}
	c.request(t.node, &pb.Message{Body: &pb.Message_Pin{Pin: pin}}, func(response *pb.Message) {
		r.pinning = false
		if err := response.Err(); err != nil {
			c.pinFailed(r, err)
			return
		}
		took := c.now.Sub(r.pinnedAt)
		callstats.Time(c.counts.pins, took)
		c.learnStartup(v, max(0, took-r.StartWait.AsDuration()+r.StartSaved.AsDuration())) // The next may be on a node with no template.
		c.record(&pb.Event{Kind: "pin", Function: v.Name, Member: t.node.Name,
			Reason: fmt.Sprintf("%s (thread %d, ready in %s)", reason, t.Id, policy.Round(took))})
	})
}

func (c *core) pinFailed(r *replica, err error) {
	if r.thread.replica == r {
		r.thread.replica = nil
	}
	v := c.versionOf(r)
	if v == nil || r.leaving { // It was not wanted any more, or its loss has been noted.
		return
	}
	failure := pb.AsError(err)
	c.record(&pb.Event{Kind: "pin_failed", Function: r.Function, Member: r.thread.node.Name, Reason: failure.Headline()})

	switch f := c.functions[v.Name]; {
	case !failedToStart(failure):
		r.thread.shunnedUntil, r.thread.refused = c.now.Add(shunTime), r.Grant
		c.lose(r, fmt.Sprintf("in place of the pin on %s, which failed", r.place()))
	case f.deploying == v && !f.writing:
		c.reject(f, failure)
	default:
		v.backOff(c.now)
		v.failure = failure
		v.failedOn = append(slices.DeleteFunc(v.failedOn, func(m *memberRecord) bool { return m == r.thread.node || !slices.Contains(c.members, m) }), r.thread.node)
	}
}

// failedToStart tells a pin that was taken up, and whose code did not load or could not be fetched, from one that was refused.
func failedToStart(failure *pb.Error) bool {
	return failure.Code == pb.ErrLoadFailed || (failure.Code == pb.ErrUnavailable && failure.Failover == pb.NoFailover)
}

// retryFetches lets the versions that failed for want of storage start at once, now that it is back.
func (c *core) retryFetches() {
	for _, f := range c.functions {
		if v := f.current; v != nil && !v.rejected && v.failure.GetCode() == pb.ErrUnavailable {
			v.failure, v.setbacks, v.retryAt = nil, 0, time.Time{}
		}
	}
}

// noteLoaded acts on each version that has a ready replica. It goes by the
// picture and not by acks, because an adopted replica comes with none.
func (c *core) noteLoaded(awake []*function, live map[*version][]*replica) {
	for v, replicas := range live {
		if v == nil || !slices.ContainsFunc(replicas, func(r *replica) bool { return r.ready() && !r.pinning }) {
			continue
		}
		v.failure, v.failedOn = nil, nil
		// A new version waits for all that it has begun, so that it can take the old one's load.
		v.loaded = v.loaded || !slices.ContainsFunc(replicas, func(r *replica) bool { return !r.ready() })
	}
	for _, f := range awake {
		if v := f.deploying; v != nil && !f.writing && v.deployment.loaded() {
			c.commit(v.deployment)
		}
	}
}

// expirePins gives up on pins that no report has shown. If one lands after all,
// a report will show it and it is adopted; the policy then removes any surplus.
func (c *core) expirePins() {
	for r := range c.replicas() {
		if !r.reported && c.now.Sub(r.pinnedAt) >= pinTimeout {
			c.pinFailed(r, pb.Errorf(pb.ErrTimedOut, "%s did not take up the pin within %s", r.thread.node.Name, pinTimeout))
		}
	}
}

// unpin takes a replica out of the routes. Its thread stays taken until the executor reports it free.
func (c *core) unpin(r *replica, reason string) {
	r.leaving = true
	t := r.thread
	c.request(t.node, &pb.Message{Body: &pb.Message_Unpin{Unpin: &pb.UnpinFunction{Replica: r.Id}}}, func(response *pb.Message) {
		if response.Err() == nil { // Otherwise the node has departed, which has its own event.
			c.record(&pb.Event{Kind: "unpin", Function: r.Function, Member: t.node.Name, Reason: fmt.Sprintf("%s (thread %d)", reason, t.Id)})
		}
	})
}
