package scheduler

import (
	"context"
	"fmt"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// trace gathers every scheduler's recent calls, since a client may be able to reach only one.
func (s *scheduler) trace(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	trace := s.dispatcher.Trace()
	answer := pb.Answer(0, &pb.GenericResponse_Trace{Trace: trace})
	if m.GetGetTrace().Alone {
		return answer, nil
	}
	for _, address := range s.link.Schedulers.Addresses() {
		if address == s.link.Self().Address {
			continue
		}
		theirs, err := s.traceAt(ctx, address)
		if err != nil {
			return nil, fmt.Errorf("the trace would lack the calls of the scheduler at %s: %w", address, err)
		}
		trace.Functions = append(trace.Functions, theirs.GetFunctions()...)
	}
	return answer, nil
}

func (s *scheduler) traceAt(ctx context.Context, address string) (*pb.Trace, error) {
	other, err := s.config.Network.Dial(ctx, address, transport.Handler{})
	if err != nil {
		return nil, err
	}
	defer other.Close()
	response, err := other.Request(ctx, &pb.Message{Body: &pb.Message_GetTrace{GetTrace: &pb.GetTrace{Alone: true}}})
	return response.GetResponse().GetTrace(), err
}
