package monitor

import (
	"fmt"
	"slices"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// memberRecord is one incarnation of a member, as it last reported.
type memberRecord struct {
	*pb.Member
	peer               peer
	state              pb.MemberState
	joined, lastReport time.Time
	warnings           []string
	store              *pb.StoreSummary // A storage member's.

	node    *pb.NodeStatus // Of an executor.
	demand  []*pb.Demand   // Of a scheduler.
	held    []string       // Of a scheduler: the temporary functions that its clients hold.
	leads   uint64         // Of a monitor: the epoch that it says it leads in.
	failing bool           // Of a storage member: its store did not answer.

	charge
}

// charge is what only a leader keeps of a member.
type charge struct {
	threads   []*thread
	hasRoutes bool
	drains    []func(*pb.Message) // Requests that are answered when it has gone.
}

func (c *core) report(from peer, report *pb.Report) {
	if report.Member == nil || c.isSelf(report.Member) {
		return
	}
	if report.Protocol != pb.Protocol {
		from.Send(pb.Respond(0, pb.Errorf(pb.ErrInvalid, "%s speaks protocol %d, and the cluster speaks %d; run the same release of hotpin as %s",
			report.Member.Name, report.Protocol, pb.Protocol, c.self.Name)))
		return
	}
	c.noteHeard()
	c.hear(report.Epoch)
	m := c.identify(from, report)
	if m == nil {
		return
	}
	if c.leading() && m.Tier == pb.Executor && m.state == pb.MemberUp && report.State == pb.MemberDraining && m.drains == nil {
		c.record(&pb.Event{Kind: "drain", Member: m.Name, Reason: "it was signalled to stop"})
	}
	if c.leading() {
		c.noteResources(m, m.node.GetResources(), report.Node.GetResources())
	}
	stateChanged := m.state != report.State
	m.lastReport, m.state, m.warnings, m.store = c.now, report.State, report.Warnings, report.Store
	if c.leading() && stateChanged && m.Tier == pb.Scheduler && m.state == pb.MemberDraining {
		c.sendDirectories()
	}
	m.node, m.demand, m.held, m.leads = report.Node, report.Demand, report.Held, 0
	if report.Leading {
		m.leads = report.Epoch
	}
	if m.Tier == pb.Scheduler {
		c.noteActivity(report.Tallies)
	}
	if c.leading() {
		c.takeNodeStatus(m)
		c.learnArrivals(m)
	}
	if report.State == pb.MemberLeft {
		c.drop(m, &pb.Departure{Reason: "left: it was asked to stop, and finished its work"})
	} else if m.Tier == pb.Storage {
		c.askLease(m)
	}
}

// identify returns the record of a report's sender, which joins if it is new, or nil if the report does not count.
func (c *core) identify(from peer, report *pb.Report) *memberRecord {
	incarnation := report.Member.Incarnation
	if m := c.byPeer[from]; m != nil {
		if m.Incarnation == incarnation {
			return m
		}
		c.drop(m, &pb.Departure{Lost: true, Reason: "lost: it came back as a new incarnation"})
	}
	if departure, ok := c.departed.Get(incarnation); ok {
		if c.leading() { // Every tier has written it off, so it must join as a new incarnation.
			from.Send(&pb.Message{Epoch: c.epoch, Body: &pb.Message_Departure{Departure: departure}})
		}
		return nil
	}
	if report.State == pb.MemberLeft || c.member(incarnation) != nil { // A second connection counts once the first is given up.
		return nil
	}
	m := &memberRecord{Member: report.Member, peer: from, state: report.State, joined: c.now}
	c.members, c.byPeer[from] = append(c.members, m), m
	c.missing.Remove(incarnation)
	if c.leading() {
		c.welcome(m)
	}
	return m
}

func (c *core) welcome(joined *memberRecord) {
	c.brief(joined)
	c.record(joinEvent(joined))
	c.restartPeriods()
	for _, m := range c.members {
		if m != joined && (m.Tier != pb.Executor || isInDirectory(joined.Tier)) {
			c.sendDirectory(m, joined.Member)
		}
	}
	if joined.Tier == pb.Storage {
		c.retryFetches()
	}
}

func joinEvent(m *memberRecord) *pb.Event {
	return &pb.Event{Kind: "join", Member: m.Name, Reason: fmt.Sprintf("%s at %s, pid %d", m.Tier.Word(), m.Address, m.Pid)}
}

// brief is the first that a member hears from a leader.
func (c *core) brief(to *memberRecord) {
	everyone := []*pb.Member{c.self}
	for _, m := range c.members {
		if m != to {
			everyone = append(everyone, m.Member)
		}
	}
	c.sendDirectory(to, everyone...)
	if to.Tier == pb.Monitor {
		c.tell(to, &pb.Message{Body: &pb.Message_History{History: &pb.History{Complete: true, Events: c.history()}}})
	}
}

func (c *core) sendDirectories() {
	for _, m := range c.members {
		c.sendDirectory(m)
	}
}

func (c *core) sendDirectory(to *memberRecord, joined ...*pb.Member) {
	directory := &pb.Directory{Routing: c.routing()}
	for _, m := range c.tier(pb.Storage) {
		directory.Storage = append(directory.Storage, m.Address)
	}
	directory.StorageExpected = directory.Storage == nil && c.storageLeft
	for _, m := range c.tier(pb.Scheduler) {
		directory.Schedulers = append(directory.Schedulers, m.Address)
	}
	if isInDirectory(to.Tier) {
		directory.Joined = joined
	}
	c.tell(to, &pb.Message{Body: &pb.Message_Directory{Directory: directory}})
}

// isInDirectory reports whether a tier takes requests from other members. Those tiers also keep a roster.
func isInDirectory(tier pb.Tier) bool { return tier == pb.Scheduler || tier == pb.Storage }

func (c *core) member(incarnation uint64) *memberRecord {
	if i := slices.IndexFunc(c.members, func(m *memberRecord) bool { return m.Incarnation == incarnation }); i >= 0 {
		return c.members[i]
	}
	return nil
}

func (c *core) tier(tier pb.Tier) (members []*memberRecord) {
	for _, m := range c.members {
		if m.Tier == tier {
			members = append(members, m)
		}
	}
	return members
}
