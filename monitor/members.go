package monitor

import (
	"fmt"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// memberRecord is one incarnation of a member.
type memberRecord struct {
	*pb.Member
	peer       peer
	state      pb.MemberState
	lastReport time.Time

	// Of an executor.
	threads        []*thread
	cpus           int
	cpuUtilization float64

	// Of a scheduler.
	demand    []*pb.Demand
	hasRoutes bool
}

func (c *core) report(from peer, report *pb.Report) {
	incarnation := report.GetMember().GetIncarnation()
	if departure, ok := c.departed.Get(incarnation); ok {
		// Every tier has written it off, so it must join as a new incarnation.
		from.Send(&pb.Message{Body: &pb.Message_Departure{Departure: departure}})
		return
	}
	m := c.byPeer[from]
	if m == nil {
		if report.Member == nil || report.State == pb.MemberLeft {
			return
		}
		m = c.join(from, report.Member)
	}
	m.lastReport, m.state = c.now, report.State
	c.takeNodeStatus(m, report.Node)
	c.takeDemand(m, report.Demand)
	if report.State == pb.MemberLeft {
		c.depart(m, &pb.Departure{Reason: "left: it was asked to stop, and finished its work"})
	}
}

func (c *core) join(from peer, identity *pb.Member) *memberRecord {
	m := &memberRecord{Member: identity, peer: from, state: pb.MemberUp}
	c.members = append(c.members, m)
	c.byPeer[from] = m
	c.record(&pb.Event{Kind: "join", Member: m.Name, Reason: fmt.Sprintf("%s at %s, pid %d", m.Tier.Word(), m.Address, m.Pid)})
	c.restartPeriods()
	if m.Tier == pb.Storage {
		c.sendDirectory(c.members...)
		c.loadFunctions(m)
	} else {
		c.sendDirectory(m)
	}
	return m
}

func (c *core) tier(tier pb.Tier) (members []*memberRecord) {
	for _, m := range c.members {
		if m.Tier == tier {
			members = append(members, m)
		}
	}
	return members
}

func (c *core) sendDirectory(to ...*memberRecord) {
	directory := &pb.Directory{}
	for _, m := range c.tier(pb.Storage) {
		directory.Storage = append(directory.Storage, m.Address)
	}
	for _, m := range to {
		m.peer.Send(&pb.Message{Body: &pb.Message_Directory{Directory: directory}})
	}
}

func (c *core) takeDemand(m *memberRecord, demand []*pb.Demand) {
	m.demand = demand
	for _, d := range demand {
		if f := c.functions[d.Function]; f != nil && f.current != nil && d.Arrivals > 0 {
			f.current.meter.Period.Arrivals += int(d.Arrivals)
			f.current.lastArrival = c.now
		}
	}
}

// totalDemand sums the schedulers' latest reports, by function.
func (c *core) totalDemand() map[string]*pb.Demand {
	totals := map[string]*pb.Demand{}
	for _, m := range c.members {
		for _, d := range m.demand {
			total := totals[d.Function]
			if total == nil {
				total = &pb.Demand{}
				totals[d.Function] = total
			}
			total.Queued += d.Queued
			total.Running += d.Running
			if d.Waiting {
				total.Waiting, total.Offered = true, max(total.Offered, d.Offered)
			}
		}
	}
	return totals
}
