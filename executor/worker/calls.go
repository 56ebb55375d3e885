package worker

import (
	"slices"

	pb "github.com/hotpin/hotpin/messages"
)

// longestQuietRun is how many calls may share a wake-up. It is half of the deepest
// pipeline, so that a sender refills one half while the worker is at the other.
const longestQuietRun = 128

// Call is one call for the worker. IDs must rise, from 1.
type Call struct {
	ID      uint64
	Attempt uint32
	Args    []*pb.Value
}

// openCall is a call that was sent, and is not known to have ended.
type openCall struct {
	id    uint64
	slot  int         // On the shelf, if it is quiet.
	large []*pb.Value // Arguments that the worker has to fetch.
}

// Send queues count calls behind those that the worker already has, and returns
// how many the socket took. It has room for more once the worker has replied.
func (w *Worker) Send(count int, call func(i int) Call) (sent int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for sent < count {
		batch := w.outgoing[:min(count-sent, packetBatch)]
		for i := range batch {
			place := sent + i + 1
			batch[i] = w.openCall(batch[i][:0], call(sent+i), place < count && place%longestQuietRun != 0)
		}
		taken := w.sockets.trySend(batch)
		sent += taken
		if taken < len(batch) {
			w.forget(len(w.open) - len(batch) + taken)
			break
		}
	}
	return sent
}

// openCall notes a call and appends its packet.
func (w *Worker) openCall(packet []byte, c Call, anotherFollows bool) []byte {
	size, open := bodySize(c.Args), openCall{id: c.ID, slot: noSlot}
	h := header{kind: kindCall, attempt: uint16(c.Attempt), size: uint32(size), call: c.ID}
	// A whole run of small calls fits the socket, so the call that ends it, whose reply wakes Receive, is sent too.
	if anotherFollows && size <= slotSize {
		if open.slot = w.shelf.reserve(); open.slot != noSlot {
			h.kind, h.extra = kindQuietCall, uint64(open.slot)
		}
	}
	if packet = h.appendTo(packet); size > maxInline {
		open.large = c.Args
	} else {
		for _, v := range c.Args {
			packet = append(appendValueHeader(packet, v), v.Data...)
		}
	}
	w.open = append(w.open, open)
	return packet
}

// forget drops the open calls from index i on, which the worker never got.
func (w *Worker) forget(i int) {
	for _, c := range w.open[i:] {
		w.shelf.release(c.slot)
	}
	w.open = slices.Delete(w.open, i, len(w.open))
}

// TakeBack withdraws the calls that the worker has not begun. It also returns the
// results that it had left on the shelf, since the reply that was to announce them
// may never come. It works while the worker is blocked in a call, and after it has died.
func (w *Worker) TakeBack() (withdrawn []uint64, ended []Reply) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for start := make([]byte, headerSize); w.sockets.trySteal(start); {
		if h, _ := parseHeader(start); h.kind != kindPing { // We wrote it.
			withdrawn = append(withdrawn, h.call)
		}
	}
	w.open = slices.DeleteFunc(w.open, func(c openCall) bool {
		if !slices.Contains(withdrawn, c.id) {
			return false
		}
		w.shelf.release(c.slot)
		return true
	})
	if len(w.open) == 0 {
		return withdrawn, nil
	}
	// The worker has begun all that are left, so all but the last have ended.
	last := w.open[len(w.open)-1]
	if last.slot != noSlot {
		w.sockets.trySend([][]byte{header{kind: kindPing, call: last.id}.appendTo(nil)})
	}
	return withdrawn, w.collect(nil, last.id-1)
}

// collect closes the calls up to one that is known to have ended, and appends the results that they left on the shelf.
func (w *Worker) collect(replies []Reply, through uint64) []Reply {
	n := 0
	for ; n < len(w.open) && w.open[n].id <= through; n++ {
		if reply, ok := w.shelf.result(w.open[n].slot, w.open[n].id); ok {
			replies = append(replies, reply)
		}
		w.shelf.release(w.open[n].slot)
	}
	w.open = slices.Delete(w.open, 0, n)
	return replies
}
