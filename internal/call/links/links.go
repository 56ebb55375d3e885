// Package links keeps a dispatcher connected to the executors that its routes name.
package links

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/call/dispatch"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// departureLinger is how long the connection to an executor that has left
// stays open, since the notice of its departure can overtake its last results.
const departureLinger = 2 * time.Second

// Links owns one connection to each executor. It is safe from any goroutine.
type Links struct {
	ctx        context.Context // Its end closes every connection.
	network    *transport.Network
	dispatcher *dispatch.Dispatcher
	redial     time.Duration
	log        logrus.FieldLogger
	running    sync.WaitGroup

	mu    sync.Mutex                         // Guards links.
	links map[uint64]context.CancelCauseFunc // Each ends the link to the executor with that incarnation.
}

// New returns Links that last until ctx ends, and pause for redial between attempts to reach an executor.
func New(ctx context.Context, network *transport.Network, d *dispatch.Dispatcher, redial time.Duration, log logrus.FieldLogger) *Links {
	return &Links{ctx: ctx, network: network, dispatcher: d, redial: redial, log: log, links: map[uint64]context.CancelCauseFunc{}}
}

// Route gives the dispatcher new routes, and connects to the executors in them.
func (l *Links) Route(routes *pb.Routes) {
	l.dispatcher.Update(routes)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, route := range routes.Routes {
		for _, replica := range route.AllReplicas() {
			if executor := replica.Executor; l.links[executor.Incarnation] == nil {
				ctx, cancel := context.WithCancelCause(l.ctx)
				l.links[executor.Incarnation] = cancel
				l.running.Go(func() { l.maintain(ctx, executor) })
			}
		}
	}
}

// maintain connects to an executor again and again, for as long as a route leads there.
func (l *Links) maintain(ctx context.Context, executor *pb.Member) {
	for warned := false; ; {
		err := l.serve(ctx, executor)
		if !l.stillNeeded(ctx, executor) {
			return
		}
		if err != nil && !warned {
			l.log.WithError(err).WithField("node", executor.Name).Warn("cannot reach an executor")
		}
		warned = err != nil
		select {
		case <-time.After(l.redial):
		case <-ctx.Done():
		}
	}
}

// serve carries calls on one connection until it is lost or the executor departs.
func (l *Links) serve(ctx context.Context, executor *pb.Member) error {
	var leaving atomic.Bool // True once the executor has said that it was asked to stop.
	handle := func(from *transport.Peer, m *pb.Message) {
		if m.GetDeparture() != nil { // This is the executor's own warning that it will stop, and not the leader's announcement.
			leaving.Store(true)
		}
		l.dispatcher.Handle(from, m)
	}
	peer, err := l.network.Dial(ctx, executor.Address, transport.Handler{Message: handle, Batch: l.network.Coalesce})
	if err != nil {
		return err
	}
	defer peer.Close()
	l.dispatcher.Connect(executor.Incarnation, peer)
	cause := fmt.Sprintf("the connection to %s was lost", executor.Name)
	select {
	case <-peer.Done():
	case <-ctx.Done():
		cause = context.Cause(ctx).Error()
	}
	l.dispatcher.Disconnect(executor.Incarnation, cause, leaving.Load())
	return nil
}

// stillNeeded reports whether to connect again, and if not forgets the link.
func (l *Links) stillNeeded(ctx context.Context, executor *pb.Member) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if ctx.Err() == nil && l.dispatcher.Uses(executor.Incarnation) {
		return true
	}
	l.links[executor.Incarnation](nil)
	delete(l.links, executor.Incarnation)
	return false
}

// Departed reroutes the calls of an executor that is gone, even if its connection still looks alive.
func (l *Links) Departed(departure *pb.Departure) {
	l.mu.Lock()
	defer l.mu.Unlock()
	cancel := l.links[departure.GetMember().GetIncarnation()]
	if cancel == nil {
		return
	}
	cause := fmt.Errorf("%s departed (%s)", departure.Member.Name, departure.Reason)
	if departure.Lost {
		cancel(cause)
	} else {
		awake.AfterFunc(departureLinger, func() { cancel(cause) })
	}
}

// Wait returns once the context has ended every link.
func (l *Links) Wait() { l.running.Wait() }
