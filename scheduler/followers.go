package scheduler

import (
	"slices"
	"sync"

	"github.com/hotpin/hotpin/internal/call/dispatch"
	pb "github.com/hotpin/hotpin/messages"
)

// followers passes routes and departures on to the clients that call executors directly.
type followers struct {
	dispatcher *dispatch.Dispatcher

	mu      sync.Mutex                            // Guards clients. It is held from reading a route to sending it, so that no route overtakes a newer one.
	clients map[dispatch.Peer]map[string]struct{} // The functions that each client follows.
}

func (f *followers) add(client dispatch.Peer, function string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.clients[client] == nil {
		f.clients[client] = map[string]struct{}{}
	}
	f.clients[client][function] = struct{}{}
	f.sendRoute(client, function)
}

func (f *followers) remove(client dispatch.Peer) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.clients, client)
}

// rerouted sends clients the routes that have changed. The dispatcher must have applied them first.
func (f *followers) rerouted(routes *pb.Routes) {
	changed := slices.Clone(routes.Deleted)
	for _, route := range routes.Routes {
		changed = append(changed, route.GetFunction().GetName())
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for client, followed := range f.clients {
		for function := range followed {
			if routes.Complete || slices.Contains(changed, function) {
				f.sendRoute(client, function)
			}
		}
	}
}

// sendRoute sends a client one route. A deleted function is no longer followed.
func (f *followers) sendRoute(client dispatch.Peer, function string) {
	routes := &pb.Routes{}
	if route, err := f.dispatcher.Lookup(function); err == nil {
		routes.Routes = []*pb.Route{route}
	} else {
		routes.Deleted = []string{function}
		delete(f.clients[client], function)
	}
	client.Send(&pb.Message{Body: &pb.Message_Routes{Routes: routes}})
}

func (f *followers) departed(departure *pb.Departure) {
	if departure.GetMember().GetTier() != pb.Executor {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for client := range f.clients {
		client.Send(&pb.Message{Body: &pb.Message_Departure{Departure: departure}})
	}
}
