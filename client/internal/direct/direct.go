// Package direct lets a client that keeps calling a function send straight to its executors.
//
// The client then has a dispatcher of its own. Its scheduler gives it routes and
// hears of its calls, and takes any call that would fare better there.
package direct

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/hotpin/hotpin/internal/call/dispatch"
	"github.com/hotpin/hotpin/internal/call/failover"
	"github.com/hotpin/hotpin/internal/call/links"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

const (
	// habit is how many calls of a function show that connections to its executors will pay.
	habit = 16
	// redial is long, since the scheduler serves meanwhile, and a firewall will not soon change its mind.
	redial = 10 * time.Second
)

// Path is a client's link to its cluster, safe from any goroutine.
type Path struct {
	schedulers *transport.Remote
	dispatcher *dispatch.Dispatcher
	executors  *links.Links
	reporter   *reporter
	unused     bool
	stop       context.CancelCauseFunc
	watching   sync.WaitGroup

	mu           sync.Mutex
	closed       bool            // A call may still be ending, and must start no goroutine.
	scheduler    *transport.Peer // The latest, of which the rest is true.
	sameLoopback bool
	served       map[string]int  // How many calls of each function it has answered.
	routed       map[string]bool // The functions whose routes it has given.
}

// New returns a Path, which must hear all that the schedulers say. If it is unused, every call goes through them.
func New(network *transport.Network, schedulers *transport.Remote, unused bool, log logrus.FieldLogger) *Path {
	ctx, stop := context.WithCancelCause(context.Background())
	p := &Path{schedulers: schedulers, unused: unused, stop: stop}
	p.reporter = newReporter(func() *pb.DirectReport { return p.dispatcher.Report() }, schedulers)
	p.dispatcher = dispatch.NewDirect(p.reporter.soon)
	p.executors = links.New(ctx, network, p.dispatcher, redial, log)
	p.reporter.start(ctx)
	return p
}

// Close must follow that of the network, and waits for the path's goroutines.
func (p *Path) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.stop(errors.New("the client was closed"))
	p.watching.Wait()
	p.executors.Wait()
	p.reporter.wait()
}

// Hear takes a scheduler's Welcome or notice.
func (p *Path) Hear(scheduler *transport.Peer, m *pb.Message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch welcome := m.GetResponse().GetWelcome(); {
	case welcome != nil:
		p.sameLoopback = welcome.Loopback != "" && welcome.Loopback == transport.Loopback()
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
		if !p.sameLoopback && slices.ContainsFunc(route.Replicas, isOnLoopback) { // Whatever listens there would be sent the token.
			route.Replicas = nil
		}
	}
	p.executors.Route(routes)
}

func isOnLoopback(replica *pb.ReplicaAddress) bool {
	address, _ := transport.ParseAddress(replica.GetExecutor().GetAddress())
	return transport.IsLoopback(address.Host)
}

// Served notes that a scheduler has answered a call well, and follows a function that has become a habit.
func (p *Path) Served(call *pb.Message, scheduler *transport.Peer) {
	if p.unused || scheduler.Spent() || !isPlain(call) {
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
		p.watching.Go(func() { p.forgetWhenLost(scheduler) })
	}
	function := call.GetCall().Function
	if p.served[function]++; p.served[function] == habit {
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

// forget empties the routes that no scheduler will keep true, which hands their queues back.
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

// isPlain reports whether a call needs nothing that only a scheduler has: storage, or what other callers have done.
func isPlain(m *pb.Message) bool {
	call := m.GetCall()
	return !call.Stream && call.Key == "" && call.StoreAs == "" && (call.Timeout == nil || call.Timeout.AsDuration() > 0) &&
		!slices.ContainsFunc(m.Values, func(v *pb.Value) bool { return v.Codec == pb.Ref })
}

// Offer starts a call, or reports false if it is one for the scheduler. So is one that ends with [pb.ErrNotStarted].
func (p *Path) Offer(caller dispatch.Peer, call *pb.Message) bool {
	p.mu.Lock()
	routed := p.routed[call.GetCall().Function] && !p.scheduler.Spent()
	p.mu.Unlock()
	if !routed || !isPlain(call) || !p.dispatcher.Offer(caller, call) {
		return false
	}
	p.reporter.called()
	return true
}

// Cancel withdraws a call that was offered, if it has not ended.
func (p *Path) Cancel(caller dispatch.Peer, call *pb.Message) { p.dispatcher.Cancel(caller, call.Id) }

// MayHaveRun returns what to tell of a call that was handed back, if no scheduler can then be found. It is nil if the call never ran.
func MayHaveRun(call *pb.Message) error {
	if call.GetCall().Attempt == 0 {
		return nil
	}
	return pb.RetryElsewhere(pb.FailoverMayRepeat, "the call's replica was lost when it may have started")
}

// waiter has room for a call's response.
type waiter chan *pb.Message

func (w waiter) Send(response *pb.Message) { w <- response }

// Call is [failover.Call], by the shortest way.
func (p *Path) Call(ctx context.Context, call *pb.Message, chunk func([]*pb.Value, func())) (*pb.Message, error) {
	var mayHaveRun error
	if answered := make(waiter, 1); p.Offer(answered, call) {
		select {
		case response := <-answered:
			if err := response.Err(); err == nil || !failover.Resend(call, err, false, false) {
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
		p.Served(call, p.schedulers.Current())
	} else if mayHaveRun != nil && errors.Is(err, pb.ErrUnavailable) {
		err = errors.Join(mayHaveRun, err)
	}
	return response, err
}

// Request is [transport.Remote.Request], after a report: a caller must never see its own ended call as running.
func (p *Path) Request(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	p.Report()
	return p.schedulers.Request(ctx, m)
}

// Report tells the scheduler now of the calls so far.
func (p *Path) Report() { p.reporter.report() }
