package scheduler

import (
	"maps"
	"slices"
	"sync"

	"github.com/hotpin/hotpin/internal/base/limit"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// holds are the open Hold requests, by which clients keep their temporary functions deployed. The zero value has none.
type holds struct {
	mu      sync.Mutex
	clients map[*transport.Peer]map[uint64]string // For each client, the functions by the ids of its requests.
}

func (h *holds) add(client *transport.Peer, id uint64, function string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(function) > limit.NameBytes || len(h.clients[client]) >= limit.ClientRequests {
		client.Send(pb.Respond(id, pb.Errorf(pb.ErrInvalid, "a connection may hold %d functions, whose names are at most %d bytes", limit.ClientRequests, limit.NameBytes)))
		return
	}
	if h.clients == nil {
		h.clients = map[*transport.Peer]map[uint64]string{}
	}
	if h.clients[client] == nil {
		h.clients[client] = map[uint64]string{}
	}
	h.clients[client][id] = function
}

// cancel ends a request, if it is a Hold.
func (h *holds) cancel(client *transport.Peer, id uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, ok := h.clients[client][id]; ok {
		delete(h.clients[client], id)
		client.Send(pb.Succeed(id))
	}
}

func (h *holds) remove(client *transport.Peer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.clients, client)
}

func (h *holds) functions() (held []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, requests := range h.clients {
		held = slices.AppendSeq(held, maps.Values(requests))
	}
	return held
}
