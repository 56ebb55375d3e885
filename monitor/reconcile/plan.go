// Package reconcile brings what runs into line with what is wanted. Only a leader does this.
//
// The [Planner] asks each version's scaler how many replicas it should have, asks package placement where they go, and
// has the table of replicas pin and unpin them. [Evacuate] empties the nodes that are draining. The [Router] then tells
// the schedulers where each function's calls go. All of it runs on the monitor's event loop.
package reconcile

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/cluster/resources"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/autoscale"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
	"github.com/hotpin/hotpin/monitor/catalog"
	"github.com/hotpin/hotpin/monitor/membership"
	"github.com/hotpin/hotpin/monitor/nodepool"
	"github.com/hotpin/hotpin/monitor/placement"
	"github.com/hotpin/hotpin/monitor/provision"
	"github.com/hotpin/hotpin/monitor/replicas"
)

// Planner decides which replicas to pin and unpin. It keeps nothing from one plan to the next.
type Planner struct {
	members  *membership.Table
	deployer *catalog.Deployer
	replicas *replicas.Table
	pools    *provision.Provisioner
	record   func(*pb.Event)
}

// NewPlanner returns a planner that asks pools for nodes when replicas do not fit.
func NewPlanner(members *membership.Table, d *catalog.Deployer, table *replicas.Table, pools *provision.Provisioner, record func(*pb.Event)) *Planner {
	return &Planner{members: members, deployer: d, replicas: table, pools: pools, record: record}
}

// Plan makes one plan for the functions that are active, and carries it out.
func (p *Planner) Plan(active []*catalog.Function, now time.Time) {
	p.deployer.WithdrawCondemned(active)
	anyOutdated := p.retireOutdated(now)
	wanted, recycling, demand := p.replicas.Wanted(), p.replicas.Recycling(), p.members.Demand()
	markLoaded(wanted)
	p.checkCanaries(active, wanted, now)
	p.deployer.Advance(active, p.replicas.Threads())
	for v, group := range wanted {
		if v == nil || v.Phase() == catalog.Rejected { // With no storage member, the commit has just rejected its versions.
			for _, r := range group {
				p.replicas.Unpin(r, nil, fmt.Sprintf("version %d has been replaced or deleted", r.Status.Version))
			}
		}
	}
	active = slices.DeleteFunc(slices.Clone(active), (*catalog.Function).Removed)

	in := newInput(p.replicas, len(wanted), now)
	beside, awaited, overdue := colocations(active), awaitedVersions(p.replicas), p.members.ReportOverdue()
	for _, f := range active {
		for v := range f.Serving {
			if v.Spec.Dag != nil {
				continue
			}
			decision, newPeriod := v.Scaler.Decide(snapshot(wanted[v], len(recycling[v]), v.Demand(demand), overdue), now)
			if newPeriod {
				for _, r := range wanted[v] {
					r.Busy = 0
				}
			}
			if decision.Replicas > 0 || wanted[v] != nil || v.Shortfall.Reason != "" {
				planned := in.addVersion(v, wanted[v], decision)
				planned.Queued, planned.ColocateWith, planned.Awaited = v.Demand(demand).GetQueued() > 0, beside[f.Name], slices.Contains(awaited, v)
			}
		}
		if v := f.Deploying(); v != nil && v.Spec.Dag == nil && v.Phase() != catalog.Waiting {
			in.addRollout(v, wanted[v], wanted[f.Current()]).ColocateWith = beside[f.Name]
		}
	}
	if anyOutdated {
		in.addSuccessors()
	}
	p.apply(in, placement.Plan(in.versions, in.nodes), demand)
	markDeadlocks(p.replicas, active, counted{wanted, recycling}, demand, now)
}

// markLoaded notes each version that has a ready replica. It goes by reports and not by acks, because an adopted replica has no ack.
func markLoaded(wanted replicas.ByVersion) {
	for v, group := range wanted {
		if v == nil || !slices.ContainsFunc(group, func(r *replicas.Replica) bool { return r.Ready() && !r.AwaitingAck() && !r.Outdated() }) {
			continue
		}
		v.Scaler.Starts.Succeeded()
		v.Pins.FailedOn = nil
		if allReady(group) { // A new version waits for all its replicas, so that it can take the old version's load.
			v.MarkLoaded()
		}
	}
}

func allReady(group []*replicas.Replica) bool {
	return !slices.ContainsFunc(group, func(r *replicas.Replica) bool { return !r.Ready() })
}

// snapshot describes a version to its scaler.
func snapshot(wanted []*replicas.Replica, recycling int, demand *pb.Demand, reportOverdue bool) autoscale.Snapshot {
	s := autoscale.Snapshot{
		Replicas:      make([]policy.Replica, len(wanted)),
		Recycling:     recycling,
		Queue:         policy.Queue{Calls: int(demand.GetQueued()), Stored: int(demand.GetJobs()), Waiting: demand.GetWaiting(), Offered: int(demand.GetKnownReplicas())},
		Running:       int(demand.GetRunning()),
		ReportOverdue: reportOverdue,
	}
	for i, r := range wanted {
		s.Replicas[i] = policy.Replica{Starting: !r.Ready(), Idle: r.Status.Idle.AsDuration(), CallAge: r.Status.CallAge.AsDuration(), Busy: r.Busy}
	}
	return s
}

// colocations maps each colocated function to the function that it should share a node with.
// Each follows the first of its group by name, so that no two chase each other.
func colocations(functions []*catalog.Function) map[string]string {
	follows := map[string]string{}
	for _, f := range functions {
		dag := f.Shown().Spec.Dag
		var group []string
		for _, step := range dag.GetColocate() {
			group = append(group, dag.Steps[dag.Index(step)].Function)
		}
		for _, name := range group {
			if first := slices.Min(group); first != name && (follows[name] == "" || first < follows[name]) {
				follows[name] = first
			}
		}
	}
	return follows
}

func (p *Planner) apply(in *input, actions placement.Actions, demand map[string]*pb.Demand) {
	for _, unpin := range actions.Unpins {
		p.replicas.Unpin(in.replicaOf[unpin.Replica], in.versionOf[unpin.For], unpin.Reason)
	}
	for _, pin := range actions.Pins {
		p.replicas.Pin(in.versionOf[pin.Version], in.nodeOf[pin.Node], pin.Reservation, pin.Reason)
	}
	unschedulable := map[*catalog.Version]bool{}
	p.pools.ClearDemand()
	for _, shortfall := range actions.Shortfalls {
		v := in.versionOf[shortfall.Version]
		demandState := p.pools.AddDemand(v, &shortfall, v.Demand(demand))
		if v.Shortfall.Reason, v.Shortfall.Unmet = shortfall.Reason, shortfall.Unmet; shortfall.Unmet == 0 {
			continue
		}
		if v.Shortfall.ShouldRecord(in.now) {
			p.record(&pb.Event{Kind: "limit", Function: v.Spec.Name, Reason: fmt.Sprintf("wants %d (%s), but %s", shortfall.Version.Want, shortfall.Version.Reason, shortfall.Reason)})
		}
		if unschedulable[v] = shortfall.Unschedulable; !shortfall.Unschedulable {
			continue
		}
		v.Shortfall.SetUnschedulable(true, in.now)
		if demandState == nodepool.Impossible {
			v.Shortfall.GiveUp(v.Scaler.Replacements.LostAt(), in.now)
		}
		// If there is no executor at all, one may be restarting, so even a deploy waits a little.
		if len(in.nodes) > 0 || v.Shortfall.TimedOut(in.now) {
			p.deployer.TryReject(v, noCapacity(v, v.Shortfall.Recorded()))
		}
	}
	for _, v := range in.versionOf {
		v.Shortfall.SetUnschedulable(unschedulable[v], in.now)
	}
}

func noCapacity(v *catalog.Version, cause string) *pb.Error {
	return pb.Errorf(pb.ErrNoCapacity, "%s has nowhere to run: %s", v.Spec.Name, cause)
}

// input is the input of one call of [placement.Plan], and the way back from its answer to the leader's records.
type input struct {
	now      time.Time
	nodes    []*placement.Node
	versions []*placement.Version

	byMember  map[*membership.Member]*placement.Node
	nodeOf    map[*placement.Node]*replicas.Node
	versionOf map[*placement.Version]*catalog.Version
	replicaOf map[uint64]*replicas.Replica
}

// newInput returns an input that has the nodes that take pins, and room for about so many versions.
func newInput(table *replicas.Table, versions int, now time.Time) *input {
	in := &input{
		now:       now,
		byMember:  map[*membership.Member]*placement.Node{},
		nodeOf:    map[*placement.Node]*replicas.Node{},
		versionOf: make(map[*placement.Version]*catalog.Version, versions),
		replicaOf: make(map[uint64]*replicas.Replica, 2*versions),
	}
	for _, n := range table.Nodes() {
		if !n.Member.Up() {
			continue
		}
		node := &placement.Node{
			Name:           n.Member.Name,
			Capacity:       n.Capacity(),
			CPUs:           int(n.Status().GetCpus()),
			LentCPUs:       len(n.Status().GetResources().GetWindow().GetCpus()),
			CPUUtilization: n.Status().GetCpuUtilization(),
			FreeMemory:     int64(cmp.Or(n.Status().GetAvailableMemory(), math.MaxInt64/2)),
			Files:          n.Status().GetLargestFiles(),
		}
		in.nodes, in.byMember[n.Member], in.nodeOf[node] = append(in.nodes, node), node, n
		for _, t := range n.Threads {
			switch r := t.Replica(); {
			case r == nil:
				if refused, excluded := t.Excluded(now); excluded {
					node.PendingReleases = append(node.PendingReleases, placement.PendingRelease{Reservation: refused, When: placement.AfterCall})
				}
			case t.Status.Kind == pb.CPU && table.Hung(r):
				node.Capacity.Threads++ // A hung replica's thread can be given twice, but its memory and its dedicated CPUs cannot.
				node.PendingReleases = append(node.PendingReleases, placement.PendingRelease{Reservation: r.Status.Reservation, When: placement.AfterLongCall})
			case !r.Wanted():
				node.FreeMemory += int64(r.Status.Memory)
				node.PendingReleases = append(node.PendingReleases, placement.PendingRelease{Reservation: r.Status.Reservation, When: placement.AvailableAfterUnpin(r.Status.CallAge.AsDuration())})
			}
		}
	}
	return in
}

// addVersion asks for the replicas that a scaler has decided on. It clears the shortfall that the last plan left.
func (in *input) addVersion(v *catalog.Version, wanted []*replicas.Replica, decision policy.Decision) *placement.Version {
	planned := &placement.Version{
		Function:      v.Spec.Name,
		Request:       resources.RequestOf(v.Spec.Options),
		Opportunistic: v.Spec.Options.GetOpportunistic(),
		Want:          decision.Replicas,
		Speculative:   max(0, decision.Replicas-decision.Needed),
		Worth:         decision.Worth,
		Startup:       v.Usage.Startup,
		Memory:        int64(v.Usage.Memory),
		Replicas:      make([]placement.Replica, 0, len(wanted)),
		Reason:        decision.Reason,
		Min:           int(v.Spec.Options.GetMinReplicas()),
		Profile:       v.Usage.CPU,
		Files:         v.Spec.LargestFiles,
		LastPinned:    v.Pins.Last,
	}
	if v.Spec.IsCanary() { // It must never hold the room that the stable version needs.
		planned.Min = 0
	}
	for _, m := range v.Pins.FailedOn {
		planned.FailedOn = append(planned.FailedOn, in.byMember[m])
	}
	for _, r := range wanted {
		in.replicaOf[r.Status.Id] = r
		planned.Replicas = append(planned.Replicas, placement.Replica{
			ID:          r.Status.Id,
			Node:        in.byMember[r.Thread.Node.Member],
			Reservation: r.Status.Reservation,
			Starting:    !r.Ready(),
			Idle:        r.Status.Idle.AsDuration(),
			CallAge:     r.Status.CallAge.AsDuration(),
			Blocked:     r.Status.Blocked,
			TurnEnded:   r.Ready() && in.now.Sub(r.ReadyAt()) >= placement.TurnLength(v.Usage.Startup),
		})
	}
	v.Shortfall.Reason, v.Shortfall.Unmet = "", 0
	in.versions, in.versionOf[planned] = append(in.versions, planned), v
	return planned
}

// addRollout asks for the replicas that a new version needs in order to take over from those of the old one.
func (in *input) addRollout(v *catalog.Version, wanted, old []*replicas.Replica) *placement.Version {
	atWork := 0
	for _, r := range old {
		if v.Spec.Previous != nil && r.Status.Idle.AsDuration() < time.Second {
			atWork++
		}
	}
	if v.Spec.IsCanary() {
		atWork = int(math.Ceil(float64(atWork) * v.Spec.CanaryShare))
	}
	planned := in.addVersion(v, wanted, autoscale.ForRollout(v.Spec, len(wanted), atWork, v.Phase() == catalog.Loaded))
	// A version that has shown that it loads may give way to the others of its deployment.
	if planned.Deploying = !v.WaitsForOthers(); !planned.Deploying {
		planned.Min = 0
	}
	return planned
}
