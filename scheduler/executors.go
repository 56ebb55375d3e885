package scheduler

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/hotpin/hotpin/internal/dispatch"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// lastResultsWait is how long an executor that left keeps its connection, since
// the news of its leaving can overtake its last results.
const lastResultsWait = 2 * time.Second

// executorLinks keeps a connection for calls to each executor that a route names.
type executorLinks struct {
	ctx        context.Context // Bounds every link.
	network    *transport.Network
	dispatcher *dispatch.Dispatcher
	log        logrus.FieldLogger
	running    sync.WaitGroup

	mu    sync.Mutex
	links map[uint64]context.CancelCauseFunc // By incarnation.
}

func newExecutorLinks(ctx context.Context, network *transport.Network, d *dispatch.Dispatcher, log logrus.FieldLogger) *executorLinks {
	return &executorLinks{ctx: ctx, network: network, dispatcher: d, log: log, links: map[uint64]context.CancelCauseFunc{}}
}

func (e *executorLinks) connect(routes *pb.Routes) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, route := range routes.Routes {
		for _, replica := range route.Replicas {
			if executor := replica.Executor; e.links[executor.Incarnation] == nil {
				ctx, cancel := context.WithCancelCause(e.ctx)
				e.links[executor.Incarnation] = cancel
				e.running.Go(func() { e.keep(ctx, executor) })
			}
		}
	}
}

func (e *executorLinks) keep(ctx context.Context, executor *pb.Member) {
	for warned := false; ; time.Sleep(transport.RedialInterval) {
		err := e.serve(ctx, executor)
		if !e.stillNeeded(ctx, executor) {
			return
		}
		if err != nil && !warned {
			e.log.WithError(err).WithField("node", executor.Name).Warn("cannot reach an executor")
		}
		warned = err != nil
	}
}

// serve carries calls on one connection until it is lost or the executor departs.
func (e *executorLinks) serve(ctx context.Context, executor *pb.Member) error {
	handle := func(from *transport.Peer, m *pb.Message) { e.dispatcher.Handle(from, m) }
	peer, err := e.network.Dial(ctx, executor.Address, transport.Handler{Message: handle, Batch: e.network.Coalesce})
	if err != nil {
		return err
	}
	defer peer.Close()
	e.dispatcher.Connect(executor.Incarnation, peer)
	cause := fmt.Sprintf("the connection to %s was lost", executor.Name)
	select {
	case <-peer.Done():
	case <-ctx.Done():
		cause = context.Cause(ctx).Error()
	}
	e.dispatcher.Disconnect(executor.Incarnation, cause)
	return nil
}

// stillNeeded reports whether to connect again, and if not forgets the link.
func (e *executorLinks) stillNeeded(ctx context.Context, executor *pb.Member) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if ctx.Err() == nil && e.dispatcher.Uses(executor.Incarnation) {
		return true
	}
	e.links[executor.Incarnation](nil)
	delete(e.links, executor.Incarnation)
	return false
}

// departed reroutes the calls of an executor that is gone, even if its connection still looks alive.
func (e *executorLinks) departed(departure *pb.Departure, acknowledge func()) {
	defer acknowledge()
	e.mu.Lock()
	defer e.mu.Unlock()
	cancel := e.links[departure.GetMember().GetIncarnation()]
	if cancel == nil {
		return
	}
	cause := fmt.Errorf("%s departed (%s)", departure.Member.Name, departure.Reason)
	if departure.Lost {
		cancel(cause)
	} else {
		time.AfterFunc(lastResultsWait, func() { cancel(cause) })
	}
}

func (e *executorLinks) wait() { e.running.Wait() }
