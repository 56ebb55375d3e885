// Package scheduler is the routing tier and the cluster's front door. It takes
// calls over ZeroMQ and HTTP and routes them to replicas, runs the jobs
// that it has room for, and passes everything else on to the leader or storage.
// It holds nothing that cannot be rebuilt.
package scheduler

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hotpin/hotpin/internal/base/limit"
	"github.com/hotpin/hotpin/internal/call/dispatch"
	"github.com/hotpin/hotpin/internal/call/links"
	"github.com/hotpin/hotpin/internal/call/refs"
	"github.com/hotpin/hotpin/internal/cluster/member"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
	"github.com/hotpin/hotpin/scheduler/jobs"
)

// routesPatience is how long requests wait for a new scheduler to get its routes.
const routesPatience = 5 * time.Second

// Config is a scheduler's settings.
type Config struct {
	member.Config
	HTTP *net.TCPListener
	// TLS, if set, makes that HTTPS.
	TLS *tls.Config
	// Token admits an HTTP caller to every route, CallToken to those that call functions, and MetricsToken to a scrape.
	Token, CallToken, MetricsToken string
	MaxPayload                     int
	// OTLPEndpoint is the collector that gets spans, if any.
	OTLPEndpoint string
}

type scheduler struct {
	Config
	link       *member.Link
	dispatcher *dispatch.Dispatcher
	executors  *links.Links
	followers  followers
	holds      holds
	durable    *jobs.Service
	entries    *refs.Fetcher
	routed     chan struct{} // Closed by the first routes.
	started    time.Time
	traced     bool
	spanFault  spanFault

	relays   relays
	refusals map[*transport.Peer]int // Of calls from clients that have stopped reading.

	mu      sync.Mutex
	greeted map[*transport.Peer]struct{} // The clients that were welcomed, and have not been sent elsewhere.
	closed  bool                         // The drain is ending, and not even a running function is welcome.
}

// Run serves until the scheduler has drained or ctx ends.
func Run(ctx context.Context, config Config) error {
	s := &scheduler{
		Config:   config,
		routed:   make(chan struct{}),
		started:  time.Now(),
		traced:   config.exportsSpans(),
		refusals: map[*transport.Peer]int{},
		greeted:  map[*transport.Peer]struct{}{},
	}
	serving, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	defer func() {
		stop(pb.RetryElsewhere(pb.FailoverMayRepeat, "%s stopped before it could answer; the request may or may not have been carried out", s.Name))
		config.Network.Close()
		s.executors.Wait()
		s.relays.Wait()
	}()

	s.link = member.NewLink(config.Config, member.Tier{
		Tier:     pb.Scheduler,
		Report:   s.report,
		Handle:   s.handleControl,
		Departed: s.departed,
		Measure:  s.measure,
	})
	s.entries = refs.NewFetcher(config.Network, s.link.Storage, s.link.CheckExecutor)
	s.dispatcher = dispatch.New(s.link, func(key string, result []*pb.Value) error {
		_, err := s.link.Storage.Request(serving, &pb.Message{Values: result, Body: &pb.Message_Put{Put: &pb.Put{Key: key}}})
		return err
	})
	s.executors = links.New(serving, config.Network, s.dispatcher, transport.RedialInterval, config.Log)
	s.followers = followers{dispatcher: s.dispatcher, clients: map[*transport.Peer]map[string]struct{}{}}
	s.durable = jobs.New(jobs.Config{Self: s.link.Self, Storage: s.link.Storage, Dispatcher: s.dispatcher, Draining: config.Drain.Begun(), Log: config.Log})

	if s.traced {
		stopSpans, err := s.startSpans(ctx)
		if err != nil {
			return err
		}
		defer stopSpans()
	}

	err := s.link.Serve(transport.Handler{
		Message: func(client *transport.Peer, m *pb.Message) { s.handleClient(serving, client, m) },
		Batch: func(handle func()) {
			_ = s.awaitRoutes() // Waited for here, where it holds no other message back. Each request gets the error.
			config.Network.Coalesce(handle)
		},
		Disconnect: s.clientLost,
	})
	if err != nil {
		return err
	}
	defer s.serveHTTP()()
	stopDurable := s.durable.Start()
	return s.link.Run(ctx, func() { s.drain(ctx, stopDurable) })
}

func (s *scheduler) report(report *pb.Report) {
	report.Demand, report.Tallies = s.dispatcher.Demand(), s.dispatcher.Tallies()
	report.Held = s.holds.functions()
	report.Warnings = slices.Concat(report.Warnings, s.spanFault.warnings(), s.durable.Warnings())
}

func (s *scheduler) handleControl(monitor *transport.Peer, m *pb.Message) {
	switch body := m.Body.(type) {
	case *pb.Message_Routes:
		s.executors.Route(body.Routes)
		s.followers.rerouted(body.Routes)
		s.durable.Wake()
		if !s.hasRoutes() {
			close(s.routed)
		}
	case *pb.Message_GetMembership:
		monitor.Send(s.link.Membership(m.Id))
	}
}

func (s *scheduler) departed(departure *pb.Departure, acknowledge func()) {
	s.executors.Departed(departure)
	s.followers.departed(departure)
	acknowledge()
}

func (s *scheduler) hasRoutes() bool {
	select {
	case <-s.routed:
		return true
	default:
		return false
	}
}

// readiness says why the scheduler takes no new request, or returns nil.
func (s *scheduler) readiness() error {
	switch {
	case s.Drain.HasBegun():
		return pb.RetryElsewhere(pb.FailoverSafe, "%s is stopping, and takes no more requests", s.Name)
	case !s.hasRoutes():
		return pb.RetryElsewhere(pb.FailoverSafe, "%s has no routes yet: it needs a monitor at %s, and that needs a storage member and its store",
			s.Name, strings.Join(s.Monitors, " or "))
	}
	return nil
}

// awaitRoutes holds the first requests back, since until the routes come a
// scheduler cannot tell an unknown function from one that it has yet to hear of.
func (s *scheduler) awaitRoutes() error {
	if s.hasRoutes() {
		return nil
	}
	select {
	case <-s.routed:
	case <-s.Drain.Begun():
	case <-time.After(routesPatience - time.Since(s.started)):
	}
	return s.readiness()
}

// call starts a call from either front end, or returns why the request cannot be one.
func (s *scheduler) call(caller dispatch.Peer, m *pb.Message) error {
	call := m.GetCall()
	err := cmp.Or(s.checkPayload("the call", m.Values), pb.ValidateArguments(m.Values), call.ValidateSettings(), s.awaitRoutes())
	if len(call.Traceparent) > limit.KeyBytes { // As the standard asks, a malformed one is ignored.
		call.Traceparent = ""
	}
	if err == nil {
		s.dispatcher.Submit(caller, m)
	}
	return err
}

func (s *scheduler) checkPayload(what string, values []*pb.Value) error {
	if size := pb.PayloadSize(values); size > s.MaxPayload {
		return pb.TooLarge(what, size, s.MaxPayload)
	}
	return nil
}
