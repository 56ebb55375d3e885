// Package objects is an executor's memory of stored values, within a limit in
// bytes: the results that it keeps for their callers, and copies of what its
// functions have read.
package objects

import (
	"context"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/sync/singleflight"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	// overhead is about what an item costs besides its data.
	overhead = 512

	// A result that passes between a DAG's steps is dropped by the DAG's scheduler, which may die or be
	// cut off first. So wherever it has no owner it expires, after time enough to connect again.
	interimSuffix = ".interim"
	interimLife   = 30 * time.Second
)

// Fetch answers a Get from elsewhere in the cluster.
type Fetch func(context.Context, *pb.Message) (*pb.Message, error)

// Cache is safe from any goroutine. An Owner is whoever a result is kept for.
type Cache[Owner comparable] struct {
	limit    int
	fetch    Fetch
	fetching singleflight.Group

	mu                 sync.Mutex
	kept               map[string]result[Owner] // Never evicted: there may be no other copy.
	copies             *simplelru.LRU[string, item]
	keptSize, copySize int
	awaited            map[string]bool // Keys that are being fetched, and have not been dropped meanwhile.
}

type item struct {
	*pb.Entry
	values   []*pb.Value
	expiry   time.Time // On the monotonic clock; zero is never.
	disowned bool      // It was a kept result, so there may be no other copy.
}

type result[Owner comparable] struct {
	item
	owner Owner
}

func (i item) size() int { return overhead + pb.PayloadSize(i.values) }

func (i item) expired() bool { return !i.expiry.IsZero() && time.Now().After(i.expiry) }

// New returns an empty cache.
func New[Owner comparable](limit int, fetch Fetch) *Cache[Owner] {
	c := &Cache[Owner]{limit: limit, fetch: fetch, kept: map[string]result[Owner]{}, awaited: map[string]bool{}}
	c.copies, _ = simplelru.NewLRU(math.MaxInt, func(_ string, gone item) { c.copySize -= gone.size() }) // Fails only for a size under 1.
	return c
}

// Keep holds a result until it is dropped or disowned, and returns its key, or "" if there is no room.
func (c *Cache[Owner]) Keep(owner Owner, values []*pb.Value, interim bool) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := item{Entry: &pb.Entry{Key: pb.NewObjectKey()}, values: values}
	if interim {
		i.Key += interimSuffix // So that the nodes that copy it know too.
	}
	if !c.makeRoom(i.size()) {
		return ""
	}
	c.kept[i.Key] = result[Owner]{i, owner}
	c.keptSize += i.size()
	return i.Key
}

func (c *Cache[Owner]) makeRoom(size int) bool {
	if c.keptSize+size > c.limit {
		return false
	}
	for c.keptSize+c.copySize+size > c.limit {
		c.copies.RemoveOldest()
	}
	return true
}

func (c *Cache[Owner]) addCopy(i item) {
	if pb.IsObject(i.Key) && strings.HasSuffix(i.Key, interimSuffix) {
		i.expiry = time.Now().Add(interimLife)
	}
	if c.copies.Remove(i.Key); c.makeRoom(i.size()) {
		c.copies.Add(i.Key, i)
		c.copySize += i.size()
	}
}

func (c *Cache[Owner]) find(key string) (item, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r, ok := c.kept[key]; ok {
		return r.item, true
	}
	if i, ok := c.copies.Get(key); ok && !i.expired() {
		return i, true
	}
	return item{}, false
}

// Held returns an object's value if it is here.
func (c *Cache[Owner]) Held(key string) ([]*pb.Value, error) {
	if i, ok := c.find(key); ok && pb.IsObject(key) {
		return i.values, nil
	}
	return nil, pb.NoEntry(key)
}

// Get returns a value. A copy of one that can change is used only once storage has said that it has not.
func (c *Cache[Owner]) Get(ctx context.Context, ref pb.Reference) ([]*pb.Value, error) {
	if !pb.IsObject(ref.Key) {
		return c.refresh(ctx, ref)
	}
	if values, err := c.Held(ref.Key); err == nil {
		return values, nil
	}
	// Calls that want it at once share a fetch, so the end of one must not end that.
	select {
	case outcome := <-c.fetching.DoChan(ref.Key, func() (any, error) { return c.refresh(context.WithoutCancel(ctx), ref) }):
		return outcome.Val.([]*pb.Value), outcome.Err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (c *Cache[Owner]) refresh(ctx context.Context, ref pb.Reference) ([]*pb.Value, error) {
	known, _ := c.find(ref.Key)
	c.mu.Lock()
	c.awaited[ref.Key] = true
	c.mu.Unlock()
	response, err := c.fetch(ctx, &pb.Message{Body: &pb.Message_Get{Get: &pb.Get{Key: ref.Key, Holder: ref.Holder, UnlessVersion: known.GetVersion()}}})
	c.mu.Lock()
	defer c.mu.Unlock()
	defer delete(c.awaited, ref.Key)
	switch {
	case err != nil:
		return nil, err
	case response.Values == nil:
		return known.values, nil
	case c.awaited[ref.Key]:
		i := item{Entry: response.GetResponse().GetEntry(), values: response.Values}
		if expires := i.GetExpires(); expires != nil {
			i.expiry = time.Now().Add(time.Until(expires.AsTime()))
		}
		c.addCopy(i)
	}
	return response.Values, nil
}

// Drop frees what is held under a key.
func (c *Cache[Owner]) Drop(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unkeep(key)
	c.copies.Remove(key)
	delete(c.awaited, key)
}

func (c *Cache[Owner]) unkeep(key string) {
	if r, ok := c.kept[key]; ok {
		c.keptSize -= r.size()
		delete(c.kept, key)
	}
}

// Disown lets an owner's results be evicted. They stay until then, since whoever they were for may ask by another way.
func (c *Cache[Owner]) Disown(owner Owner) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, r := range c.kept {
		if r.owner == owner {
			c.unkeep(key)
			r.disowned = true
			c.addCopy(r.item)
		}
	}
}

// Kept returns the results that were made here and have not been dropped or evicted, by key.
func (c *Cache[Owner]) Kept() map[string][]*pb.Value {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := map[string][]*pb.Value{}
	for key, r := range c.kept {
		all[key] = r.values
	}
	for _, i := range c.copies.Values() {
		if i.disowned {
			all[i.Key] = i.values
		}
	}
	return all
}

// Sweep frees what has expired, and returns the size of the rest.
func (c *Cache[Owner]) Sweep() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, i := range c.copies.Values() {
		if i.expired() {
			c.copies.Remove(i.Key)
		}
	}
	return c.keptSize + c.copySize
}
