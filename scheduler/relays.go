package scheduler

import (
	"cmp"
	"context"
	"fmt"

	"github.com/hotpin/hotpin/internal/bundle"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// asker gets the answer to a request from other members. A failure may come with a response that says more.
type asker func(context.Context, *pb.Message) (*pb.Message, error)

// relayed returns how a request is answered, or nil if it is not one that a scheduler passes on.
func (s *scheduler) relayed(m *pb.Message) asker {
	switch m.Body.(type) {
	case *pb.Message_Deploy:
		return s.deploy
	case *pb.Message_GetStatus:
		return s.status
	case *pb.Message_DeleteFunction, *pb.Message_GetEvents, *pb.Message_GetLogs, *pb.Message_Drain:
		return s.link.Request
	case *pb.Message_Submit:
		return s.submit
	case *pb.Message_GetResult:
		return s.durable.Result
	case *pb.Message_CancelSubmitted:
		return s.durable.Cancel
	case *pb.Message_Export, *pb.Message_Import:
		return s.link.Storage.Request
	}
	return nil
}

// relay answers a request that has to wait for another member, without holding up the calls behind it.
func (s *scheduler) relay(ctx context.Context, client *transport.Peer, m *pb.Message, ask asker) {
	id := m.Id // Passing it on gives it another.
	s.relays.Go(func() {
		response := s.answer(ctx, m, ask)
		response.Id = id
		client.Send(response)
	})
}

// answer returns the response to a request from either front end.
func (s *scheduler) answer(ctx context.Context, m *pb.Message, ask asker) *pb.Message {
	if err := cmp.Or(s.awaitRoutes(), s.readiness()); err != nil {
		return pb.Respond(0, err)
	}
	m.Epoch = 0 // Only a leader's word has one.
	response, err := ask(ctx, m)
	if response == nil {
		return pb.Respond(0, err)
	}
	return response
}

// status reports first, so that a caller never sees its own ended call as running.
func (s *scheduler) status(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	s.link.Report()
	return s.link.Request(ctx, m)
}

// deploy sends the bundle straight to storage, so that the monitor's connection never carries a payload.
func (s *scheduler) deploy(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	f, values := m.GetDeploy().GetFunction(), m.Values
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
		return nil, fmt.Errorf("%s was not deployed, because storage cannot take its code: %w", f.Name, err)
	}
	f.Bundle = bundle.Digest(values[0].Data)
	return s.link.Request(ctx, &pb.Message{Body: &pb.Message_Deploy{Deploy: &pb.Deploy{Function: f}}})
}

func (s *scheduler) submit(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	if size := pb.PayloadSize(m.Values); size > s.MaxPayload {
		return nil, pb.TooLarge("the call", size, s.MaxPayload)
	}
	if err := cmp.Or(checkCodecs(m.Values), m.GetSubmit().Validate()); err != nil {
		return nil, err
	}
	return s.durable.Submit(ctx, m)
}
