package worker

import (
	"io"
	"sync"

	"github.com/hotpin/hotpin/internal/base/limit"
	"github.com/hotpin/hotpin/internal/code/workerproto"
)

// control writes frames in order, on a goroutine that lasts only while there are some.
type control struct {
	to io.Writer

	mu      sync.Mutex
	queue   []workerproto.Frame
	writing bool
	unread  int           // The weight of the frames that have yet to be written.
	room    chan struct{} // Is signalled after each write.
}

// weight is about the memory that a queued frame holds.
func weight(frame workerproto.Frame) int { return frame.Size() + 256 }

// Post sends the worker a control frame, whose values must not change afterwards.
func (w *Worker) Post(frame workerproto.Frame) {
	c := &w.control
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unread += weight(frame)
	if c.queue = append(c.queue, frame); !c.writing {
		c.writing = true
		go c.write()
	}
}

func (c *control) write() {
	for frames := c.next(); frames != nil; frames = c.next() {
		for _, frame := range frames {
			_, _ = frame.WriteTo(c.to) // It fails only if the worker has gone, which Receive reports.
			c.written(frame)
		}
	}
}

func (c *control) written(frame workerproto.Frame) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unread -= weight(frame)
	select {
	case c.room <- struct{}{}:
	default:
	}
}

func (c *control) full() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.unread > limit.UnreadBytes
}

// awaitRoom holds up a worker that asks for more while it leaves its answers unread.
func (c *control) awaitRoom(exited <-chan struct{}) {
	for c.full() {
		select {
		case <-c.room:
		case <-exited:
			return
		}
	}
}

func (c *control) next() (frames []workerproto.Frame) {
	c.mu.Lock()
	defer c.mu.Unlock()
	frames, c.queue, c.writing = c.queue, nil, c.queue != nil
	return frames
}
