package monitor

import (
	"fmt"
	"slices"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// repeatInterval is how long a notice of departure waits for its ack before it is sent again.
const repeatInterval = 500 * time.Millisecond

func (c *core) disconnected(from peer) {
	if m := c.byPeer[from]; m != nil {
		c.depart(m, &pb.Departure{Lost: true, Reason: "lost: its connection closed"})
	}
}

func (c *core) dropSilentMembers() {
	for _, m := range slices.Clone(c.members) {
		if c.now.Sub(m.lastReport) >= c.heartbeatTimeout {
			c.depart(m, &pb.Departure{Lost: true, Reason: fmt.Sprintf("lost: silent for its heartbeat-timeout of %s", c.heartbeatTimeout)})
		}
	}
}

// depart drops a member, and tells the storage, routing and monitor tiers until each acknowledges.
func (c *core) depart(gone *memberRecord, departure *pb.Departure) {
	departure.Member = gone.Member
	c.members = slices.DeleteFunc(c.members, func(m *memberRecord) bool { return m == gone })
	delete(c.byPeer, gone.peer)
	c.departed.Add(gone.Incarnation, departure)

	// Dropping the member is the monitor tier's part, so this monitor's ack is the first.
	event := c.record(&pb.Event{Kind: "departure", Member: gone.Name, Reason: departure.Reason, AckedBy: []string{c.self.Name}})
	for _, m := range c.members {
		if m.Tier == pb.Executor {
			continue
		}
		notice := c.request(m, &pb.Message{Body: &pb.Message_Departure{Departure: departure}}, func(response *pb.Message) {
			if response.Err() == nil {
				event.AckedBy = append(event.AckedBy, m.Name)
			}
		})
		notice.repeatAt = c.now.Add(repeatInterval)
	}

	for _, t := range gone.threads {
		if t.replica != nil {
			c.lose(t.replica, fmt.Sprintf("replacing the replica on %s, which departed", gone.Name))
		}
	}
	c.failRequests(gone, pb.Errorf(pb.ErrUnavailable, "%s departed before it answered", gone.Name))
	c.restartPeriods()
	if gone.Tier == pb.Storage {
		c.sendDirectory(c.members...)
	}
}

func (c *core) repeatRequests() {
	for _, r := range c.requests {
		if !r.repeatAt.IsZero() && !c.now.Before(r.repeatAt) {
			r.to.peer.Send(r.message)
			r.repeatAt = c.now.Add(repeatInterval)
		}
	}
}
