package monitor

import (
	"slices"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// repeatInterval is how long a request that must get through waits for its ack before it is sent again.
const repeatInterval = 500 * time.Millisecond

// request is one that a member has yet to answer.
type request struct {
	to      *memberRecord
	message *pb.Message
	// done gets the response or, if the member departs first, one that says so.
	// It is never called once the reign that sent the request is over.
	done func(response *pb.Message)
	// repeatAt is when to send it again, or zero for never.
	repeatAt time.Time
}

// tell sends a message under the leader's epoch.
func (c *core) tell(to *memberRecord, m *pb.Message) {
	m.Epoch = c.epoch
	to.peer.Send(m)
}

func (c *core) request(to *memberRecord, m *pb.Message, done func(response *pb.Message)) *request {
	c.lastRequest++
	m.Id = c.lastRequest
	r := &request{to: to, done: done, message: m}
	c.requests[m.Id] = r
	c.tell(to, m)
	return r
}

func (c *core) takeResponse(from peer, response *pb.Message) {
	r := c.requests[response.Id]
	if r == nil || r.to.peer != from {
		return
	}
	delete(c.requests, response.Id)
	r.done(response)
}

// awaits reports whether a member has yet to answer a request of one kind.
func awaits[Body any](c *core, from *memberRecord, body func(*pb.Message) *Body) bool {
	for _, r := range c.requests {
		if r.to == from && body(r.message) != nil {
			return true
		}
	}
	return false
}

func (c *core) repeatRequests() {
	for _, r := range c.requests {
		if !r.repeatAt.IsZero() && !c.now.Before(r.repeatAt) {
			c.tell(r.to, r.message)
			r.repeatAt = c.now.Add(repeatInterval)
		}
	}
}

// failRequests ends, in the order sent, what a member that has gone had not answered.
func (c *core) failRequests(to *memberRecord) {
	var unanswered []uint64
	for id, r := range c.requests {
		if r.to == to {
			unanswered = append(unanswered, id)
		}
	}
	slices.Sort(unanswered)
	for _, id := range unanswered {
		if r := c.requests[id]; r != nil {
			delete(c.requests, id)
			r.done(pb.Respond(id, pb.Errorf(pb.ErrUnavailable, "%s departed before it answered", to.Name)))
		}
	}
}
