// Package objects holds values in an executor's memory, within one limit in bytes. [Results] holds the results
// that the executor keeps for their callers. [Cache] holds copies of what its functions have read, in the room that is left.
//
// A large value is in a file that every replica on the node maps, so the node holds it once. So is a copy of 64 KiB or more, while
// there are files to spare. Together they take at most half of the files that the process may have open. Both types hold references
// of their own, and return new ones that the caller must release with [bulk.Release]. Both are safe for concurrent use.
package objects

import (
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/sys/unix"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
	"github.com/hotpin/hotpin/messages/resend"
)

const (
	// overhead is about how many bytes a value costs besides its data.
	overhead = 512
	// minSharedSize is the size from which a worker maps a copy sooner than it reads it from a socket.
	minSharedSize = 64 << 10

	// An interim result passes between a DAG's steps. The DAG's scheduler releases it, but may die or be cut off first.
	// So a cached copy expires after interimTTL, which is long enough for the scheduler to connect again.
	interimSuffix = ".interim"
	interimTTL    = 30 * time.Second
)

// Request sends a request to another member and waits for its response.
type Request func(context.Context, *pb.Message) (*pb.Message, error)

// Cache holds copies of values, and evicts the least recently used.
type Cache struct {
	limit cost
	fetch Request

	mu       sync.Mutex // Guards the fields below.
	copies   *simplelru.LRU[string, item]
	size     cost               // Of the copies.
	reserved cost               // The part of the limit that kept results take.
	awaited  map[string]bool    // The keys that are being fetched, and have not been dropped meanwhile.
	flights  map[string]*flight // By the object's key.
}

// flight is one fetch of an object, which all the calls that want the object share.
type flight struct {
	done    chan struct{} // Closed once values and err are set.
	values  []*pb.Value
	err     error
	holders int // The calls that wait, and the fetch itself. The last to leave releases the values.
}

type item struct {
	key     string
	version string
	values  []*pb.Value
	expiry  time.Time // On the monotonic clock. Zero means never.
	// orphaned is true for a kept result whose owner has departed. There may be no other copy.
	orphaned bool
}

// cost is what some values take of the executor's memory and of its open files.
type cost struct{ bytes, files int }

func costOf(values []*pb.Value) cost {
	c := cost{bytes: overhead + pb.PayloadSize(values)}
	for _, v := range values {
		if v.Handle != nil {
			c.files++
		}
	}
	return c
}

func (c cost) plus(other cost) cost    { return cost{c.bytes + other.bytes, c.files + other.files} }
func (c cost) minus(other cost) cost   { return cost{c.bytes - other.bytes, c.files - other.files} }
func (c cost) exceeds(limit cost) bool { return c.bytes > limit.bytes || c.files > limit.files }

// maxOpenFiles returns how many files this process may have open.
func maxOpenFiles() int {
	limit := unix.Rlimit{Cur: 1024}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // If it fails, the usual limit stands.
	return int(min(limit.Cur, math.MaxInt32))
}

func (i item) expired() bool { return !i.expiry.IsZero() && time.Now().After(i.expiry) }

// NewCache returns an empty cache, which sends a Get to fetch for each value that it lacks.
func NewCache(limit int, fetch Request) *Cache {
	c := &Cache{limit: cost{limit, maxOpenFiles() / 2}, fetch: fetch, awaited: map[string]bool{}, flights: map[string]*flight{}}
	c.copies, _ = simplelru.NewLRU(math.MaxInt, func(_ string, gone item) { // It fails only for a size under 1.
		c.size = c.size.minus(costOf(gone.values))
		bulk.Release(gone.values)
	})
	return c
}

// Sweep frees the copies that have expired. It returns the size of the rest, and of the kept results.
func (c *Cache) Sweep() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, i := range c.copies.Values() {
		if i.expired() {
			c.copies.Remove(i.key)
		}
	}
	return c.reserved.plus(c.size).bytes
}

// get returns a value. A copy of a value that can change is used only once storage has said that it is current.
func (c *Cache) get(ctx context.Context, ref pb.Reference) ([]*pb.Value, error) {
	if !pb.IsObject(ref.Key) {
		return c.refresh(ctx, ref)
	}
	f := c.join(ctx, ref)
	defer c.leave(f)
	select {
	case <-f.done:
		return bulk.Retain(f.values), f.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// join returns the fetch of an object, and starts it if there is none. The end of one call does not end the fetch.
func (c *Cache) join(ctx context.Context, ref pb.Reference) *flight {
	c.mu.Lock()
	defer c.mu.Unlock()
	f := c.flights[ref.Key]
	if f == nil {
		f = &flight{done: make(chan struct{}), holders: 1}
		c.flights[ref.Key] = f
		go func() {
			defer c.leave(f)
			f.values, f.err = c.refresh(context.WithoutCancel(ctx), ref)
			c.mu.Lock()
			defer c.mu.Unlock()
			delete(c.flights, ref.Key)
			close(f.done)
		}()
	}
	f.holders++
	return f
}

func (c *Cache) leave(f *flight) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if f.holders--; f.holders == 0 {
		bulk.Release(f.values)
	}
}

func (c *Cache) refresh(ctx context.Context, ref pb.Reference) ([]*pb.Value, error) {
	known, _ := c.find(ref.Key)
	defer bulk.Release(known.values)
	c.mu.Lock()
	c.awaited[ref.Key] = true
	c.mu.Unlock()
	entry, values, err := c.download(ctx, &pb.Get{Key: ref.Key, Holder: ref.Holder, UnlessVersion: known.version})
	c.mu.Lock()
	defer c.mu.Unlock()
	defer delete(c.awaited, ref.Key)
	switch {
	case err != nil:
		return nil, err
	case len(values) == 0:
		return bulk.Retain(known.values), nil
	case c.awaited[ref.Key]:
		i := item{key: ref.Key, version: entry.GetVersion(), values: bulk.Retain(values)}
		if expires := entry.GetExpires(); expires != nil {
			i.expiry = time.Now().Add(time.Until(expires.AsTime()))
		}
		c.add(i)
	}
	return values, nil
}

// download asks again if the member that has the value goes while it is being read, since storage or another of its members may have it too.
func (c *Cache) download(ctx context.Context, get *pb.Get) (*pb.Entry, []*pb.Value, error) {
	request := &pb.Message{Body: &pb.Message_Get{Get: get}}
	for attempts := resend.Start(request); ; {
		response, err := c.fetch(ctx, request)
		if err != nil {
			return nil, nil, err
		}
		values, err := bulk.Share(ctx, response.Values)
		if !errors.Is(err, pb.ErrUnavailable) || !attempts.Again(resend.Lost) {
			return response.GetResponse().GetEntry(), c.shareSmaller(ctx, values), err
		}
	}
}

// shareSmaller returns the values with those of minSharedSize or more in shared memory.
// It leaves half of the cache's files for the large values, which cannot do without.
func (c *Cache) shareSmaller(ctx context.Context, values []*pb.Value) []*pb.Value {
	c.mu.Lock()
	spare := c.limit.files/2 - c.reserved.plus(c.size).files
	c.mu.Unlock()
	values = slices.Clone(values)
	for i, v := range values {
		if v.Handle != nil || v.Len() < minSharedSize || spare <= 0 {
			continue
		}
		if shared, err := bulk.InMemory(v.Codec, v.Len(), func(w io.Writer) error { return bulk.Copy(ctx, w, v) }); err == nil {
			values[i], spare = shared, spare-1
		}
	}
	return values
}

// find returns a copy whose values the caller must release.
func (c *Cache) find(key string) (item, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i, ok := c.copies.Get(key); ok && !i.expired() {
		i.values = bulk.Retain(i.values)
		return i, true
	}
	return item{}, false
}

// add caches a copy if it fits, and otherwise releases it. The caller holds the lock.
func (c *Cache) add(i item) {
	if pb.IsObject(i.key) && strings.HasSuffix(i.key, interimSuffix) {
		i.expiry = time.Now().Add(interimTTL)
	}
	if c.copies.Remove(i.key); !c.makeRoom(costOf(i.values)) {
		bulk.Release(i.values)
		return
	}
	c.copies.Add(i.key, i)
	c.size = c.size.plus(costOf(i.values))
}

// makeRoom evicts copies until a value of some size fits, or reports false if it never could. The caller holds the lock.
func (c *Cache) makeRoom(size cost) bool {
	if c.reserved.plus(size).exceeds(c.limit) {
		return false
	}
	for c.reserved.plus(c.size).plus(size).exceeds(c.limit) {
		c.copies.RemoveOldest()
	}
	return true
}

// reserve takes room for a kept result, or reports false if other kept results leave too little.
func (c *Cache) reserve(size cost) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.makeRoom(size) {
		return false
	}
	c.reserved = c.reserved.plus(size)
	return true
}

// drop frees a key's copy, and the room that was reserved for it.
func (c *Cache) drop(key string, reserved cost) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reserved = c.reserved.minus(reserved)
	c.copies.Remove(key)
	delete(c.awaited, key)
}

// adopt turns a kept result into a copy that may be evicted, and frees the room that was reserved for it.
func (c *Cache) adopt(key string, values []*pb.Value, reserved cost) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reserved = c.reserved.minus(reserved)
	c.add(item{key: key, values: values, orphaned: true})
}

// orphans returns the adopted results that have not been evicted.
func (c *Cache) orphans() map[string][]*pb.Value {
	c.mu.Lock()
	defer c.mu.Unlock()
	orphans := map[string][]*pb.Value{}
	for _, i := range c.copies.Values() {
		if i.orphaned {
			orphans[i.key] = bulk.Retain(i.values)
		}
	}
	return orphans
}
