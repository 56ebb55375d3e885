package transport

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
	"github.com/hotpin/hotpin/messages/samehost"
)

// exports holds the values whose handles a peer has been sent, for as long as it may read them.
type exports struct {
	ctx      context.Context // It ends with the connection.
	sameHost *samehost.Server
	unread   *unreadValues
	count    atomic.Int32 // The length of byID. It spares the usual response the lock.

	mu        sync.Mutex // Guards the fields below.
	lastID    uint64
	byID      map[uint64]export
	byRequest map[uint64][]uint64 // The handles of each unanswered request.
	closed    bool
}

type export struct {
	value    *pb.Value // A reference of its own.
	offer    *pb.SameHost
	released func()          // It is nil for a request's value.
	ctx      context.Context // It ends with the handle.
	cancel   func()
}

// add returns a copy of m in which each large value has a handle of this connection.
func (e *exports) add(m *pb.Message) *pb.Message {
	sent := slices.Clone(m.Values)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return withValues(m, nil) // It will not be sent.
	} else if e.byID == nil {
		e.byID, e.byRequest = map[uint64]export{}, map[uint64][]uint64{}
	}
	for i, v := range m.Values {
		if !bulk.NeedsHandle(v) {
			continue
		}
		x := export{value: bulk.Retain(m.Values[i : i+1])[0]}
		x.ctx, x.cancel = context.WithCancel(e.ctx)
		x.offer = e.offer(x.value)
		if e.lastID++; isRequest(m) {
			e.byRequest[m.Id] = append(e.byRequest[m.Id], e.lastID)
		} else {
			x.released = e.unread.add()
		}
		e.byID[e.lastID] = x
		// If the value is being passed on, its reader may be on the machine of the peer that has the data.
		sameHost := cmp.Or(x.offer, v.Handle.GetSameHost())
		sent[i] = &pb.Value{Codec: v.Codec, Handle: &pb.Handle{Id: e.lastID, Size: uint64(v.Len()), Sha256: v.Handle.GetSha256(), SameHost: sameHost}}
	}
	e.count.Store(int32(len(e.byID)))
	return withValues(m, sent)
}

// offer makes a value that is in a file or in this process's memory available to readers on this machine.
func (e *exports) offer(v *pb.Value) *pb.SameHost {
	if v.Handle != nil && bulk.File(v) == nil {
		return nil
	}
	return e.sameHost.Offer(func(use func(*os.File)) {
		own := bulk.Retain([]*pb.Value{v})
		if v.Handle == nil {
			own, _ = bulk.Share(context.Background(), own)
		}
		defer bulk.Release(own)
		if own != nil && bulk.File(own[0]) != nil {
			use(bulk.File(own[0]))
		}
	})
}

// find reports false if the handle has ended.
func (e *exports) find(id uint64) (export, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	x, ok := e.byID[id]
	return x, ok
}

func (e *exports) remove(ids ...uint64) {
	var removed []export
	e.mu.Lock()
	for _, id := range ids {
		if x, ok := e.byID[id]; ok {
			removed = append(removed, x)
			delete(e.byID, id)
		}
	}
	e.count.Store(int32(len(e.byID)))
	e.mu.Unlock()
	for _, x := range removed { // A release may send to another peer, so the lock is not held.
		x.cancel()
		e.sameHost.Withdraw(x.offer)
		if bulk.Release([]*pb.Value{x.value}); x.released != nil {
			x.released()
		}
	}
}

// endRequest ends the handles of a request that has been answered.
func (e *exports) endRequest(id uint64) {
	if e.count.Load() == 0 {
		return
	}
	e.mu.Lock()
	ids := e.byRequest[id]
	delete(e.byRequest, id)
	e.mu.Unlock()
	e.remove(ids...)
}

func (e *exports) close() {
	e.mu.Lock()
	e.closed = true
	ids := slices.Collect(maps.Keys(e.byID))
	e.mu.Unlock()
	e.remove(ids...)
}
