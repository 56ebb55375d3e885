package transport

import (
	"context"
	"slices"
	"sync/atomic"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

var (
	errTransferLost = pb.Errorf(pb.ErrUnavailable, "a connection was lost while a large value was being read from it")
	errStalled      = pb.Errorf(pb.ErrUnavailable, "a client stopped sending a large value; it may be suspended")
)

// handles carries the large values of one connection, in both directions.
type handles struct {
	post   func(*pb.Message)
	ctx    context.Context // It ends with the connection.
	cancel context.CancelCauseFunc
	// accepted is true if the peer can read values through handles.
	accepted  atomic.Bool
	dataPorts *dataPorts

	exports exports
	imports imports
	// incoming holds the peer's messages while their values are read.
	incoming *loadQueue
	framer   framer
}

func newHandles(post func(*pb.Message), n *Network) *handles {
	h := &handles{post: post, dataPorts: &n.dataPorts}
	h.ctx, h.cancel = context.WithCancelCause(context.Background())
	h.exports.ctx, h.exports.sameHost, h.exports.unread = h.ctx, n.sameHost, &n.unread
	h.imports.post, h.imports.ctx, h.imports.dataPorts = post, h.ctx, h.dataPorts
	h.incoming = newLoadQueue(h.ctx, func(call uint64) { post(cancelOf(call)) })
	h.framer.post, h.framer.unread, h.framer.queue = post, &n.unread, newLoadQueue(h.ctx, h.framer.cancelStream)
	return h
}

func cancelOf(call uint64) *pb.Message {
	return &pb.Message{Body: &pb.Message_Cancel{Cancel: &pb.Cancel{Call: call}}}
}

func isRequest(m *pb.Message) bool { return m.Id != 0 && m.GetResponse() == nil && m.GetChunk() == nil }

// withValues returns a copy of m that has other values.
func withValues(m *pb.Message, values []*pb.Value) *pb.Message {
	return &pb.Message{Id: m.Id, Epoch: m.Epoch, Sending: m.Sending, Body: m.Body, Values: values}
}

func (h *handles) send(m *pb.Message) {
	switch {
	case !h.accepted.Load():
		h.framer.send(m)
	case slices.ContainsFunc(m.Values, bulk.NeedsHandle):
		h.post(h.exports.add(m))
	default:
		h.post(m)
		return
	}
	if !isRequest(m) {
		bulk.Release(m.Values)
	}
}

// receive reports true for a message that only serves the transfer of values. It makes the handles of any other message readable.
func (h *handles) receive(m *pb.Message) (consumed bool) {
	switch body := m.Body.(type) {
	case *pb.Message_AcceptHandles:
		h.accepted.Store(true)
	case *pb.Message_ReadPart:
		go h.serveRead(body.ReadPart)
	case *pb.Message_Part:
		h.imports.deliver(body.Part, m.Values)
	case *pb.Message_ReleaseHandle:
		h.exports.remove(body.ReleaseHandle.Handle)
	case *pb.Message_Cancel:
		h.framer.repeats.Delete(body.Cancel.Call)
		return false
	default:
		if m.GetResponse() != nil {
			h.exports.endRequest(m.Id)
		}
		for _, v := range m.Values {
			if v.Handle != nil {
				h.imports.add(v, !isRequest(m))
			}
		}
		return false
	}
	return true
}

// serveRead answers a ReadPart.
func (h *handles) serveRead(read *pb.ReadPart) {
	answer := func(o partOutcome) { h.post(o.message(read.Read)) }
	x, ok := h.exports.find(read.Handle)
	switch {
	case !ok:
		answer(partOutcome{err: pb.Errorf(pb.ErrUnavailable, "the handle %d of a large value has ended", read.Handle)})
	case read.Straight && read.Offset < uint64(x.value.Len()) && h.serveStraight(x, read, answer):
	default:
		data, err := bulk.ReadPart(h.ctx, x.value, int64(read.Offset))
		answer(partOutcome{data: data, err: err})
	}
}

func (h *handles) isClosed() bool { return h.ctx.Err() != nil }

// close ends every transfer, and returns once the messages that were held back have been handled.
func (h *handles) close() {
	h.cancel(errTransferLost)
	h.exports.close()
	h.incoming.wait()
}
