package scheduler

import (
	"context"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/scheduler/httpapi"
)

// serveHTTP starts the HTTP front end, and returns the function that stops it.
func (s *scheduler) serveHTTP() (stop func()) {
	config := httpapi.Config{Token: s.config.Token, CallToken: s.config.CallToken, MetricsToken: s.config.MetricsToken, MaxPayload: s.config.MaxBuffered, Metrics: s.httpMetrics}
	return httpapi.Serve(s.config.HTTP, s.config.TLS, httpapi.NewHandler(httpBackend{s}, config), s.config.Log)
}

// httpBackend adapts a scheduler to [httpapi.Scheduler].
type httpBackend struct{ s *scheduler }

func (b httpBackend) Ask(ctx context.Context, m *pb.Message) *pb.Message {
	return b.s.answer(ctx, nil, m, b.s.relayed(nil, m))
}

func (b httpBackend) Call(caller httpapi.Caller, m *pb.Message) error { return b.s.call(caller, m) }
func (b httpBackend) More(caller httpapi.Caller)                      { b.s.dispatcher.More(caller, 0) }
func (b httpBackend) Cancel(caller httpapi.Caller)                    { b.s.dispatcher.Cancel(caller, 0) }

// Ready does not say where the monitors are, because /readyz needs no token.
func (b httpBackend) Ready() error {
	switch {
	case b.s.gate.isDraining():
		return pb.Errorf(pb.ErrUnavailable, "the scheduler is stopping")
	case !b.s.gate.hasRoutes():
		return pb.Errorf(pb.ErrUnavailable, "the scheduler has no routes yet")
	}
	return nil
}
