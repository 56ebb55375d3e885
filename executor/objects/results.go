package objects

import (
	"context"
	"sync"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

// Results holds each kept result until its owner releases it or departs. It decides nothing else about
// a result's lifetime, and never evicts one, since there may be no other copy. An owner is a scheduler's connection, and is compared with ==.
type Results struct {
	cache   *Cache
	storage Request

	mu   sync.Mutex // Guards the fields below. It is taken before the cache's lock.
	kept map[string]result
	// spilled has the keys that Spill has copied to storage. It is nil until Spill is called.
	spilled map[string]bool
}

type result struct {
	values []*pb.Value
	owner  any
}

// NewResults returns an empty set, which takes its room from the cache's limit.
func NewResults(cache *Cache, storage Request) *Results {
	return &Results{cache: cache, storage: storage, kept: map[string]result{}}
}

// Keep holds a result and returns its key. It returns "" if there is no room, or once Spill has been called.
func (r *Results) Keep(owner any, values []*pb.Value, interim bool) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.spilled != nil || !r.cache.reserve(costOf(values)) {
		return ""
	}
	key := pb.NewObjectKey()
	if interim {
		key += interimSuffix // The key carries this so that the nodes that copy the result know it too.
	}
	r.kept[key] = result{bulk.Retain(values), owner}
	return key
}

// Local returns an object that is kept or cached on this node.
func (r *Results) Local(key string) ([]*pb.Value, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if kept, ok := r.kept[key]; ok {
		return bulk.Retain(kept.values), nil
	}
	if pb.IsObject(key) {
		if i, ok := r.cache.find(key); ok {
			return i.values, nil
		}
	}
	return nil, pb.NoEntry(key)
}

// Get returns a kept result or a stored value, and fetches it if this node lacks it.
func (r *Results) Get(ctx context.Context, ref pb.Reference) ([]*pb.Value, error) {
	if pb.IsObject(ref.Key) {
		if values, err := r.Local(ref.Key); err == nil {
			return values, nil
		}
	}
	return r.cache.get(ctx, ref)
}

// Release frees whatever this node holds under a key, and deletes a copy that it has spilled.
// If that fails, or the release comes after this executor has gone, the spilled copy expires in storage.
func (r *Results) Release(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var reserved cost
	if kept, ok := r.kept[key]; ok {
		reserved = costOf(kept.values)
		bulk.Release(kept.values)
		delete(r.kept, key)
	}
	if r.cache.drop(key, reserved); r.spilled[key] {
		delete(r.spilled, key)
		go r.storage(context.Background(), &pb.Message{Body: &pb.Message_Delete{Delete: &pb.Delete{Key: key}}}) //nolint:errcheck // The copy expires.
	}
}

// OwnerDeparted moves an owner's results to the cache. They stay there until
// they are evicted, because their callers may still ask through another scheduler.
func (r *Results) OwnerDeparted(owner any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, kept := range r.kept {
		if kept.owner == owner {
			delete(r.kept, key)
			r.cache.adopt(key, kept.values)
		}
	}
}

// Spill copies to storage every result that was made on this node and is still here, so that the node can leave.
func (r *Results) Spill(ctx context.Context) error {
	r.mu.Lock()
	all := r.cache.orphans()
	for key, kept := range r.kept {
		all[key] = bulk.Retain(kept.values)
	}
	r.spilled = map[string]bool{}
	r.mu.Unlock()
	for key, values := range all {
		r.mu.Lock()
		r.spilled[key] = true
		r.mu.Unlock()
		_, err := r.storage(ctx, &pb.Message{Values: values, Body: &pb.Message_Put{Put: &pb.Put{Key: key}}})
		if bulk.Release(values); err != nil {
			return err
		}
	}
	return nil
}
