package objects

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

// Results holds each kept result until its owner releases it or departs. It decides nothing else about
// a result's lifetime, and never evicts one, since there may be no other copy. An owner is a scheduler's connection, and is compared with ==.
type Results struct {
	cache   *Cache
	storage Request

	spilling sync.Mutex // Held throughout a Spill.

	mu   sync.Mutex // Guards the fields below. It is taken before the cache's lock.
	kept map[string]result
	// spilled has the keys that Spill has taken, and that have not been released. It is nil until Spill is called.
	spilled map[string]spillState
}

// spillState is how far a result's copy to storage has come. It is zero for a result that Spill has not taken.
type spillState int

const (
	taken  spillState = iota + 1 // Storage may or may not have the result.
	stored                       // Storage has acknowledged it.
)

type result struct {
	values   []*pb.Value
	owner    any
	reserved cost          // How much of the cache's limit it takes.
	dropped  chan struct{} // Closed when it is released or its owner departs.
}

// NewResults returns an empty set, which takes its room from the cache's limit.
func NewResults(cache *Cache, storage Request) *Results {
	return &Results{cache: cache, storage: storage, kept: map[string]result{}}
}

// Keep holds a result and returns its key. It returns "" if there is no room, or once Spill has been called.
//
// A large result that passes between a DAG's steps is kept even then. If it were sent, it would take the same
// memory here until its DAG ended, and the node could not leave before that.
func (r *Results) Keep(owner any, values []*pb.Value, interim bool) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var reserved cost
	if r.spilled == nil && r.cache.reserve(costOf(values)) {
		reserved = costOf(values)
	} else if !interim || !slices.ContainsFunc(values, bulk.NeedsHandle) {
		return ""
	}
	key := pb.NewObjectKey()
	if interim {
		key += interimSuffix // The key carries this so that the nodes that copy the result know it too.
	}
	r.kept[key] = result{bulk.Retain(values), owner, reserved, make(chan struct{})}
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
	kept, ok := r.kept[key]
	if ok {
		bulk.Release(kept.values)
		r.drop(key)
	}
	if r.cache.drop(key, kept.reserved); r.spilled[key] != 0 {
		delete(r.spilled, key)
		go r.deleteSpilled(key)
	}
}

func (r *Results) drop(key string) {
	close(r.kept[key].dropped)
	delete(r.kept, key)
}

func (r *Results) deleteSpilled(key string) {
	_, _ = r.storage(context.Background(), &pb.Message{Body: &pb.Message_Delete{Delete: &pb.Delete{Key: key}}}) // If it fails, the copy expires.
}

// OwnerDeparted moves an owner's results to the cache. They stay there until
// they are evicted, because their callers may still ask through another scheduler.
func (r *Results) OwnerDeparted(owner any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, kept := range r.kept {
		if kept.owner == owner {
			r.drop(key)
			r.cache.adopt(key, kept.values, kept.reserved)
		}
	}
}

// Spill copies to storage every result that was made on this node and is still here, so that the node can leave.
// A result that storage refuses does not hold up the others. Spill may be called again,
// for the results that have been kept since and for those that it could not copy.
func (r *Results) Spill(ctx context.Context) (err error) {
	r.spilling.Lock()
	defer r.spilling.Unlock()
	for key, values := range r.takeUnstored() {
		if !errors.Is(err, pb.ErrUnavailable) { // Otherwise each result would wait for storage in vain.
			err = cmp.Or(r.store(ctx, key, values), err)
		}
		bulk.Release(values)
	}
	return err
}

// takeUnstored adds every result to r.spilled, and returns those that storage lacks. The caller must release them.
func (r *Results) takeUnstored() map[string][]*pb.Value {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.spilled == nil {
		r.spilled = map[string]spillState{}
	}
	all := r.cache.orphans()
	for key, kept := range r.kept {
		all[key] = bulk.Retain(kept.values)
	}
	for key, values := range all {
		if r.spilled[key] == stored {
			bulk.Release(values)
			delete(all, key)
		} else {
			r.spilled[key] = taken
		}
	}
	return all
}

// store copies a result to storage, unless it has been released.
func (r *Results) store(ctx context.Context, key string, values []*pb.Value) error {
	r.mu.Lock()
	state := r.spilled[key]
	r.mu.Unlock()
	if state != taken {
		return nil
	}
	_, err := r.storage(ctx, &pb.Message{Values: values, Body: &pb.Message_Put{Put: &pb.Put{Key: key}}})
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.spilled[key] != taken { // It was released meanwhile, and that delete may have come first.
		go r.deleteSpilled(key)
	} else if err == nil {
		r.spilled[key] = stored
	}
	return err
}

// AwaitDAGs waits until no DAG needs any of the results that are kept now, or ctx ends.
func (r *Results) AwaitDAGs(ctx context.Context) {
	r.mu.Lock()
	all := maps.Clone(r.kept)
	r.mu.Unlock()
	for key, kept := range all {
		if strings.HasSuffix(key, interimSuffix) {
			select {
			case <-kept.dropped:
			case <-ctx.Done():
			}
		}
	}
}
