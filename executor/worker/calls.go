package worker

import (
	"slices"

	"github.com/hotpin/hotpin/internal/code/workerproto"
)

// longestQuietRun is how many calls may share a wake-up. It is half of the deepest
// pipeline, so that a sender refills one half while the worker is at the other.
const longestQuietRun = 128

// openCall is a call that was sent to a serial worker, and is not known to have ended.
type openCall struct {
	id   uint64
	slot int // On the shelf, if it is quiet.
}

// Send queues count calls behind those that the worker already has, and returns
// how many the socket took. Their ids must rise, from 1.
func (w *Worker) Send(count int, call func(i int) workerproto.Frame) (sent int) {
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
			w.forget(max(0, len(w.open)-len(batch)+taken))
			break
		}
	}
	return sent
}

// openCall notes a call and appends its packet.
func (w *Worker) openCall(packet []byte, call workerproto.Frame, anotherFollows bool) []byte {
	if !w.serial {
		return call.Append(packet)
	}
	open := openCall{id: call.ID, slot: noSlot}
	// A whole run of small calls fits the socket, so the call that ends it, whose reply wakes Receive, is sent too.
	if anotherFollows && call.Size() <= slotSize {
		if open.slot = w.shelf.reserve(); open.slot != noSlot {
			call.Flags, call.Extra = call.Flags|workerproto.Quiet, workerproto.CallExtra(uint32(open.slot), call.Milliseconds())
		}
	}
	w.open = append(w.open, open)
	return call.Append(packet)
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
// may never come. It works while a serial worker is blocked in a call, and after any has died.
func (w *Worker) TakeBack() (withdrawn []uint64, ended []workerproto.Frame) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for start := make([]byte, workerproto.HeaderSize); w.sockets.trySteal(start); {
		if frame, _ := workerproto.ParseHeader(start); frame.Kind == workerproto.Call {
			withdrawn = append(withdrawn, frame.ID)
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
		w.sockets.trySend([][]byte{workerproto.Frame{Kind: workerproto.Ping, ID: last.id}.Append(nil)})
	}
	return withdrawn, w.collect(nil, last.id-1)
}

// collect closes the calls up to one that is known to have ended, and appends the results that they left on the shelf.
func (w *Worker) collect(replies []workerproto.Frame, through uint64) []workerproto.Frame {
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
