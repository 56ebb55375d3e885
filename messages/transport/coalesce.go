package transport

import "sync"

// cork holds back the flushes of a Network's outboxes while a batch is being handled.
type cork struct {
	mu      sync.Mutex
	holders int
	held    []*outbox
}

// Coalesce runs work, which must not wait for anything, and then sends each peer
// all that was sent to it meanwhile as one frame. Waking ZeroMQ's I/O thread
// costs as much as handling dozens of calls, so batches must survive each hop.
func (n *Network) Coalesce(work func()) {
	c := &n.cork
	c.mu.Lock()
	c.holders++
	c.mu.Unlock()

	work()

	// Each holder flushes everything, so overlapping batches cannot keep a message for ever.
	c.mu.Lock()
	c.holders--
	held := c.held
	c.held = nil
	c.mu.Unlock()
	for _, o := range held {
		o.flush()
	}
}

// hold reports whether a Coalesce is under way, which will then flush o.
func (c *cork) hold(o *outbox) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.holders > 0 {
		c.held = append(c.held, o)
	}
	return c.holders > 0
}
