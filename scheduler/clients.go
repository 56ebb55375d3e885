package scheduler

import (
	"context"
	"fmt"

	"github.com/hotpin/hotpin/internal/bundle"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

const (
	// maxUnread is how many bytes of responses are held for a client that is not
	// reading before its requests are refused.
	maxUnread = 16 << 20
	// maxRefusals bounds the memory that those refusals take in turn.
	maxRefusals = 1 << 20
)

var errUnread = pb.Errorf(pb.ErrQueueFull, "too many unread responses; read them, then a retry is safe")

func (s *scheduler) handleClient(ctx context.Context, client *transport.Peer, m *pb.Message) {
	if m.Id != 0 && s.refuseUnread(client, m.Id) {
		return
	}
	switch body := m.Body.(type) {
	case *pb.Message_Call:
		if err := checkCodecs(m.Values); err != nil {
			client.Send(pb.Respond(m.Id, err))
			return
		}
		s.call(client, m.Id, body.Call.Function, m.Values)
	case *pb.Message_Cancel:
		s.dispatcher.Cancel(client, body.Cancel.Call)
	case *pb.Message_Hello:
		client.Send(pb.Answer(m.Id, &pb.GenericResponse_Welcome{Welcome: &pb.Welcome{MaxPayload: uint64(s.MaxPayload)}}))
	case *pb.Message_Deploy:
		s.relay(client, m.Id, func() (*pb.Message, error) { return s.deploy(ctx, body.Deploy.Function, m.Values) })
	case *pb.Message_GetStatus:
		s.relay(client, m.Id, func() (*pb.Message, error) { return s.status(ctx) })
	case *pb.Message_DeleteFunction, *pb.Message_GetEvents, *pb.Message_GetLogs:
		s.relay(client, m.Id, func() (*pb.Message, error) { return s.link.Request(ctx, m) })
	default:
		client.Refuse(m, pb.Scheduler)
	}
}

func checkCodecs(args []*pb.Value) error {
	for i, arg := range args {
		if arg.Codec != pb.JSON && arg.Codec != pb.Bytes {
			return pb.Errorf(pb.ErrInvalid, "argument %d has the codec %s; use %s or %s", i+1, arg.Codec, pb.JSON, pb.Bytes)
		}
	}
	return nil
}

// refuseUnread turns a request away if its client has stopped reading, and reports whether it did.
func (s *scheduler) refuseUnread(client *transport.Peer, id uint64) bool {
	if client.Backlog() < maxUnread {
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
}

// relay answers a request that has to wait for another member, without holding up the calls behind it.
func (s *scheduler) relay(client *transport.Peer, id uint64, ask func() (*pb.Message, error)) {
	s.relays.Go(func() {
		var response *pb.Message
		err := s.awaitRoutes()
		if err == nil {
			response, err = ask()
		}
		if err != nil {
			response = pb.Respond(id, err)
		}
		response.Id = id
		client.Send(response)
	})
}

// status reports first, so that a caller never sees its own ended call as running.
func (s *scheduler) status(ctx context.Context) (*pb.Message, error) {
	s.link.Report()
	return s.link.Request(ctx, &pb.Message{Body: &pb.Message_GetStatus{GetStatus: &pb.GetStatus{}}})
}

// deploy sends the bundle straight to storage, so that the monitor's connection never carries a payload.
func (s *scheduler) deploy(ctx context.Context, f *pb.Function, values []*pb.Value) (*pb.Message, error) {
	if err := f.Validate(); err != nil {
		return nil, err
	}
	if len(values) != 1 {
		return nil, pb.Errorf(pb.ErrInvalid, "a deploy has one value, the bundle, and this one has %d", len(values))
	}
	if size := pb.PayloadSize(values); size > s.MaxPayload {
		return nil, pb.TooLarge("the bundle", size, s.MaxPayload)
	}
	if _, err := s.link.Storage.Request(ctx, &pb.Message{Values: values, Body: &pb.Message_PutBundle{PutBundle: &pb.PutBundle{}}}); err != nil {
		return nil, fmt.Errorf("store the bundle: %w", err)
	}
	f.Bundle = bundle.Digest(values[0].Data)
	return s.link.Request(ctx, &pb.Message{Body: &pb.Message_Deploy{Deploy: &pb.Deploy{Function: f}}})
}
