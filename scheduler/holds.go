package scheduler

import (
	"maps"
	"slices"
	"sync"

	"github.com/hotpin/hotpin/internal/base/limit"
	"github.com/hotpin/hotpin/internal/call/dispatch"
	pb "github.com/hotpin/hotpin/messages"
)

// holds are the open Hold requests, by which clients keep their temporary functions deployed. The zero value has none.
type holds struct {
	mu      sync.Mutex                          // Guards clients.
	clients map[dispatch.Peer]map[uint64]string // For each client, the functions by the ids of its requests.
}

func (h *holds) add(client dispatch.Peer, id uint64, function string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(function) > limit.NameBytes || len(h.clients[client]) >= limit.ClientRequests {
		client.Send(pb.Respond(id, pb.Errorf(pb.ErrInvalid, "a connection may hold %d functions, whose names are at most %d bytes", limit.ClientRequests, limit.NameBytes)))
		return
	}
	if h.clients == nil {
		h.clients = map[dispatch.Peer]map[uint64]string{}
	}
	if h.clients[client] == nil {
		h.clients[client] = map[uint64]string{}
	}
	h.clients[client][id] = function
}

// cancel ends a request, if it is a Hold.
func (h *holds) cancel(client dispatch.Peer, id uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, ok := h.clients[client][id]; ok {
		delete(h.clients[client], id)
		client.Send(pb.Succeed(id))
	}
}

func (h *holds) remove(client dispatch.Peer) {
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
