package worker

import (
	"slices"

	"github.com/hotpin/hotpin/internal/code/workerproto"
)

// maxCallsPerWakeup is how many calls may share one wake-up of the executor. It is half of the
// deepest pipeline, so that a sender refills one half while the worker runs the other.
const maxCallsPerWakeup = 128

// sentCall is a call that was sent to a serial worker, and is not known to have ended.
type sentCall struct {
	id   uint64
	slot int // The offset of its result slot, or noSlot.
}

// Send queues count calls behind those that the worker already has, and returns
// how many the socket took. Their ids must rise, from 1.
func (w *Worker) Send(count int, call func(i int) workerproto.Frame) (sent int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for sent < count {
		batch := w.outgoing[:min(count-sent, packetBatch)]
		for i := range batch {
			position := sent + i + 1
			batch[i] = w.appendCall(batch[i][:0], call(sent+i), position < count && position%maxCallsPerWakeup != 0)
		}
		taken := w.sockets.trySend(batch)
		sent += taken
		if taken < len(batch) {
			w.forget(max(0, len(w.pending)-len(batch)+taken))
			break
		}
	}
	return sent
}

// appendCall appends a call's packet. For a serial worker it also records the call, and gives it a result slot if a later call will wake the executor.
func (w *Worker) appendCall(packet []byte, call workerproto.Frame, anotherFollows bool) []byte {
	if !w.serial {
		return call.Append(packet)
	}
	sent := sentCall{id: call.ID, slot: noSlot}
	// Only a small call gets a slot. A whole burst of them fits the socket, so the last call of the burst, whose reply wakes Receive, is sure to be sent too.
	if anotherFollows && call.Kind == workerproto.Call && call.Size() <= slotSize {
		if sent.slot = w.slots.reserve(); sent.slot != noSlot {
			call.Flags, call.Extra = call.Flags|workerproto.NoWakeup, workerproto.CallExtra(uint32(sent.slot), call.Milliseconds())
		}
	}
	w.pending = append(w.pending, sent)
	return call.Append(packet)
}

// forget drops the pending calls from index i on, which the worker never got.
func (w *Worker) forget(i int) {
	for _, c := range w.pending[i:] {
		w.slots.release(c.slot)
	}
	w.pending = slices.Delete(w.pending, i, len(w.pending))
}

// TakeBack withdraws the calls that the worker has not begun. It also returns the
// results that are waiting in slots, since the reply that was to announce them
// may never come. It works while a serial worker is blocked in a call, and after any worker has died.
func (w *Worker) TakeBack() (withdrawn []uint64, results []workerproto.Frame) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for start := make([]byte, workerproto.HeaderSize); w.sockets.tryWithdraw(start); {
		if frame, _ := workerproto.ParseHeader(start); frame.Kind != workerproto.Ping {
			withdrawn = append(withdrawn, frame.ID)
		}
	}
	w.pending = slices.DeleteFunc(w.pending, func(c sentCall) bool {
		if !slices.Contains(withdrawn, c.id) {
			return false
		}
		w.slots.release(c.slot)
		return true
	})
	if len(w.pending) == 0 {
		return withdrawn, nil
	}
	// The worker has begun all that are left, so all but the last have ended.
	last := w.pending[len(w.pending)-1]
	if last.slot != noSlot { // Its result would wake nobody, so the reply to a Ping must.
		w.sockets.trySend([][]byte{workerproto.Frame{Kind: workerproto.Ping, ID: last.id}.Append(nil)})
	}
	return withdrawn, w.collect(nil, last.id-1)
}

// collect forgets the calls up to one that is known to have ended, and appends the results that they left in slots.
func (w *Worker) collect(replies []workerproto.Frame, through uint64) []workerproto.Frame {
	n := 0
	for ; n < len(w.pending) && w.pending[n].id <= through; n++ {
		if reply, ok := w.slots.result(w.pending[n].slot, w.pending[n].id); ok {
			replies = append(replies, reply)
		}
		w.slots.release(w.pending[n].slot)
	}
	w.pending = slices.Delete(w.pending, 0, n)
	return replies
}
