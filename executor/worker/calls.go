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

// Call is one call for the worker. Its ID must not be zero.
type Call struct {
	ID      uint64
	Attempt uint32
	Args    []*pb.Value
}

// Send queues count calls behind those that the worker already has, and returns
// how many the socket took. It has room for more once the worker has replied.
func (w *Worker) Send(count int, call func(i int) Call) (sent int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for sent < count {
		batch := w.outgoing[:min(count-sent, packetBatch)]
		for i := range batch {
			batch[i] = w.appendCall(batch[i][:0], call(sent+i))
		}
		taken := w.sockets.trySend(batch)
		for i := taken; i < len(batch); i++ {
			delete(w.large, call(sent+i).ID)
		}
		if sent += taken; taken < len(batch) {
			break
		}
	}
	return sent
}

func (w *Worker) appendCall(packet []byte, c Call) []byte {
	size := bodySize(c.Args)
	packet = header{kind: kindCall, attempt: uint16(c.Attempt), size: uint32(size), call: c.ID}.appendTo(packet)
	if size > maxInline {
		w.large[c.ID] = c.Args
		return packet
	}
	for _, v := range c.Args {
		packet = append(appendValueHeader(packet, v), v.Data...)
	}
	return packet
}

// TakeBack withdraws the calls that the worker has not begun, and returns their
// ids. It works while the worker is blocked in a call, and after it has died.
func (w *Worker) TakeBack() (calls []uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for start := make([]byte, headerSize); w.sockets.trySteal(start); {
		h, _ := parseHeader(start) // Send wrote it.
		delete(w.large, h.call)
		calls = append(calls, h.call)
	}
	return calls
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
	var reply Reply
	switch h.kind {
	case kindFetch:
		return w.sendLarge(h.call)
	case kindReady:
	case kindResult, kindRaised, kindInvalid:
		if reply, err = w.readReply(h, packet[headerSize:]); err != nil {
			return err
		}
	default:
		return errProtocol
	}
	w.replies = append(w.replies, reply)
	return nil
}

func (w *Worker) sendLarge(call uint64) error {
	w.mu.Lock()
	args, ok := w.large[call]
	delete(w.large, call)
	w.mu.Unlock()
	if !ok {
		return errProtocol
	}
	body := largeBody(args)
	_, err := body.WriteTo(w.sockets.bulk)
	return err
}

func (w *Worker) readReply(h header, inline []byte) (reply Reply, err error) {
	reply = Reply{Call: h.call, RunTime: h.runTime}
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
