// Package direct lets a client that keeps calling a function send straight to its executors.
//
// The client then has a dispatcher of its own. Its scheduler gives it routes,
// gets reports of its calls, and takes any call that the scheduler would serve better.
package direct

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/hotpin/hotpin/client/internal/leases"
	"github.com/hotpin/hotpin/internal/call/dispatch"
	"github.com/hotpin/hotpin/internal/call/failover"
	"github.com/hotpin/hotpin/internal/call/links"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

const (
	// followAfter is how many calls of a function make it worth connecting to its executors.
	followAfter = 16
	// redialInterval is long, since the scheduler serves calls meanwhile, and the usual cause of a failure is a firewall.
	redialInterval = 10 * time.Second
)

// Path is a client's link to its cluster, safe from any goroutine.
type Path struct {
	schedulers *transport.Remote
	dispatcher *dispatch.Dispatcher
	executors  *links.Links
	reporter   *reporter
	leases     *leases.Leases
	disabled   bool
	stop       context.CancelCauseFunc
	running    sync.WaitGroup

	mu           sync.Mutex      // Guards the fields below.
	closed       bool            // True after Close. A call may still be ending, and must start no goroutine.
	scheduler    *transport.Peer // The scheduler that last answered a call. The two maps are about it.
	sameLoopback bool            // True if the scheduler is on this host, so that its loopback addresses are ours.
	served       map[string]int  // How many calls of each function it has answered.
	routed       map[string]bool // The functions whose routes it has given.
}

// New returns a Path, which must be given every notice from the schedulers. If it is disabled, every call goes through them.
func New(network *transport.Network, schedulers *transport.Remote, disabled bool, log logrus.FieldLogger) *Path {
	ctx, stop := context.WithCancelCause(context.Background())
	p := &Path{schedulers: schedulers, disabled: disabled, stop: stop}
	p.leases = leases.New(func(ctx context.Context, m *pb.Message, chunk func([]*pb.Value, func())) (*pb.Message, error) {
		return failover.Call(ctx, schedulers, m, chunk)
	})
	p.reporter = &reporter{schedulers: schedulers, wake: make(chan struct{}, 1)}
	p.dispatcher = dispatch.NewDirect(p.reporter.soon)
	p.reporter.dispatcher = p.dispatcher
	p.executors = links.New(ctx, network, p.dispatcher, redialInterval, log)
	p.running.Go(func() { p.reporter.run(ctx) })
	return p
}

// Close must follow that of the network, and waits for the path's goroutines.
func (p *Path) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.stop(errors.New("the client was closed"))
	p.running.Wait()
	p.executors.Wait()
}

// HandleNotice takes a scheduler's Welcome or notice.
func (p *Path) HandleNotice(scheduler *transport.Peer, m *pb.Message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch welcome := m.GetResponse().GetWelcome(); {
	case welcome != nil:
		p.sameLoopback = welcome.Loopback != "" && welcome.Loopback == transport.Loopback()
		p.leases.Allow(welcome.AcceptsHandles && !p.disabled) // An older scheduler would take the request for a lease as a call.
	case m.GetDeparture() != nil:
		p.executors.Departed(m.GetDeparture())
	case m.GetRoutes() != nil && scheduler == p.scheduler:
		p.route(m.GetRoutes())
	}
}

func (p *Path) route(routes *pb.Routes) {
	for _, name := range routes.Deleted {
		delete(p.served, name)
		delete(p.routed, name)
	}
	for _, route := range routes.Routes {
		p.routed[route.GetFunction().GetName()] = true
		if !p.sameLoopback && slices.ContainsFunc(route.AllReplicas(), isOnLoopback) { // Whatever listens there would be sent the token.
			route.Replicas, route.Canary = nil, nil
		}
	}
	p.executors.Route(routes)
}

func isOnLoopback(replica *pb.ReplicaAddress) bool {
	address, _ := transport.ParseAddress(replica.GetExecutor().GetAddress())
	return transport.IsLoopback(address.Host)
}

// RecordSuccess counts a call that a scheduler has answered with a result. After enough, it asks that scheduler for the function's routes.
func (p *Path) RecordSuccess(call *pb.Message, scheduler *transport.Peer) {
	if p.disabled || scheduler.LostOrLeaving() || !call.IsPlainCall() {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return
	}
	if scheduler != p.scheduler {
		p.forget()
		p.scheduler = scheduler
		p.running.Go(func() { p.forgetWhenLost(scheduler) })
	}
	function := pb.FunctionOf(call.GetCall().Function)
	if p.served[function]++; p.served[function] == followAfter {
		scheduler.Send(&pb.Message{Body: &pb.Message_Follow{Follow: &pb.Follow{Function: function}}})
	}
}

func (p *Path) forgetWhenLost(scheduler *transport.Peer) {
	<-scheduler.Done()
	p.mu.Lock()
	defer p.mu.Unlock()
	if scheduler == p.scheduler {
		p.forget()
	}
}

// forget empties the routes, since no scheduler will keep them up to date. The dispatcher then hands its queued calls back.
func (p *Path) forget() {
	emptied := &pb.Routes{}
	for function := range p.routed {
		if route, err := p.dispatcher.Lookup(function); err == nil {
			emptied.Routes = append(emptied.Routes, &pb.Route{Function: route.Function})
		}
	}
	p.executors.Route(emptied)
	p.served, p.routed = map[string]int{}, map[string]bool{}
}

// Offer starts a call on the direct path, or reports false if it must go through a
// scheduler. A call that later ends with [pb.ErrNotStarted] must then go through a scheduler too.
func (p *Path) Offer(caller dispatch.Peer, call *pb.Message) bool {
	p.mu.Lock()
	routed := p.routed[pb.FunctionOf(call.GetCall().Function)] && !p.scheduler.LostOrLeaving()
	p.mu.Unlock()
	if !routed || !call.IsPlainCall() || !p.dispatcher.Offer(caller, call) {
		return false
	}
	p.reporter.called()
	return true
}

// Cancel withdraws a call that was offered, if it has not ended.
func (p *Path) Cancel(caller dispatch.Peer, call *pb.Message) { p.dispatcher.Cancel(caller, call.Id) }

// MayHaveRun returns the error to report for a call that was handed back, if no scheduler can then be found. It is nil if the call never ran.
func MayHaveRun(call *pb.Message) error {
	if call.GetCall().Attempt == 0 {
		return nil
	}
	return pb.RetryElsewhere(pb.FailoverMayRepeat, "the call's replica was lost when it may have started")
}

// waiter receives a call's response. It must have a buffer.
type waiter chan *pb.Message

func (w waiter) Send(response *pb.Message) { w <- response }

// Call is [failover.Call], but takes a lease or else the direct path if it can.
func (p *Path) Call(ctx context.Context, call *pb.Message, chunk func([]*pb.Value, func())) (*pb.Message, error) {
	if response, err := p.leases.Call(ctx, call); !errors.Is(err, leases.ErrSendElsewhere) {
		return response, err
	}
	mayHaveRun := MayHaveRun(call)
	if answered := make(waiter, 1); p.Offer(answered, call) {
		select {
		case response := <-answered:
			if err := response.Err(); err == nil || !new(failover.Resends).Again(call, err, false, false) {
				return response, err
			}
			mayHaveRun = MayHaveRun(call)
		case <-ctx.Done():
			p.Cancel(answered, call)
			return nil, context.Cause(ctx)
		}
	}
	response, err := failover.Call(ctx, p.schedulers, call, chunk)
	if err == nil {
		p.RecordSuccess(call, p.schedulers.Current())
	} else if mayHaveRun != nil && errors.Is(err, pb.ErrUnavailable) {
		err = errors.Join(mayHaveRun, err)
	}
	return response, err
}

// Request is [transport.Remote.Request], but sends a report first, so that a caller never sees its own ended call as running.
func (p *Path) Request(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	p.Report()
	return p.schedulers.Request(ctx, m)
}

// Report tells the scheduler now of the calls so far.
func (p *Path) Report() { p.reporter.report() }
