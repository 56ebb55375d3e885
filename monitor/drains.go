package monitor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hotpin/hotpin/internal/base/spelling"
	"github.com/hotpin/hotpin/internal/cluster/resources"
	pb "github.com/hotpin/hotpin/messages"
)

// lastResortPause spaces the pins of one version on a draining node, in case they fail.
const lastResortPause = time.Second

// drain asks a member to leave, and replies when it has.
func (c *core) drain(drain *pb.Drain, reply func(*pb.Message)) {
	self := &memberRecord{Member: c.self, state: pb.MemberUp}
	m, err := c.findDrainable(append([]*memberRecord{self}, c.members...), drain.Member)
	if m == nil {
		reply(pb.Respond(0, err))
		return
	}
	if m.drains == nil && m.state == pb.MemberUp {
		c.record(&pb.Event{Kind: "drain", Member: m.Name, Reason: "a client asked"})
	}
	if m == self {
		c.leave() // The scheduler asks again, and the next leader answers.
		return
	}
	m.drains = append(m.drains, reply)
	c.tell(m, &pb.Message{Body: &pb.Message_Drain{Drain: drain}})
}

// findDrainable returns the member of a name. With neither a member nor an error, it has left already.
func (c *core) findDrainable(everyone []*memberRecord, name string) (*memberRecord, error) {
	named := slices.DeleteFunc(slices.Clone(everyone), func(m *memberRecord) bool { return m.Name != name })
	if len(named) > 1 {
		return nil, pb.Errorf(pb.ErrInvalid, "%d members are named %s; send SIGTERM to the one that you mean, and give each its own --name", len(named), name)
	}
	if len(named) == 0 {
		for _, departure := range slices.Backward(c.departed.Values()) {
			if departure.Member.Name == name && departure.Lost {
				return nil, pb.Errorf(pb.ErrNotFound, "%s is gone already (%s)", name, departure.Reason)
			} else if departure.Member.Name == name {
				return nil, nil
			}
		}
		var names []string
		for _, m := range everyone {
			names = append(names, m.Name)
		}
		if meant := spelling.Closest(name, names); meant != "" {
			return nil, pb.Errorf(pb.ErrNotFound, "no member %q; did you mean %q?", name, meant)
		}
		slices.Sort(names)
		return nil, pb.Errorf(pb.ErrNotFound, "no member %.128q; the members are %s", name, strings.Join(names, ", "))
	}
	m := named[0]
	stays := func(other *memberRecord) bool {
		return other != m && other.Tier == m.Tier && other.state == pb.MemberUp && other.drains == nil
	}
	if m.Tier != pb.Executor && !slices.ContainsFunc(everyone, stays) {
		return nil, pb.Errorf(pb.ErrInvalid, "%s is the last %s, and the cluster needs one; start another first, or stop everything with `hotpin down`", name, m.Tier.Word())
	}
	return m, nil
}

// routing is the state of the scheduler tier: up if any scheduler is, draining if all are, and unset if there is none.
func (c *core) routing() (state pb.MemberState) {
	for _, m := range c.members {
		if m.Tier == pb.Scheduler && state != pb.MemberUp {
			state = m.state
		}
	}
	return state
}

func (m *memberRecord) answerDrains(err error) {
	for _, reply := range m.drains {
		reply(pb.Respond(0, err))
	}
}

// departThreads tells each thread of a draining executor to depart, once its
// replica can be spared, and releases the node on the last ack.
func (c *core) departThreads() {
	draining := slices.DeleteFunc(c.tier(pb.Executor), func(m *memberRecord) bool { return m.state != pb.MemberDraining })
	if len(draining) == 0 {
		return
	}
	live, demand := c.liveReplicas(), c.totalDemand()
	for _, m := range draining {
		hasCallers := slices.ContainsFunc(m.threads, func(t *thread) bool { return t.replica != nil && !t.replica.lastResort })
		for _, t := range m.threads {
			switch r := t.replica; {
			case t.departing, r != nil && r.lastResort && hasCallers:
			case r == nil || r.lastResort || !r.serving() || c.canSpare(r, live, demand):
				c.departThread(t)
			}
		}
		if hasCallers {
			c.pinAwaited(m)
		}
	}
}

// pinAwaited starts on a draining node the functions that its calls wait for, if they can run nowhere else.
func (c *core) pinAwaited(m *memberRecord) {
	for _, t := range m.threads {
		if t.replica == nil {
			continue
		}
		for _, v := range c.awaitedBy(t.replica) {
			if v.Dag != nil || c.now.Sub(v.lastPinned) < lastResortPause || c.hasProspect(v) {
				continue
			}
			left := m.freeRoom()
			if grant, fits := left.Fit(resources.RequestOf(v.Options)); fits {
				c.pin(v, m.vacantThread(grant.ThreadKind(), c.now), grant, fmt.Sprintf("a call on %s, which is leaving, waits for it", m.Name))
			}
		}
	}
}

// hasProspect reports whether a version has a replica that takes calls or is starting, or fits on an executor that stays.
func (c *core) hasProspect(v *version) bool {
	for r := range c.replicas() {
		if c.versionOf(r) == v && (r.serving() || (r.State == pb.ReplicaStarting && !r.thread.departing)) {
			return true
		}
	}
	return slices.ContainsFunc(c.tier(pb.Executor), func(m *memberRecord) bool {
		all := m.capacity()
		return m.state == pb.MemberUp && all.Fits(resources.RequestOf(v.Options))
	})
}

func (m *memberRecord) freeRoom() resources.Capacity {
	left := m.capacity()
	for _, t := range m.threads {
		if t.replica != nil {
			left.Take(t.replica.Grant)
		}
	}
	return left
}

// canSpare reports whether a draining node's replica has been replaced, as far as it can be.
func (c *core) canSpare(r *replica, live map[*version][]*replica, demand map[string]*pb.Demand) bool {
	v := c.versionOf(r)
	switch {
	case v == nil:
		return true
	case slices.ContainsFunc(live[v], func(other *replica) bool { return !other.ready() }):
		return false
	case v.lost == 0:
		return true
	case len(live[v]) > 0:
		return v.held != ""
	default: // With nowhere else to run, it serves the calls that are waiting. The jobs in storage can wait for another node.
		return (!v.hopelessSince.IsZero() || (v.held != "" && v.unmet == 0)) && demand[v.Name].GetQueued() == demand[v.Name].GetStored()
	}
}

func (c *core) departThread(t *thread) {
	t.departing = true
	c.request(t.node, &pb.Message{Body: &pb.Message_DepartThread{DepartThread: &pb.DepartThread{Thread: t.Id}}}, func(response *pb.Message) {
		t.departed = t.departing && response.Err() == nil
		if threads := t.node.threads; !slices.ContainsFunc(threads, func(t *thread) bool { return !t.departed }) {
			c.drop(t.node, &pb.Departure{Reason: fmt.Sprintf("left: all %d of its threads acknowledged their departure", len(threads))})
		}
	})
}
