package worker

import (
	"io"
	"sync"

	"github.com/hotpin/hotpin/internal/wire"
)

// control writes frames in order, on a goroutine that lasts only while there are some.
type control struct {
	to io.Writer

	mu      sync.Mutex
	queue   []wire.Frame
	writing bool
}

// Post sends the worker a control frame, whose values must not change afterwards.
func (w *Worker) Post(frame wire.Frame) {
	c := &w.control
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.queue = append(c.queue, frame); !c.writing {
		c.writing = true
		go c.write()
	}
}

func (c *control) write() {
	for frames := c.next(); frames != nil; frames = c.next() {
		for _, frame := range frames {
			_, _ = frame.WriteTo(c.to) // It fails only if the worker has gone, which Receive reports.
		}
	}
}

func (c *control) next() (frames []wire.Frame) {
	c.mu.Lock()
	defer c.mu.Unlock()
	frames, c.queue, c.writing = c.queue, nil, c.queue != nil
	return frames
}
