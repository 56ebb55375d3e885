// Package scheduler is the routing tier, and the only one that clients connect to. It takes calls
// over ZeroMQ and HTTP and routes them to replicas. It runs the jobs that its replicas have capacity
// for, and passes every other request on to the leader or to storage. It holds nothing that cannot be rebuilt.
package scheduler

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"slices"

	"github.com/hotpin/hotpin/internal/base/limit"
	"github.com/hotpin/hotpin/internal/call/dispatch"
	"github.com/hotpin/hotpin/internal/call/links"
	"github.com/hotpin/hotpin/internal/call/refs"
	"github.com/hotpin/hotpin/internal/cluster/member"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/runs"
	"github.com/hotpin/hotpin/messages/transport"
	"github.com/hotpin/hotpin/scheduler/jobs"
)

// Config is a scheduler's settings.
type Config struct {
	member.Config
	HTTP *net.TCPListener
	// TLS, if set, makes the HTTP listener serve HTTPS.
	TLS *tls.Config
	// Token admits an HTTP caller to every route, CallToken to those that call functions, and MetricsToken to a scrape.
	Token, CallToken, MetricsToken string
	// MaxPayload limits the values of a request. MaxBuffered limits those that it holds whole, and an HTTP body.
	MaxPayload, MaxBuffered int
	// OTLPEndpoint is the collector that gets spans, if any.
	OTLPEndpoint string
}

type scheduler struct {
	config     Config
	link       *member.Link
	gate       *gate
	dispatcher *dispatch.Dispatcher
	executors  *links.Links
	jobs       *jobs.Service
	values     *refs.Fetcher
	spans      *spanExporter // Nil unless calls are traced.
	followers  followers
	holds      holds
	relays     relays
	// refusals counts the requests refused of each client that has stopped reading. Only the listener's goroutine uses it.
	refusals map[*transport.Peer]int
}

// Run serves until the scheduler has drained or ctx ends.
func Run(ctx context.Context, config Config) error {
	s := &scheduler{config: config, gate: newGate(config.Name, config.Monitors, config.Drain.Begun()), refusals: map[*transport.Peer]int{}}
	serving, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	defer func() {
		stop(pb.RetryElsewhere(pb.FailoverMayRepeat, "%s stopped before it could answer; the request may or may not have been carried out", config.Name))
		config.Network.Close()
		s.executors.Wait()
		s.relays.running.Wait()
	}()

	config.Network.PassHandles()
	s.link = member.NewLink(config.Config, member.Tier{
		Tier:     pb.Scheduler,
		Report:   s.report,
		Handle:   s.handleControl,
		Departed: s.departed,
		Measure:  s.measure,
	})
	s.values = refs.NewFetcher(config.Network, s.link.Storage, s.link.CheckExecutor)
	s.dispatcher = dispatch.New(dispatch.Monitor{ReportSoon: s.link.ReportSoon, HasLeader: s.link.HasLeader}, func(key string, result []*pb.Value) error {
		_, err := s.link.Storage.Request(serving, &pb.Message{Values: result, Body: &pb.Message_Put{Put: &pb.Put{Key: key}}})
		return err
	})
	s.executors = links.New(serving, config.Network, s.dispatcher, transport.RedialInterval, config.Log)
	s.followers = followers{dispatcher: s.dispatcher, clients: map[dispatch.Peer]map[string]struct{}{}}
	s.jobs = jobs.New(jobs.Config{Self: s.link.Self, Storage: s.link.Storage, Dispatcher: s.dispatcher, Draining: config.Drain.Begun(), Log: config.Log})

	if config.exportsSpans() {
		var err error
		if s.spans, err = newSpanExporter(ctx, config.Name, config.OTLPEndpoint, config.Log); err != nil {
			return err
		}
		defer s.spans.stop()
		s.dispatcher.UseTracer(s.spans.provider.Tracer("github.com/hotpin/hotpin"))
	}

	err := s.link.Serve(transport.Handler{
		Message: func(client *transport.Peer, m *pb.Message) { s.handleClient(serving, client, m) },
		Batch: func(handle func()) {
			// A wait inside Coalesce would hold back other peers' messages. Each request gets the error later.
			_ = s.gate.awaitRoutes()
			config.Network.Coalesce(handle)
		},
		Disconnect: s.clientLost,
	})
	if err != nil {
		return err
	}
	defer s.serveHTTP()()
	stopJobs := s.jobs.Start()
	return s.link.Run(ctx, func() { s.drain(ctx, stopJobs) })
}

func (s *scheduler) report(report *pb.Report) {
	report.Demand, report.CallStats = s.dispatcher.Demand(), s.dispatcher.TakeCallStats()
	report.HeldFunctions = s.holds.functions()
	report.Warnings = slices.Concat(report.Warnings, s.spans.warnings(), s.jobs.Warnings())
}

func (s *scheduler) handleControl(monitor *transport.Peer, m *pb.Message) {
	switch body := m.Body.(type) {
	case *pb.Message_Routes:
		s.executors.Route(body.Routes)
		s.followers.rerouted(body.Routes)
		s.jobs.Wake()
		s.gate.routesArrived()
	case *pb.Message_GetMembership:
		monitor.Send(s.link.Membership(m.Id))
	}
}

func (s *scheduler) departed(departure *pb.Departure, acknowledge func()) {
	s.executors.Departed(departure)
	s.followers.departed(departure)
	acknowledge()
}

// call starts a call that came over ZeroMQ or HTTP, or says why the request is refused.
func (s *scheduler) call(caller dispatch.Peer, m *pb.Message) error {
	call := m.GetCall()
	err := cmp.Or(s.checkPayload("the call", m.Values), pb.ValidateArguments(m.Values), call.ValidateSettings(), validateSeries(m), s.gate.awaitRoutes())
	if len(call.Traceparent) > limit.KeyBytes { // As the standard asks, a malformed traceparent is ignored.
		call.Traceparent = ""
	}
	if err == nil {
		s.dispatcher.Submit(caller, m)
	}
	return err
}

func validateSeries(m *pb.Message) error {
	switch call := m.GetCall(); {
	case !call.IsSeries():
	case call.Stream || (call.Run > 0 && call.Lease != ""):
		return pb.Errorf(pb.ErrInvalid, "a call may have only one of stream, run and lease")
	case call.Lease != "" && len(m.Values) > 0:
		return pb.Errorf(pb.ErrInvalid, "a request for a lease has no values; send the calls on the lease")
	case call.Run > 0:
		return runs.Validate(m.Values, int(call.Run))
	}
	return nil
}

func (s *scheduler) checkPayload(what string, values []*pb.Value) error {
	if size := pb.PayloadSize(values); size > s.config.MaxPayload {
		return pb.TooLarge(what, size, s.config.MaxPayload)
	}
	if size := pb.BufferedSize(values); size > s.config.MaxBuffered {
		return pb.TooMuchBuffered(what, size, s.config.MaxBuffered)
	}
	return nil
}
