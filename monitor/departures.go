package monitor

import (
	"fmt"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/cluster/member"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// deafAfter is how long no member at all may be heard before the monitor
	// takes the silence for its own: it was frozen, or is cut off.
	deafAfter = 3 * member.ReportInterval / 2
	// checkInterval is the time between membership checks.
	checkInterval = 3 * time.Second
)

// absence is a departure that the leader announces when it is due, unless the member reports first.
type absence struct {
	*pb.Departure
	due time.Time
}

func (c *core) deaf() bool { return c.now.Sub(c.lastHeard) > deafAfter }

func (c *core) noteHeard() {
	if c.deaf() {
		for _, m := range c.members {
			m.lastReport = m.lastReport.Add(c.now.Sub(c.lastHeard))
		}
	}
	c.lastHeard = c.now
}

// thaw keeps a monitor that was frozen from judging anything by the time that has passed, until the members have reported again.
func (c *core) thaw(frozen time.Duration) {
	for r := range c.replicas() {
		r.pinnedAt = r.pinnedAt.Add(frozen)
	}
	if frozen > deafAfter {
		c.idleUntil = c.now.Add(deafAfter)
	}
}

func (c *core) disconnected(from peer) {
	if m := c.byPeer[from]; m != nil {
		c.drop(m, &pb.Departure{Lost: true, Reason: "lost: its connection closed"})
	}
}

func (c *core) dropSilentMembers() {
	for _, m := range slices.Clone(c.members) {
		if !c.deaf() && c.now.Sub(m.lastReport) >= c.heartbeatTimeout {
			c.drop(m, &pb.Departure{Lost: true, Reason: fmt.Sprintf("lost: silent for its heartbeat-timeout of %s", c.heartbeatTimeout)})
		}
	}
}

// drop acts on a departure that this monitor has seen for itself.
func (c *core) drop(gone *memberRecord, departure *pb.Departure) {
	departure.Member = gone.Member
	c.forget(gone)
	switch {
	case c.leading():
		c.announce(departure)
		c.writeOff(gone, departure)
	case !c.deaf(): // If the leader is about to go too, this one will have to say it.
		c.missing.Add(gone.Incarnation, absence{departure, c.now})
		if gone.leads != 0 && c.now.Sub(gone.lastReport) <= deafAfter { // One that fell silent may only be out of this one's reach.
			c.vacate(gone.leads)
		}
	}
	c.failRequests(gone)
}

func (c *core) forget(gone *memberRecord) {
	c.members = slices.DeleteFunc(c.members, func(m *memberRecord) bool { return m == gone })
	delete(c.byPeer, gone.peer)
}

// writeOff makes up for what a departed member had.
func (c *core) writeOff(gone *memberRecord, departure *pb.Departure) {
	for _, t := range gone.threads {
		if t.replica != nil {
			c.lose(t.replica, fmt.Sprintf("replacing the replica on %s, which departed", gone.Name))
		}
	}
	c.restartPeriods()
	if gone.Tier == pb.Storage {
		c.storageLeft = !departure.Lost
	}
	if isInDirectory(gone.Tier) {
		c.sendDirectories()
	}
	if departure.Lost {
		gone.answerDrains(pb.Errorf(pb.ErrCrashed, "%s is gone, but did not finish its drain (%s)", gone.Name, departure.Reason))
	} else {
		gone.answerDrains(nil)
	}
}

// announce tells the storage, routing and monitor tiers of a departure, until each member acknowledges.
func (c *core) announce(departure *pb.Departure) {
	c.missing.Remove(departure.Member.Incarnation)
	c.departed.Add(departure.Member.Incarnation, departure)
	if departure.Lost {
		c.counts.losses[departure.Member.Tier]++
	}
	// Dropping the member is the monitor tier's part, so this monitor's ack is the first.
	event := c.record(&pb.Event{Kind: "departure", Member: departure.Member.Name, Reason: departure.Reason, AckedBy: []string{c.self.Name}})
	for _, m := range c.members {
		if m.Tier == pb.Executor {
			continue
		}
		notice := c.request(m, &pb.Message{Body: &pb.Message_Departure{Departure: departure}}, func(response *pb.Message) {
			if response.Err() == nil {
				event.AckedBy = append(event.AckedBy, m.Name)
				c.share(event)
			}
		})
		notice.repeatAt = c.now.Add(repeatInterval)
	}
}

// takeDeparture is a standby's part in the leader's announcement.
func (c *core) takeDeparture(departure *pb.Departure) {
	if c.leading() {
		return // It is the last word of a predecessor.
	}
	incarnation := departure.GetMember().GetIncarnation()
	c.missing.Remove(incarnation)
	c.departed.Add(incarnation, departure)
	if gone := c.member(incarnation); gone != nil {
		c.forget(gone)
		c.failRequests(gone)
	}
}

func (c *core) announceMissing() {
	for _, a := range c.missing.Values() {
		if !c.now.Before(a.due) {
			c.announce(a.Departure)
		}
	}
}

// checkMembership finds the members that others still count on, and that went while no leader was watching.
func (c *core) checkMembership() {
	if c.now.Sub(c.checkedAt) < checkInterval {
		return
	}
	c.checkedAt = c.now
	for _, m := range c.members {
		if isInDirectory(m.Tier) && !awaits(c, m, (*pb.Message).GetGetMembership) {
			c.request(m, &pb.Message{Body: &pb.Message_GetMembership{GetMembership: &pb.GetMembership{}}}, func(response *pb.Message) {
				for _, listed := range response.GetResponse().GetMembership().GetMembers() {
					c.checkListed(m, listed)
				}
			})
		}
	}
}

func (c *core) checkListed(lister *memberRecord, listed *pb.Member) {
	if departure, ok := c.departed.Get(listed.Incarnation); ok {
		c.tell(lister, &pb.Message{Body: &pb.Message_Departure{Departure: departure}})
	} else if listed.Incarnation != c.self.Incarnation && c.member(listed.Incarnation) == nil {
		reason := fmt.Sprintf("lost: %s lists it, but it does not report", lister.Name)
		c.missing.ContainsOrAdd(listed.Incarnation, absence{&pb.Departure{Member: listed, Lost: true, Reason: reason}, c.now.Add(c.heartbeatTimeout)})
	}
}
