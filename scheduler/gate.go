package scheduler

import (
	"strings"
	"sync"
	"time"

	"github.com/hotpin/hotpin/internal/call/dispatch"
	pb "github.com/hotpin/hotpin/messages"
)

// routesTimeout is how long after its start a scheduler makes requests wait for its first routes.
const routesTimeout = 5 * time.Second

// gate decides whether the scheduler takes a request. It takes none before it has routes, and few once it drains.
type gate struct {
	name     string   // The scheduler's.
	monitors []string // Where the routes should come from.
	draining <-chan struct{}
	routed   chan struct{} // Closed by the first routes.
	started  time.Time

	mu       sync.Mutex                 // Guards the fields below.
	welcomed map[dispatch.Peer]struct{} // The clients whose Hello was accepted, and that have not been sent elsewhere.
	closed   bool                       // True at the end of a drain, when not even a running function is welcome.
}

func newGate(name string, monitors []string, draining <-chan struct{}) *gate {
	return &gate{name: name, monitors: monitors, draining: draining, routed: make(chan struct{}), started: time.Now(), welcomed: map[dispatch.Peer]struct{}{}}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (g *gate) hasRoutes() bool  { return isClosed(g.routed) }
func (g *gate) isDraining() bool { return isClosed(g.draining) }

// routesArrived lets requests through. Only one goroutine may call it at a time.
func (g *gate) routesArrived() {
	if !g.hasRoutes() {
		close(g.routed)
	}
}

// refusal says why the scheduler takes no new request, or returns nil.
func (g *gate) refusal() error {
	switch {
	case g.isDraining():
		return pb.RetryElsewhere(pb.FailoverSafe, "%s is stopping, and takes no more requests", g.name)
	case !g.hasRoutes():
		return pb.RetryElsewhere(pb.FailoverSafe, "%s has no routes yet: it needs a monitor at %s, and that needs a storage member and its store",
			g.name, strings.Join(g.monitors, " or "))
	}
	return nil
}

// awaitRoutes holds the first requests back. Until its routes come, a
// scheduler cannot tell an unknown function from one that it has yet to hear of.
func (g *gate) awaitRoutes() error {
	if g.hasRoutes() {
		return nil
	}
	select {
	case <-g.routed:
	case <-g.draining:
	case <-time.After(routesTimeout - time.Since(g.started)):
	}
	return g.refusal()
}

// welcome says why a client's Hello is refused, or returns nil. During a drain it accepts only a last
// resort: an executor that has found no other scheduler for the calls that its functions make.
func (g *gate) welcome(client dispatch.Peer, lastResort bool) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	servesFunctions := lastResort && g.hasRoutes() && !g.closed
	if err := g.refusal(); err != nil && !servesFunctions {
		return err
	}
	g.welcomed[client] = struct{}{}
	return nil
}

// admit says why a client's request is refused, or returns nil. A client that was welcomed
// is not refused until it has been told to go, since only then does it try another scheduler.
func (g *gate) admit(client dispatch.Peer) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, ok := g.welcomed[client]; ok {
		return nil
	}
	return g.refusal()
}

func (g *gate) remove(client dispatch.Peer) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.welcomed, client)
}

// announceDrain sends the welcomed clients to other schedulers, and reports
// whether there were any. If final is true, no client is welcomed again.
func (g *gate) announceDrain(self *pb.Member, final bool) (announced bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for client := range g.welcomed {
		client.Send(&pb.Message{Body: &pb.Message_Departure{Departure: &pb.Departure{Member: self, Reason: "it is draining"}}})
	}
	announced, g.closed = len(g.welcomed) > 0, final
	clear(g.welcomed)
	return announced
}
