package worker

import (
	"errors"
	"slices"

	"github.com/hotpin/hotpin/internal/code/workerproto"
	"github.com/hotpin/hotpin/messages/samehost"
)

// Receive waits for frames, which are valid until the next call, and whose values the caller must release. Once the process has exited,
// it returns any last frames together with an error that says how the process ended.
func (w *Worker) Receive() ([]workerproto.Frame, error) {
	w.replies = slices.Delete(w.replies, 0, len(w.replies))
	var err error
	for err == nil && (len(w.replies) == 0 || w.sockets.unread.Buffered() > 0) && len(w.replies) < maxReplies {
		err = w.read()
	}
	if err != nil {
		w.Kill() // A worker that has broken the protocol may still be running.
		if exit := w.Wait(); !errors.Is(err, workerproto.ErrGarbled) {
			err = exit
		}
	}
	return w.replies, err
}

// maxReplies bounds one Receive, so that the first replies of a worker that never pauses are not held back.
const maxReplies = 1024

func (w *Worker) read() error {
	frame, err := w.reader.Read()
	if err != nil {
		return err
	}
	if (frame.Kind == workerproto.Fetch || frame.Kind == workerproto.Request) && frame.Flags&workerproto.TakesDescriptors != 0 {
		w.control.descriptors.Store(w.sockets.descriptors)
	}
	switch frame.Kind {
	case workerproto.Ping:
		w.collectThrough(frame.ID)
		return nil
	case workerproto.Result, workerproto.Raised, workerproto.Invalid, workerproto.Oversize, workerproto.Rejected:
		w.collectThrough(frame.ID)
	case workerproto.Request:
		w.control.awaitRoom(w.exited)
	case workerproto.Leased:
		if frame.Socket, err = samehost.ReceiveSocket(w.sockets.descriptors); err != nil || frame.Socket == nil {
			return workerproto.ErrGarbled
		}
	case workerproto.Ready, workerproto.Chunk, workerproto.Fetch, workerproto.Health:
	default:
		return workerproto.ErrGarbled
	}
	w.replies = append(w.replies, frame)
	return nil
}

func (w *Worker) collectThrough(call uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.replies = w.collect(w.replies, call)
}
