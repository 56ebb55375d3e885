package worker

import (
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/hotpin/hotpin/internal/base/limit"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	"github.com/hotpin/hotpin/messages/bulk"
)

// control writes control frames in order, on a goroutine that runs only while some are queued.
type control struct {
	to io.Writer
	// broken kills the worker. A write fails if the worker has gone, or a value's file cannot be read or sent. No frame can follow half of one.
	broken func()
	// descriptors is nil until the worker has said that it takes large values as descriptors.
	descriptors atomic.Pointer[net.UnixConn]

	mu      sync.Mutex // Guards the fields below.
	queue   []workerproto.Frame
	writing bool          // True while the goroutine runs.
	unread  int           // The memory held by the frames that have yet to be written.
	room    chan struct{} // It is signalled after each write.
}

// frameBytes is about the memory that a queued frame holds.
func frameBytes(frame workerproto.Frame) int { return frame.Size() + 256 }

// Post sends the worker a control frame, whose values must not change afterwards.
func (w *Worker) Post(frame workerproto.Frame) {
	c := &w.control
	frame.Values = bulk.Retain(frame.Values)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unread += frameBytes(frame)
	if c.queue = append(c.queue, frame); !c.writing {
		c.writing = true
		go c.write()
	}
}

func (c *control) write() {
	for frames := c.next(); frames != nil; frames = c.next() {
		for _, frame := range frames {
			if frame.Write(c.to, c.descriptors.Load()) != nil {
				c.broken()
			}
			bulk.Release(frame.Values)
			c.written(frame)
		}
	}
}

func (c *control) written(frame workerproto.Frame) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unread -= frameBytes(frame)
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

// awaitRoom blocks while too many answers are unread. This slows a worker that makes requests and does not read the answers.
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
