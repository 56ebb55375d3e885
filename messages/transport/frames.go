package transport

import (
	"context"
	"sync"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

// framer sends messages to a client that accepts no handles, each once its large values have been read.
type framer struct {
	post   func(*pb.Message)
	queue  *loadQueue
	unread *unreadValues
	// actOnBehalf handles a message as if the client had sent it, provided that wanted then reports true. It reports whether it did.
	actOnBehalf func(m *pb.Message, wanted func() bool) bool
	repeats     sync.Map // The *repeat of each call that has had no reply and no cancel, by its id.
}

type repeat struct {
	call  *pb.Message
	again func(error) bool
}

// AcceptsHandles reports whether the peer reads large values itself.
func (p *Peer) AcceptsHandles() bool { return p.values.accepted.Load() }

// RepeatIfResultIsLost is for a call from a peer that accepts no handles. If the call's large result
// cannot be read, again is given the error. If it reports true, the handler gets the call a second time.
func (p *Peer) RepeatIfResultIsLost(call *pb.Message, again func(error) bool) {
	p.values.framer.repeats.Store(call.Id, &repeat{call, again})
}

// send leaves m's values to its caller.
func (f *framer) send(m *pb.Message) {
	hasLargeResult := m.GetResponse() != nil && bulk.HasHandle(m.Values)
	if !hasLargeResult {
		f.repeats.Delete(m.Id)
	}
	if !f.queue.holdsUp(m) && !bulk.HasHandle(m.Values) {
		f.post(m)
		return
	}
	f.queue.add(withValues(m, bulk.Retain(m.Values)), loadFrames, func(loaded *pb.Message, refusal error) {
		if refusal == nil && (!hasLargeResult || !f.repeatIfLost(loaded)) { // A client is sent no requests, so nothing awaits a refusal.
			f.post(loaded)
		}
	})
	f.queue.after(m, f.unread.add())
}

// repeatIfLost takes a response whose large result has been read or has failed to be. It reports whether its call is being made again.
func (f *framer) repeatIfLost(response *pb.Message) bool {
	found, ok := f.repeats.Load(response.Id)
	if !ok {
		return false
	}
	defer f.repeats.CompareAndDelete(response.Id, found)
	r, err := found.(*repeat), response.Err()
	return err != nil && r.again(err) && f.actOnBehalf(r.call, func() bool { return f.repeats.CompareAndDelete(response.Id, found) })
}

// cancelStream cancels a stream that has lost an item. The client is told that it has failed, and so will ask for no more of it.
func (f *framer) cancelStream(call uint64) {
	f.actOnBehalf(cancelOf(call), func() bool { return true })
}

func loadFrames(ctx context.Context, values []*pb.Value) ([]*pb.Value, error) {
	if size := pb.PayloadSize(values); size > MaxPayload {
		bulk.Release(values)
		return nil, pb.Errorf(pb.ErrTooLarge, "the value is %d bytes, and a client that has not sent accept_handles can take 1 GiB at most", size)
	}
	return bulk.Load(ctx, values)
}
