package scheduler

import (
	"cmp"
	"context"
	"runtime"
	"sync/atomic"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/scheduler/httpapi"
)

// serveHTTP starts the HTTP front end, and returns the function that stops it.
func (s *scheduler) serveHTTP() (stop func()) {
	config := httpapi.Config{Token: s.config.Token, CallToken: s.config.CallToken, MetricsToken: s.config.MetricsToken, MaxPayload: s.config.MaxBuffered, Metrics: s.httpMetrics}
	return httpapi.Serve(s.config.HTTP, s.config.TLS, httpapi.NewHandler(&httpBackend{s: s}, config), s.config.Log)
}

// httpBackend adapts a scheduler to [httpapi.Scheduler].
type httpBackend struct {
	s         *scheduler
	gathering atomic.Bool // True while a request waits for others to join its envelope.
}

func (b *httpBackend) Ask(ctx context.Context, m *pb.Message) *pb.Message {
	if m.GetListAccessKeys() != nil && b.s.gate.hasRoutes() { // A drain must not refuse this, since requests under way must hear of a revocation.
		response, err := b.s.link.Storage.Request(ctx, m)
		return cmp.Or(response, pb.Respond(0, err))
	}
	return b.s.answer(ctx, nil, m, b.s.relayed(nil, m))
}

// gatheringYields is how often a request yields for others to join it. Once is too few, since Go
// now and then resumes a goroutine that has yielded ahead of those that are ready.
const gatheringYields = 4

// Call sends the calls of all the requests that are ready to run in one envelope. The first of them yields to the others, and does not wait for any.
func (b *httpBackend) Call(caller httpapi.Caller, m *pb.Message) (err error) {
	if !b.s.gate.hasRoutes() || b.gathering.Swap(true) { // With no routes, the call waits for them.
		return b.s.call(caller, m)
	}
	b.s.config.Network.Coalesce(func() {
		err = b.s.call(caller, m)
		for range gatheringYields {
			runtime.Gosched()
		}
		b.gathering.Store(false)
	})
	return err
}

func (b *httpBackend) More(caller httpapi.Caller)   { b.s.dispatcher.More(caller, 0) }
func (b *httpBackend) Cancel(caller httpapi.Caller) { b.s.dispatcher.Cancel(caller, 0) }

// Ready does not say where the monitors are, because /readyz needs no token.
func (b *httpBackend) Ready() error {
	switch {
	case b.s.gate.isDraining():
		return pb.Errorf(pb.ErrUnavailable, "the scheduler is stopping")
	case !b.s.gate.hasRoutes():
		return pb.Errorf(pb.ErrUnavailable, "the scheduler has no routes yet")
	}
	return nil
}
