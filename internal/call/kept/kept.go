// Package kept owns the lifetimes of kept results. A call that asks for Keep leaves a
// large result on its executor, and its response holds only a reference. Other executors
// fetch copies when a call refers to it.
//
// Only this package decides when such a result is freed. An executor holds its copy until it
// is told to delete it, and a client only says that it has dropped a reference, or goes away.
package kept

import (
	"cmp"
	"slices"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	pb "github.com/hotpin/hotpin/messages"
)

// maxLocated is how many references the copies are remembered of. Forgetting one only loses a hint for routing.
const maxLocated = 1 << 14

// Owner identifies the caller that a result is kept for. It must be comparable.
type Owner any

// Results knows who owns each kept result, and which nodes have copies. It has no lock.
type Results struct {
	broadcast func(*pb.Message)
	owned     map[Owner]map[string]struct{}    // The keys of each owner's results.
	copies    *simplelru.LRU[string, []string] // By key, the addresses of the nodes that have been sent a reference.
}

// New returns Results that free a result by broadcasting a Delete, which must reach every executor that may have a copy.
func New(broadcast func(*pb.Message)) *Results {
	copies, _ := simplelru.NewLRU[string, []string](maxLocated, nil) // It fails only for a size under 1.
	return &Results{broadcast: broadcast, owned: map[Owner]map[string]struct{}{}, copies: copies}
}

// Key returns the key of the kept result in a response, or "" if it has none.
func Key(response *pb.Message) string {
	if len(response.GetValues()) != 1 {
		return ""
	}
	return response.Values[0].Reference().Key
}

// Delivered makes the caller that gets a response the owner of any kept result in it.
func (r *Results) Delivered(owner Owner, response *pb.Message) {
	key := Key(response)
	if key == "" {
		return
	}
	if r.owned[owner] == nil {
		r.owned[owner] = map[string]struct{}{}
	}
	r.owned[owner][key] = struct{}{}
}

// Discarded frees any kept result in a response that came after its call was cancelled or had timed out.
func (r *Results) Discarded(response *pb.Message) { r.free(Key(response)) }

// Dropped frees the copies of a result or a stored value that a caller has deleted.
func (r *Results) Dropped(owner Owner, key string) {
	delete(r.owned[owner], key)
	r.free(key)
}

// OwnerEnded frees an owner's results. It spares the one in passedOn, a response
// that the owner has passed on to its own caller. That response may be nil.
func (r *Results) OwnerEnded(owner Owner, passedOn *pb.Message) {
	delete(r.owned[owner], Key(passedOn))
	for key := range r.owned[owner] {
		r.free(key)
	}
	delete(r.owned, owner)
}

// OwnerMoved forgets an owner that was sent to another scheduler. It may still want its results, so they are not freed.
func (r *Results) OwnerMoved(owner Owner) { delete(r.owned, owner) }

func (r *Results) free(key string) {
	if key != "" {
		r.copies.Remove(key)
		r.broadcast(&pb.Message{Body: &pb.Message_Delete{Delete: &pb.Delete{Key: key}}})
	}
}

// Sent records that a node was sent a call's arguments, and so will fetch copies of the values that they refer to.
func (r *Results) Sent(args []*pb.Value, address string) {
	for _, arg := range args {
		if arg.Codec == pb.Ref {
			key := arg.Reference().Key
			nodes, _ := r.copies.Peek(key)
			r.copies.Add(key, including(nodes, address))
		}
	}
}

// Locate returns, by each node's address, how many bytes it holds of
// the values that a call's arguments refer to. It is nil if they refer to none.
func (r *Results) Locate(args []*pb.Value) (bytes map[string]int) {
	for _, arg := range args {
		if ref := arg.Reference(); ref.Key != "" {
			if bytes == nil {
				bytes = map[string]int{}
			}
			nodes, _ := r.copies.Peek(ref.Key)
			for _, node := range including(nodes, ref.Holder) {
				bytes[node] += cmp.Or(ref.Size, 1)
			}
		}
	}
	return bytes
}

func including(nodes []string, node string) []string {
	if node == "" || slices.Contains(nodes, node) {
		return nodes
	}
	return append(slices.Clip(nodes), node)
}
