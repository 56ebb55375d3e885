// Package scheduler is the routing tier and the cluster's front door. It takes
// calls over ZeroMQ and HTTP and routes them to replicas, and passes everything
// else on to the monitor. It holds nothing that cannot be rebuilt.
package scheduler

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/hotpin/hotpin/internal/dispatch"
	"github.com/hotpin/hotpin/internal/member"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// routesPatience is how long requests wait for a new scheduler to get its routes.
const routesPatience = 5 * time.Second

// Config is a scheduler's settings.
type Config struct {
	member.Config
	HTTP *net.TCPListener
	// Token is what HTTP callers must present.
	Token      string
	MaxPayload int
}

type scheduler struct {
	Config
	link       *member.Link
	dispatcher *dispatch.Dispatcher
	executors  *executorLinks
	routed     chan struct{} // Closed by the first routes.
	started    time.Time

	relays   sync.WaitGroup
	refusals map[*transport.Peer]int // Of calls from clients that have stopped reading.
}

// Run serves until the scheduler has drained or ctx ends.
func Run(ctx context.Context, config Config) error {
	s := &scheduler{Config: config, routed: make(chan struct{}), started: time.Now(), refusals: map[*transport.Peer]int{}}
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer func() {
		stop()
		config.Network.Close()
		s.executors.wait()
		s.relays.Wait()
	}()

	self := config.Identity(pb.Scheduler)
	self.Http = "http://" + config.HTTP.Addr().String()
	s.dispatcher = dispatch.New(func() { s.link.ReportSoon() })
	s.executors = newExecutorLinks(serving, config.Network, s.dispatcher, config.Log)
	s.link = member.NewLink(config.Config, self, member.Tier{
		Report:   func(report *pb.Report) { report.Demand = s.dispatcher.Demand() },
		Handle:   s.handleControl,
		Departed: s.executors.departed,
	})

	err := config.Network.Serve(config.Listener, transport.Handler{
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
	return s.link.Run(ctx, func() {
		select {
		case <-s.dispatcher.Drain():
		case <-ctx.Done():
			s.dispatcher.Cut()
		}
	})
}

func (s *scheduler) handleControl(_ *transport.Peer, m *pb.Message) {
	if routes := m.GetRoutes(); routes != nil {
		s.dispatcher.Update(routes)
		s.executors.connect(routes)
		if !s.hasRoutes() {
			close(s.routed)
		}
	}
}

func (s *scheduler) hasRoutes() bool {
	select {
	case <-s.routed:
		return true
	default:
		return false
	}
}

// awaitRoutes holds the first requests back, since until the routes come a
// scheduler cannot tell an unknown function from one that it has yet to hear of.
func (s *scheduler) awaitRoutes() error {
	if s.hasRoutes() {
		return nil
	}
	select {
	case <-s.routed:
		return nil
	case <-s.Drain:
	case <-time.After(routesPatience - time.Since(s.started)):
	}
	return pb.Errorf(pb.ErrUnavailable, "%s has no routes yet: it needs the monitor at %s, and that needs a storage member", s.Name, s.Monitor)
}

// call starts a call from either front end.
func (s *scheduler) call(caller dispatch.Peer, id uint64, function string, args []*pb.Value) {
	if size := pb.PayloadSize(args); size > s.MaxPayload {
		caller.Send(pb.Respond(id, pb.TooLarge("the call", size, s.MaxPayload)))
	} else if err := s.awaitRoutes(); err != nil {
		caller.Send(pb.Respond(id, err))
	} else {
		s.dispatcher.Submit(caller, id, function, args)
	}
}
