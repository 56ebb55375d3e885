package worker

import (
	"bytes"
	"errors"
	"io"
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

// Send queues a call behind those that the worker already has. It reports false
// if the socket is full, and there is room again once the worker has replied.
func (w *Worker) Send(call uint64, attempt uint32, args []*pb.Value) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	size := bodySize(args)
	w.outgoing = header{kind: kindCall, attempt: uint16(attempt), size: uint32(size), call: call}.appendTo(w.outgoing[:0])
	if size <= maxInline {
		for _, v := range args {
			w.outgoing = append(appendValueHeader(w.outgoing, v), v.Data...)
		}
	}
	sent := w.sockets.trySend(w.outgoing)
	if sent && size > maxInline {
		w.large[call] = args
	}
	return sent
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

// Receive waits for the next reply. Once the process has exited and its last
// reply has been returned, the error says how it ended.
func (w *Worker) Receive() (Reply, error) {
	reply, err := w.receive()
	if err == nil {
		return reply, nil
	}
	w.Kill() // If it has not exited, it cannot be trusted to go on.
	if exit := w.Wait(); !errors.Is(err, errProtocol) {
		err = exit
	}
	return Reply{}, err
}

func (w *Worker) receive() (Reply, error) {
	for {
		n, err := w.sockets.packets.Read(w.incoming)
		if err != nil {
			return Reply{}, err
		}
		h, err := parseHeader(w.incoming[:n])
		if err != nil {
			return Reply{}, err
		}
		switch h.kind {
		case kindReady:
			return Reply{}, nil
		case kindResult, kindRaised, kindInvalid:
			return w.readReply(h, w.incoming[headerSize:n])
		case kindFetch:
			if err := w.sendLarge(h.call); err != nil {
				return Reply{}, err
			}
		default:
			return Reply{}, errProtocol
		}
	}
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
