package scheduler

import (
	"context"

	"github.com/hotpin/hotpin/internal/base/limit"
	"github.com/hotpin/hotpin/internal/call/failover"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// maxRefusals bounds how many refusals pile up in memory for a client that is not reading.
const maxRefusals = 1 << 20

var errUnread = pb.Errorf(pb.ErrQueueFull, "too many unread responses; read them, then a retry is safe")

func (s *scheduler) handleClient(ctx context.Context, client *transport.Peer, m *pb.Message) {
	if m.Id != 0 && s.refuseUnread(client, m.Id) {
		return
	}
	switch body := m.Body.(type) {
	case *pb.Message_Call:
		if !client.AcceptsHandles() {
			repeater := failover.NewRepeater(m)
			client.RepeatIfResultIsLost(m, func(err error) bool { return !s.gate.isDraining() && repeater.Again(err) })
		}
		if err := s.call(client, m); err != nil {
			client.Send(pb.Respond(m.Id, err))
		}
	case *pb.Message_More:
		s.dispatcher.More(client, body.More.Call)
	case *pb.Message_Cancel:
		s.dispatcher.Cancel(client, body.Cancel.Call)
		s.holds.cancel(client, body.Cancel.Call)
	case *pb.Message_Hold:
		s.holds.add(client, m.Id, body.Hold.Function)
	case *pb.Message_Follow:
		if s.spans == nil { // Otherwise the client gets no routes, so that its calls go on coming here, where spans are made.
			s.followers.add(client, body.Follow.Function)
		}
	case *pb.Message_DirectReport:
		s.dispatcher.AddReport(client, body.DirectReport)
	case *pb.Message_Hello:
		client.Send(s.greet(client, m.Id, body.Hello))
	case *pb.Message_GetMembership:
		client.Send(s.link.Membership(m.Id))
	default:
		if ask := s.relayed(client, m); ask != nil {
			s.relays.start(client, m.Id, func() *pb.Message { return s.answer(ctx, client, m, ask) })
		} else {
			client.Refuse(m, pb.Scheduler)
		}
	}
}

func (s *scheduler) greet(client *transport.Peer, id uint64, hello *pb.Hello) *pb.Message {
	if err := s.gate.welcome(client, hello.GetLastResort()); err != nil {
		return pb.Respond(id, err)
	}
	welcome := &pb.Welcome{MaxPayload: uint64(s.config.MaxPayload), Loopback: transport.Loopback(), AcceptsHandles: true}
	return pb.Answer(id, &pb.GenericResponse_Welcome{Welcome: welcome})
}

// refuseUnread turns a request away if its client has stopped reading, and reports whether it did.
func (s *scheduler) refuseUnread(client *transport.Peer, id uint64) bool {
	if client.Backlog() < limit.UnreadBytes {
		delete(s.refusals, client)
		return false
	}
	switch s.refusals[client]++; {
	case s.refusals[client] < maxRefusals:
		client.Send(pb.Respond(id, errUnread))
	case s.refusals[client] == maxRefusals:
		client.Send(pb.Respond(id, pb.Errorf(pb.ErrUnavailable,
			"too many unread responses; this request and all later ones sent before those were read are ignored")))
	}
	return true
}

func (s *scheduler) clientLost(client *transport.Peer) {
	delete(s.refusals, client)
	s.dispatcher.Abandon(client)
	s.followers.remove(client)
	s.holds.remove(client)
	s.gate.remove(client)
}
