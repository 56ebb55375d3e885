package monitor

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// infancy is how long after loading a replica's unprovoked death counts as a
// failure to start, so that a function that cannot stay up is restarted ever more slowly.
const infancy = 10 * time.Second

// crashLoop is how many such deaths in a row mean that callers should stop waiting.
const crashLoop = 5

// hungAfter is how long a call must have run before nothing waits for it to end.
const hungAfter = 5 * time.Second

// replica is a replica as the monitor sees it, which may be ahead of its
// executor's reports. It begins with a pin or by adoption from a report, counts
// as capacity until it is leaving, and ends when a report shows its thread free.
type replica struct {
	*pb.ReplicaStatus // As last reported or, until then, as pinned.
	thread            *thread
	of                *function // As last looked up.
	reported          bool
	pinning           bool // Its pin has not been answered.
	// leaving says that it no longer counts: it was unpinned, or it is lost and was noted as such.
	leaving bool
	// lingering says that it is leaving with its node, and takes calls until its thread departs.
	lingering bool
	// lastResort says that it was pinned on a draining node, for a call that is running there.
	lastResort bool
	// displaced says that it was unpinned to make room for a new version of its function.
	displaced bool
	pinnedAt  time.Time
	readyAt   time.Time
	busy      time.Duration // In its function's current period.
}

func (r *replica) ready() bool { return !r.leaving && r.State == pb.ReplicaReady }

func (r *replica) serving() bool {
	return r.State == pb.ReplicaReady && (!r.leaving || (r.lingering && !r.thread.departing))
}

func (r *replica) place() string { return fmt.Sprintf("%s thread %d", r.thread.node.Name, r.thread.Id) }

// takeNodeStatus brings the picture of a node into line with its executor, which is the authority.
func (c *core) takeNodeStatus(m *memberRecord) {
	for i, status := range m.node.GetThreads() {
		if i == len(m.threads) {
			m.threads = append(m.threads, &thread{node: m})
		}
		t := m.threads[i]
		t.ThreadStatus = status
		switch r := t.replica; {
		case status.Replica == nil && r != nil && r.pinning:
			// The answer says what became of it, and nothing is pinned in its place before that.
		case status.Replica == nil:
			t.replica = nil
		case r == nil || r.Id != status.Replica.Id:
			c.adopt(t, status.Replica)
		default:
			c.takeReplicaStatus(r, status.Replica)
		}
		if r := t.replica; r != nil && !r.leaving && m.state != pb.MemberUp {
			r.lingering = true
			c.lose(r, fmt.Sprintf("replacing the replica on %s, which is leaving", m.Name))
		}
	}
}

// adopt takes on a replica of a late pin, of an earlier monitor, or of a node that has come back.
func (c *core) adopt(t *thread, status *pb.ReplicaStatus) {
	lingering := t.node.state != pb.MemberUp // An earlier leader may have replaced it, so none is owed.
	t.replica = &replica{thread: t, pinnedAt: c.now, leaving: lingering || status.State == pb.ReplicaDraining, lingering: lingering}
	c.takeReplicaStatus(t.replica, status)
	if v := c.versionOf(t.replica); v != nil && !t.replica.leaving {
		v.repay()
	}
}

func (c *core) takeReplicaStatus(r *replica, status *pb.ReplicaStatus) {
	r.ReplicaStatus, r.reported = status, true
	if r.readyAt.IsZero() && status.State == pb.ReplicaReady {
		r.readyAt = c.now
	}
	v := c.versionOf(r)
	if busy := status.Busy.AsDuration(); v != nil && busy > 0 {
		r.busy += busy
		c.learnWork(v, status)
	}
	if v != nil && status.Called {
		v.earlyDeaths = 0
	}
	if v != nil && status.Memory > 0 {
		v.memory = status.Memory
	}
	if v != nil && status.Framework != "" {
		v.framework = status.Framework
	}
	if status.Spent != "" && !r.leaving {
		c.record(&pb.Event{Kind: "recycle", Function: r.Function, Member: r.thread.node.Name,
			Reason: fmt.Sprintf("the worker on thread %d (pid %d) %s", r.thread.Id, r.Pid, status.Spent)})
		c.lose(r, fmt.Sprintf("replacing the replica on %s, which %s", r.place(), status.Spent))
	}
	if status.Fault != "" && !r.leaving {
		c.record(&pb.Event{Kind: "crash", Function: r.Function, Member: r.thread.node.Name,
			Reason: fmt.Sprintf("the worker on thread %d (pid %d) %s", r.thread.Id, r.Pid, status.Fault)})
		if v != nil && !status.Called && c.now.Sub(r.readyAt) < infancy {
			v.diedUnprovoked(status.Fault, c.now)
		}
		c.lose(r, fmt.Sprintf("replacing the replica on %s, whose worker %s", r.place(), status.Fault))
	}
}

// diedUnprovoked notes a worker that died soon after it loaded, with no call to blame.
func (v *version) diedUnprovoked(fault string, now time.Time) {
	if now.Before(v.retryAt) {
		return // It started with another that has been counted.
	}
	v.backOff(now)
	if v.earlyDeaths = min(v.earlyDeaths+1, v.setbacks); v.earlyDeaths >= crashLoop {
		v.failure = pb.Errorf(pb.ErrLoadFailed, "%s loads but does not stay up: before any call, its worker %s; see `hotpin logs %[1]s`", v.Name, fault)
	}
}

// isWrittenOff reports whether a replica that is leaving is in a call that may never end, and would keep its function's
// other calls from running. Such a replica counts against neither its node's threads nor max_replicas. A replica that
// was evicted for another function is never written off, or long calls would leave no limit on a node's processes.
func (c *core) isWrittenOff(r *replica) bool {
	if !r.leaving || r.CallAge.AsDuration() < hungAfter {
		return false
	}
	v := c.versionOf(r)
	return v == nil || r.displaced || (r.Spent != "" && v.Options.ConcurrencyOrDefault() > 1)
}

// lose stops counting a replica that was still wanted, so that the policy replaces it.
func (c *core) lose(r *replica, reason string) {
	if v := c.versionOf(r); v != nil && !r.leaving {
		v.owe(reason, c.now)
	}
	r.leaving = true
}

// replicas yields every replica, in the order of nodes and threads.
func (c *core) replicas() iter.Seq[*replica] {
	return func(yield func(*replica) bool) {
		for _, m := range c.members {
			for _, t := range m.threads {
				if t.replica != nil && !yield(t.replica) {
					return
				}
			}
		}
	}
}

// liveReplicas groups the replicas that count by what they run. Under nil are those of no version.
func (c *core) liveReplicas() map[*version][]*replica {
	return c.groupReplicas(func(r *replica) bool { return !r.leaving })
}

// limitedReplicas groups those that count against max_replicas. One that is spent does until it has gone, or is written off.
func (c *core) limitedReplicas(live map[*version][]*replica) map[*version][]*replica {
	limited := maps.Clone(live)
	for v, spent := range c.groupReplicas(func(r *replica) bool { return r.leaving && r.Spent != "" && !c.isWrittenOff(r) }) {
		limited[v] = slices.Concat(live[v], spent)
	}
	return limited
}

// servingReplicas groups those that take calls.
func (c *core) servingReplicas() map[*version][]*replica { return c.groupReplicas((*replica).serving) }

func (c *core) groupReplicas(match func(*replica) bool) map[*version][]*replica {
	groups := map[*version][]*replica{}
	for r := range c.replicas() {
		if match(r) {
			v := c.versionOf(r)
			groups[v] = append(groups[v], r)
		}
	}
	return groups
}
