package worker

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// Reply is the end of a call or, with a Call of zero, of loading.
type Reply struct {
	Call    uint64
	RunTime time.Duration
	Result  *pb.Value
	// Err has the code ErrRaised, ErrInvalid or ErrTooLarge. The first two have
	// an exception and no message, since only the caller knows the function's name.
	Err *pb.Error
}

// Receive waits for replies, which are valid until the next call. With the last
// of a process that has exited, if any, comes an error that says how it ended.
func (w *Worker) Receive() ([]Reply, error) {
	w.replies = slices.Delete(w.replies, 0, len(w.replies))
	var err error
	for len(w.replies) == 0 && err == nil {
		var batch [][]byte
		batch, err = w.sockets.receive()
		for i := 0; i < len(batch) && err == nil; i++ {
			err = w.take(batch[i])
		}
	}
	if err != nil {
		w.Kill() // If it has not exited, it cannot be trusted to go on.
		if exit := w.Wait(); !errors.Is(err, errProtocol) {
			err = exit
		}
	}
	return w.replies, err
}

func (w *Worker) take(packet []byte) error {
	if len(packet) == 0 {
		return io.EOF
	}
	h, err := parseHeader(packet)
	if err != nil {
		return err
	}
	switch h.kind {
	case kindFetch:
		return w.sendLarge(h.call)
	case kindPing:
		w.collectThrough(h.call)
	case kindReady:
		w.replies = append(w.replies, Reply{})
	case kindResult, kindRaised, kindInvalid:
		reply, err := w.readReply(h, packet[headerSize:])
		if err != nil {
			return err
		}
		w.collectThrough(h.call)
		w.replies = append(w.replies, reply)
	default:
		return errProtocol
	}
	return nil
}

func (w *Worker) collectThrough(call uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.replies = w.collect(w.replies, call)
}

func (w *Worker) sendLarge(call uint64) error {
	var args []*pb.Value
	w.mu.Lock()
	if i := slices.IndexFunc(w.open, func(c openCall) bool { return c.id == call }); i >= 0 {
		args = w.open[i].large
	}
	w.mu.Unlock()
	if args == nil {
		return errProtocol
	}
	body := largeBody(args)
	_, err := body.WriteTo(w.sockets.bulk)
	return err
}

func (w *Worker) readReply(h header, inline []byte) (reply Reply, err error) {
	reply = Reply{Call: h.call, RunTime: time.Duration(h.extra)}
	body := bytes.Clone(inline)
	if size := int(h.size) - valueHeaderSize; h.kind == kindResult && size > w.maxResult {
		reply.Err = pb.TooLarge("the result", size, w.maxResult)
		if h.size > maxInline {
			_, err = io.CopyN(io.Discard, w.sockets.bulk, int64(h.size))
		}
		return reply, err
	}
	if h.size > maxInline {
		body = make([]byte, h.size)
		if _, err := io.ReadFull(w.sockets.bulk, body); err != nil {
			return reply, err
		}
	}
	value, err := parseValue(body)
	if err != nil || h.kind == kindResult {
		reply.Result = value
		return reply, err
	}
	reply.Err = &pb.Error{Code: pb.ErrRaised}
	if h.kind == kindInvalid {
		reply.Err.Code = pb.ErrInvalid
	}
	reply.Err.Exception, err = parseException(value)
	return reply, err
}
