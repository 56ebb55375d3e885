// Package replicas is the leader's picture of what runs where: nodes, their threads, and the replica on each thread.
//
// A [Table] follows the executors' reports, which are the authority, and sends them pins and unpins.
// It does not decide which to send: package reconcile does. It belongs to the monitor's event loop.
package replicas

import (
	"fmt"
	"iter"
	"slices"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/catalog"
	"github.com/hotpin/hotpin/monitor/membership"
)

const (
	// minUptime is how long after loading a replica's death with no call to blame counts as a failure to start.
	// A function that cannot stay up is therefore restarted ever more slowly.
	minUptime = 10 * time.Second
	// HungAfter is how long a call must have run before nothing waits for it to end.
	HungAfter = 5 * time.Second
)

// ByVersion groups replicas by the version that they run. Under nil are those whose version has been replaced or deleted.
type ByVersion map[*catalog.Version][]*Replica

// Table holds the nodes and their replicas.
type Table struct {
	catalog  *catalog.Catalog
	deployer *catalog.Deployer
	record   func(*pb.Event)
	pinTimes *pb.CallStats
	now      func() time.Time

	nodes    []*Node // In the order in which they joined.
	byMember map[*membership.Member]*Node
}

// NewTable returns an empty table, which adds the time that each pin takes to pinTimes.
func NewTable(c *catalog.Catalog, d *catalog.Deployer, record func(*pb.Event), pinTimes *pb.CallStats, now func() time.Time) *Table {
	return &Table{catalog: c, deployer: d, record: record, pinTimes: pinTimes, now: now, byMember: map[*membership.Member]*Node{}}
}

// Nodes returns the nodes, in the order in which they joined. The caller must not change the slice.
func (t *Table) Nodes() []*Node { return t.nodes }

// Threads counts the threads of all the nodes.
func (t *Table) Threads() (threads int) {
	for _, n := range t.nodes {
		threads += len(n.Threads)
	}
	return threads
}

// NodeOf returns an executor's node, or nil for any other member.
func (t *Table) NodeOf(m *membership.Member) *Node { return t.byMember[m] }

// Update brings a node into line with its executor's latest report. The previous report is nil if the executor has just joined.
func (t *Table) Update(executor *membership.Member, previous *pb.Report) {
	n := t.byMember[executor]
	if n == nil {
		n = &Node{Member: executor}
		t.nodes, t.byMember[executor] = append(t.nodes, n), n
	}
	for _, event := range resourceEvents(executor.Name, previous.GetNode().GetResources(), n.Status().GetResources()) {
		t.record(event)
	}
	for i, status := range n.Status().GetThreads() {
		if i == len(n.Threads) {
			n.Threads = append(n.Threads, &Thread{Node: n})
		}
		thread := n.Threads[i]
		thread.Status = status
		switch r := thread.replica; {
		case status.Replica == nil && r != nil && r.awaitingAck:
			// The pin's answer will say what became of the replica. Nothing is pinned in its place before that.
		case status.Replica == nil:
			thread.replica = nil
		case r == nil || r.Status.Id != status.Replica.Id:
			t.adopt(thread, status.Replica)
		default:
			t.updateReplica(r, status.Replica)
		}
	}
	for _, thread := range n.Threads { // A pin may have added a thread that is in no report yet.
		if r := thread.replica; r != nil && r.Wanted() && !executor.Up() {
			t.markForReplacement(r, evacuating, fmt.Sprintf("replacing the replica on %s, which is leaving", executor.Name))
		}
	}
}

// Remove drops the node of an executor that has departed, so that its replicas are replaced.
func (t *Table) Remove(executor *membership.Member) {
	n := t.byMember[executor]
	delete(t.byMember, executor)
	t.nodes = slices.DeleteFunc(t.nodes, func(other *Node) bool { return other == n })
	for _, thread := range n.Threads {
		if r := thread.replica; r != nil && r.Wanted() {
			t.markForReplacement(r, leaving, fmt.Sprintf("replacing the replica on %s, which departed", executor.Name))
		}
	}
}

// adopt adds a reported replica that the table does not have. It comes from a late pin, an earlier leader, or a node that has come back.
func (t *Table) adopt(thread *Thread, status *pb.ReplicaStatus) {
	r := &Replica{Thread: thread, pinnedAt: t.now()}
	if !thread.Node.Member.Up() { // An earlier leader may have replaced the replica already, so this one does not.
		r.state = evacuating
	} else if status.State == pb.ReplicaDraining {
		r.state = leaving
	}
	thread.replica = r
	t.updateReplica(r, status)
	if v := t.VersionOf(r); v != nil && r.Wanted() {
		v.Scaler.Replacements.Started()
	}
}

func (t *Table) updateReplica(r *Replica, status *pb.ReplicaStatus) {
	r.Status, r.reported = status, true
	if r.readyAt.IsZero() && status.State == pb.ReplicaReady {
		r.readyAt = t.now()
	}
	v := t.VersionOf(r)
	if v != nil {
		r.Busy += status.Busy.AsDuration()
		t.catalog.NoteReplica(v, status)
	}
	switch {
	case !r.Wanted():
	case status.RecycleReason != "":
		t.record(r.event("recycle", fmt.Sprintf("the worker on thread %d (pid %d) %s", r.Thread.Status.Id, status.Pid, status.RecycleReason)))
		t.markForReplacement(r, leaving, fmt.Sprintf("replacing the replica on %s, which %s", r.location(), status.RecycleReason))
	case status.Fault != "":
		t.record(r.event("crash", fmt.Sprintf("the worker on thread %d (pid %d) %s", r.Thread.Status.Id, status.Pid, status.Fault)))
		if v != nil && !status.HasBegunCall && t.now().Sub(r.readyAt) < minUptime {
			v.Scaler.Starts.DiedEarly(status.Fault, t.now())
		}
		t.markForReplacement(r, leaving, fmt.Sprintf("replacing the replica on %s, whose worker %s", r.location(), status.Fault))
	}
}

// markForReplacement moves a wanted replica to a state in which it no longer counts, and has its scaler replace it.
func (t *Table) markForReplacement(r *Replica, next state, reason string) {
	r.state = next
	if v := t.VersionOf(r); v != nil {
		v.Scaler.Replacements.Add(reason, t.now())
	}
}

// FunctionOf returns the function that a replica runs, or nil. It remembers the answer, because a plan asks several times.
func (t *Table) FunctionOf(r *Replica) *catalog.Function {
	if r.function == nil || r.function.Removed() {
		r.function = t.catalog.Get(r.Status.Function)
	}
	return r.function
}

// VersionOf returns the version that a replica runs, or nil if that has been replaced or deleted.
func (t *Table) VersionOf(r *Replica) *catalog.Version {
	if f := t.FunctionOf(r); f != nil {
		return f.Version(r.Status.DeployId)
	}
	return nil
}

// Hung reports whether a replica that is leaving is in a call that may never end, and would keep its function's other
// calls from running. A hung replica counts against neither its node's threads nor max_replicas. A replica that was
// evicted for another function is never hung, or long calls would leave no limit on a node's processes.
func (t *Table) Hung(r *Replica) bool {
	if r.Wanted() || r.Status.CallAge.AsDuration() < HungAfter {
		return false
	}
	v := t.VersionOf(r)
	return v == nil || r.state == displaced || r.outdated || (r.Status.RecycleReason != "" && v.Spec.Options.ConcurrencyOrDefault() > 1)
}

// AwaitedBy returns the versions that a replica's calls wait for. A DAG is followed by its steps.
func (t *Table) AwaitedBy(r *Replica) (awaited []*catalog.Version) {
	names := slices.Clone(r.Status.Awaits)
	for i := 0; i < len(names); i++ {
		for v := range t.catalog.Get(names[i]).Serving {
			if awaited = append(awaited, v); i < len(r.Status.Awaits) {
				names = append(names, v.Spec.Dag.Functions()...)
			}
		}
	}
	return awaited
}

// All yields every replica, in the order of nodes and threads.
func (t *Table) All() iter.Seq[*Replica] {
	return func(yield func(*Replica) bool) {
		for _, n := range t.nodes {
			for _, thread := range n.Threads {
				if thread.replica != nil && !yield(thread.replica) {
					return
				}
			}
		}
	}
}

// Wanted returns the replicas that count as capacity.
func (t *Table) Wanted() ByVersion { return t.group((*Replica).Wanted) }

// Serving returns the replicas that take calls.
func (t *Table) Serving() ByVersion { return t.group((*Replica).Serving) }

// Recycling returns the replicas that are being recycled. They count against max_replicas until they have gone or are hung.
func (t *Table) Recycling() ByVersion {
	return t.group(func(r *Replica) bool { return !r.Wanted() && r.Status.RecycleReason != "" && !t.Hung(r) })
}

func (t *Table) group(match func(*Replica) bool) ByVersion {
	groups := ByVersion{}
	for r := range t.All() {
		if match(r) {
			v := t.VersionOf(r)
			groups[v] = append(groups[v], r)
		}
	}
	return groups
}
