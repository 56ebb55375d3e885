package monitor

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/cluster/member"
	"github.com/hotpin/hotpin/internal/cluster/resources"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
	"github.com/hotpin/hotpin/monitor/nodepool"
	"github.com/hotpin/hotpin/monitor/placement"
)

const (
	// limitRepeat keeps a limit that goes on holding from filling the events.
	limitRepeat = 30 * time.Second
)

// round is one pass of planning: a snapshot, and the way back from it to the core's records.
type round struct {
	*core
	nodes     map[*memberRecord]*placement.Node
	executors map[*placement.Node]*memberRecord
	versions  map[*placement.Claim]*version
	byID      map[uint64]*replica
	claims    []*placement.Claim
}

// plan asks the policy how many replicas each function should have and placement where, and acts on the answer.
func (c *core) plan(awake []*function) {
	c.reportLate = slices.ContainsFunc(c.members, func(m *memberRecord) bool { return c.now.Sub(m.lastReport) > 2*member.ReportInterval })
	live, demand := c.liveReplicas(), c.totalDemand()
	limited := c.limitedReplicas(live)
	c.noteLoaded(awake, live)
	for _, r := range live[nil] {
		c.unpin(r, fmt.Sprintf("version %d has been replaced or deleted", r.Version))
	}
	awake = slices.DeleteFunc(slices.Clone(awake), func(f *function) bool { return f.removed })
	p := &round{
		core:      c,
		nodes:     map[*memberRecord]*placement.Node{},
		executors: map[*placement.Node]*memberRecord{},
		versions:  make(map[*placement.Claim]*version, len(live)),
		byID:      make(map[uint64]*replica, 2*len(live)),
	}
	nodes := p.surveyNodes()
	beside, awaited := companions(awake), c.awaitedVersions()
	for _, f := range awake {
		if v := f.current; v.mayRun() && v.Dag == nil {
			decision := c.decide(f, live[v], demand[f.name])
			if limit := int(v.Options.GetMaxReplicas()); limit > 0 {
				decision.Replicas = min(decision.Replicas, len(live[v])+max(0, limit-len(limited[v])))
			}
			if decision.Replicas > 0 || live[v] != nil || v.held != "" {
				claim := p.claim(v, live[v], decision)
				claim.Queued, claim.Beside, claim.Awaited = demand[f.name].GetQueued() > 0, beside[f.name], slices.Contains(awaited, v)
			}
		}
		if v := f.deploying; v != nil && v.Dag == nil {
			p.claimRoomToDeploy(v, live[v], live[f.current]).Beside = beside[f.name]
		}
	}
	p.apply(placement.Plan(p.claims, nodes), demand)
	c.findDeadlocks(awake, limited, demand)
}

// claimRoomToDeploy asks for as many replicas of a new version as the old one has at work.
func (p *round) claimRoomToDeploy(v *version, replicas, old []*replica) *placement.Claim {
	want := len(replicas)
	if !v.loaded {
		working := slices.DeleteFunc(slices.Clone(old), func(r *replica) bool { return v.Previous == nil || r.Idle.AsDuration() >= time.Second })
		want = max(1, want, min(len(working), cmp.Or(int(v.Options.GetMaxReplicas()), math.MaxInt)))
	}
	claim := p.claim(v, replicas, policy.Decision{Replicas: want, Needed: want, Reason: fmt.Sprintf("deploying version %d", v.Version)})
	// Having shown that it loads, it may give way to the others of its deployment.
	if claim.Deploying = !v.loaded || v.deployment.loaded(); !claim.Deploying {
		claim.Min = 0
	}
	return claim
}

// surveyNodes returns the executors that take pins.
func (p *round) surveyNodes() (nodes []*placement.Node) {
	for _, m := range p.tier(pb.Executor) {
		if m.state != pb.MemberUp {
			continue
		}
		node := &placement.Node{
			Name:           m.Name,
			Capacity:       m.capacity(),
			CPUs:           int(m.node.GetCpus()),
			Lent:           len(m.node.GetResources().GetWindow().GetCpus()),
			CPUUtilization: m.node.GetCpuUtilization(),
			FreeMemory:     int64(cmp.Or(m.node.GetAvailableMemory(), math.MaxInt64/2)),
		}
		nodes, p.nodes[m], p.executors[node] = append(nodes, node), node, m
		for _, t := range m.threads {
			switch r := t.replica; {
			case r == nil && p.now.Before(t.shunnedUntil):
				node.Vacancies = append(node.Vacancies, placement.Vacancy{Grant: t.refused, When: placement.Later})
			case r != nil && t.Kind == pb.CPU && p.isWrittenOff(r):
				node.Capacity.Threads++ // Its memory and its dedicated CPUs cannot be given twice, but its thread can.
				node.Vacancies = append(node.Vacancies, placement.Vacancy{Grant: r.Grant, When: placement.Someday})
			case r != nil && r.leaving:
				node.FreeMemory += int64(r.Memory)
				node.Vacancies = append(node.Vacancies, placement.Vacancy{Grant: r.Grant, When: placement.Leaving(r.CallAge.AsDuration())})
			}
		}
	}
	return nodes
}

func (p *round) claim(v *version, replicas []*replica, decision policy.Decision) *placement.Claim {
	claim := &placement.Claim{
		Function:      v.Name,
		Needs:         resources.RequestOf(v.Options),
		Opportunistic: v.Options.GetOpportunistic(),
		Want:          decision.Replicas,
		Hopeful:       max(0, decision.Replicas-decision.Needed),
		Worth:         decision.Worth,
		Startup:       v.startup,
		Memory:        int64(v.memory),
		Replicas:      make([]placement.Replica, 0, len(replicas)),
		Reason:        decision.Reason,
		Min:           int(v.Options.GetMinReplicas()),
		Profile:       v.profile,
		LastPinned:    v.lastPinned,
	}
	for _, m := range v.failedOn {
		claim.FailedOn = append(claim.FailedOn, p.nodes[m])
	}
	for _, r := range replicas {
		p.byID[r.Id] = r
		claim.Replicas = append(claim.Replicas, placement.Replica{
			ID:       r.Id,
			Node:     p.nodes[r.thread.node],
			Grant:    r.Grant,
			Starting: !r.ready(),
			Idle:     r.Idle.AsDuration(),
			CallAge:  r.CallAge.AsDuration(),
			Blocked:  r.Blocked,
			TurnOver: r.ready() && p.now.Sub(r.readyAt) >= placement.Turn(v.startup),
		})
	}
	v.held, v.unmet = "", 0
	p.claims, p.versions[claim] = append(p.claims, claim), v
	return claim
}

func (p *round) apply(actions placement.Actions, demand map[string]*pb.Demand) {
	for _, unpin := range actions.Unpins {
		r := p.byID[unpin.Replica]
		if v := p.versions[unpin.For]; v != nil && v.Name == r.Function && v.deployment != nil {
			v.displaced++
			r.displaced = true
		}
		p.unpin(r, unpin.Reason)
	}
	for _, pin := range actions.Pins {
		p.pin(p.versions[pin.Claim], p.executors[pin.Node].vacantThread(pin.Grant.ThreadKind(), p.now), pin.Grant, pin.Reason)
	}
	hopeless := map[*version]bool{}
	p.waiting = nil
	for _, limit := range actions.Limits {
		v := p.versions[limit.Claim]
		prospect := p.askForNodes(v, &limit, demand[v.Name])
		if v.held, v.unmet = limit.Reason, limit.Unmet; limit.Unmet > 0 {
			p.noteLimit(v, limit, prospect == nodepool.Impossible)
			hopeless[v] = limit.Hopeless
		}
	}
	for _, v := range p.versions {
		if !hopeless[v] {
			v.hopelessSince = time.Time{}
		}
	}
}

func (p *round) noteLimit(v *version, limit placement.Limit, impossible bool) {
	claim := limit.Claim
	if limit.Hopeless && v.hopelessSince.IsZero() {
		v.hopelessSince = p.now
	}
	if limit.Hopeless && impossible && p.now.Sub(v.lostAt) >= capacityPatience { // Unless its executor may be restarting.
		v.hopelessSince = p.now.Add(-capacityPatience)
	}
	if limit.Reason != v.limit || p.now.Sub(v.limitAt) >= limitRepeat {
		v.limit, v.limitAt = limit.Reason, p.now
		p.record(&pb.Event{Kind: "limit", Function: v.Name, Reason: fmt.Sprintf("wants %d (%s), but %s", claim.Want, claim.Reason, limit.Reason)})
	}
	// With no executor at all, one may be restarting, so even a deploy waits a little.
	if limit.Hopeless && (len(p.nodes) > 0 || v.outOfPatience(p.now)) {
		if f := p.functions[v.Name]; f != nil && f.deploying == v && !f.writing {
			p.reject(f, v.noCapacity())
		}
	}
}
