package monitor

import (
	"fmt"
	"time"

	"github.com/sirupsen/logrus"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
	"github.com/hotpin/hotpin/monitor/election"
	"github.com/hotpin/hotpin/monitor/history"
	"github.com/hotpin/hotpin/monitor/membership"
	"github.com/hotpin/hotpin/monitor/provision"
)

// settings are what a core is given, and passes on to each of its terms as leader.
type settings struct {
	heartbeatTimeout time.Duration
	policy           policy.Policy
	pools            Pools
	spawn            provision.Spawn
	drainSelf        func()
	log              logrus.FieldLogger
	// now returns the time at which the event loop last woke. Nothing beneath the core reads any other clock.
	now func() time.Time
}

// core is a monitor without its sockets and its clock. It passes each message to the part that owns it.
type core struct {
	settings settings
	members  *membership.Table
	election *election.Election
	history  *history.History
	pinTimes *pb.CallStats // How long pins have taken, in all this monitor's terms as leader.
	leader   *leader       // Nil on a standby.
}

func newCore(self *pb.Member, s settings) *core {
	c := &core{settings: s, members: membership.NewTable(self, s.heartbeatTimeout, s.now), pinTimes: &pb.CallStats{}}
	c.election = election.New(c.members, c, s.log)
	c.history = history.New(s.log, s.now, func(m *pb.Message) {
		for _, standby := range c.members.OfTier(pb.Monitor) {
			standby.Tell(m)
		}
	})
	return c
}

// handle takes one message, and reports false if it is not for a monitor.
func (c *core) handle(from membership.Peer, m *pb.Message) bool {
	switch body := m.Body.(type) {
	case *pb.Message_Report:
		c.takeReport(from, body.Report)
	case *pb.Message_Output:
		if c.mayExist(body.Output.Function) {
			c.history.AddOutput(body.Output)
		}
	case *pb.Message_Response:
		if sender := c.members.ByPeer(from); sender != nil {
			sender.TakeResponse(m)
		}
	default:
		if pb.KindOf(m).Tier != pb.Monitor {
			return false
		}
		if c.leader.isReady() {
			c.leader.serve(from, m)
		} else {
			from.Send(pb.Respond(m.Id, pb.RetryElsewhere(pb.FailoverSafe, "no monitor is ready to lead: %s has yet to hear from storage and the executors; try again", c.members.Self.Name)))
		}
	}
	return true
}

// mayExist reports whether a function's history is worth keeping. Only a leader that is ready can know that a function is gone.
func (c *core) mayExist(function string) bool {
	return !c.leader.isReady() || c.leader.catalog.Get(function) != nil
}

func (c *core) takeReport(from membership.Peer, report *pb.Report) {
	if report.Member == nil || c.members.IsSelf(report.Member) {
		return
	}
	if report.Protocol != pb.Protocol {
		from.Send(pb.Respond(0, pb.Errorf(pb.ErrInvalid, "%s speaks protocol %d, and the cluster speaks %d; run the same release of hotpin as %s",
			report.Member.Name, report.Protocol, pb.Protocol, c.members.Self.Name)))
		return
	}
	c.members.MarkHeard()
	c.election.ObserveEpoch(report.Epoch)
	if m := c.members.ByPeer(from); m != nil && m.Identity.Incarnation != report.Member.Incarnation {
		c.drop(m, &pb.Departure{Lost: true, Reason: "lost: it came back as a new incarnation"})
	}
	m, previous := c.members.Update(from, report)
	if m == nil {
		return
	}
	if m.Tier == pb.Scheduler { // Standbys keep the activity too, so that it outlives the leader.
		for _, stats := range report.CallStats {
			if c.mayExist(stats.Function) {
				c.history.Activity.Add(stats)
			}
		}
		c.history.Activity.Sample(c.settings.now(), c.levels)
	}
	if c.leader != nil {
		c.leader.takeReport(m, previous)
	}
	if report.State == pb.MemberLeft {
		c.drop(m, &pb.Departure{Reason: "left: it was asked to stop, and finished its work"})
	} else if m.Tier == pb.Storage {
		c.election.RequestLease(m)
	}
}

// takeHistory takes the events that a leader sends to its standbys. A monitor that leads ignores them, because they come from its predecessor.
func (c *core) takeHistory(events *pb.History) {
	if c.leader == nil {
		c.history.Replicate(events)
	}
}

// takeDeparture takes a departure that a leader has announced. A monitor that leads ignores that too.
func (c *core) takeDeparture(departure *pb.Departure) {
	if c.leader == nil {
		c.members.TakeDeparture(departure)
	}
}

func (c *core) disconnected(from membership.Peer) {
	if m := c.members.ByPeer(from); m != nil {
		c.drop(m, &pb.Departure{Lost: true, Reason: "lost: its connection closed"})
	}
}

// drop acts on a departure that this monitor has seen for itself.
func (c *core) drop(m *membership.Member, departure *pb.Departure) {
	departure.Member = m.Identity
	c.members.Remove(m)
	if c.leader != nil {
		c.leader.releaseMember(m, departure)
	} else if !c.members.Partitioned() {
		c.members.AddPending(departure)
		// A leader that fell silent keeps its lease, because it may only be out of this monitor's reach.
		if epoch := m.LeaderEpoch(); epoch != 0 && c.members.Silence(m) <= membership.PartitionTimeout {
			c.election.Vacate(epoch)
		}
	}
	m.FailRequests()
}

// setSelf follows the monitor's own identity, which changes when a leader has declared it lost.
func (c *core) setSelf(self *pb.Member) {
	if self.Incarnation != c.members.Self.Incarnation {
		c.election.Resign()
	}
	c.members.Self = self
}

// step does what the messages so far and the time call for.
func (c *core) step() {
	for _, m := range c.members.TimedOut() {
		c.drop(m, &pb.Departure{Lost: true, Reason: fmt.Sprintf("lost: silent for its heartbeat-timeout of %s", c.settings.heartbeatTimeout)})
	}
	if c.leader != nil {
		c.leader.step()
	}
}

// untilNextStep returns how long the core can wait if no message comes.
func (c *core) untilNextStep() time.Duration {
	wait := maxStepInterval
	limit := func(left time.Duration) {
		if left > 0 {
			wait = min(wait, left)
		}
	}
	for _, m := range c.members.All() {
		limit(c.settings.heartbeatTimeout - c.members.Silence(m))
	}
	if c.leader != nil {
		for _, deadline := range c.leader.deadlines() {
			limit(deadline.Sub(c.settings.now()))
		}
	}
	return wait
}

// TakeOver implements [election.Candidate].
func (c *core) TakeOver() { c.leader = newLeader(c.settings, c.members, c.history, c.pinTimes, c.drop) }

// StepDown implements [election.Candidate].
func (c *core) StepDown() {
	c.leader.stop()
	c.leader = nil
}

// LeaseRenewed implements [election.Candidate].
func (c *core) LeaseRenewed(storage *membership.Member, mark string) {
	c.leader.catalog.Sync(storage, mark)
	c.leader.pools.Load(storage)
}

// StoreRecovered implements [election.Candidate].
func (c *core) StoreRecovered() {
	if c.leader != nil {
		c.leader.catalog.StorageReturned()
	}
}
