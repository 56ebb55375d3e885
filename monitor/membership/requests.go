package membership

import (
	"reflect"
	"slices"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// sender stamps the messages to all the members of a table.
type sender struct {
	epoch  uint64 // Zero on a standby.
	lastID uint64
}

// request is a request that a member has yet to answer.
type request struct {
	message  *pb.Message
	done     func(response *pb.Message)
	resendAt time.Time // Zero for a request that is sent only once.
}

// Tell sends the member a message that needs no answer, under the leader's epoch.
func (m *Member) Tell(message *pb.Message) {
	message.Epoch = m.sender.epoch
	m.peer.Send(message)
}

// Request sends the member a request. Later, done gets the response, or an error if the member departs first.
// If this monitor stops leading first, done is never called.
func (m *Member) Request(message *pb.Message, done func(response *pb.Message)) {
	m.send(&request{message: message, done: done})
}

// Poll is like [Member.Request], but does nothing while an earlier request of the same kind is unanswered.
func (m *Member) Poll(message *pb.Message, done func(response *pb.Message)) {
	if !m.Awaits(message) {
		m.Request(message, done)
	}
}

// Awaits reports whether the member has yet to answer a request of the same kind as message.
func (m *Member) Awaits(message *pb.Message) bool {
	return slices.ContainsFunc(m.requests, func(r *request) bool { return reflect.TypeOf(r.message.Body) == reflect.TypeOf(message.Body) })
}

func (m *Member) send(r *request) {
	m.sender.lastID++
	r.message.Id = m.sender.lastID
	m.requests = append(m.requests, r)
	m.Tell(r.message)
}

// TakeResponse passes a response to the callback of its request. It ignores a second response to one request.
func (m *Member) TakeResponse(response *pb.Message) {
	if i := slices.IndexFunc(m.requests, func(r *request) bool { return r.message.Id == response.Id }); i >= 0 {
		done := m.requests[i].done
		m.requests = slices.Delete(m.requests, i, i+1)
		done(response)
	}
}

// FailRequests gives an error to each request that a departed member had not answered, oldest first.
func (m *Member) FailRequests() {
	for _, r := range slices.Clone(m.requests) {
		m.TakeResponse(pb.Respond(r.message.Id, pb.Errorf(pb.ErrUnavailable, "%s departed before it answered", m.Name)))
	}
}
