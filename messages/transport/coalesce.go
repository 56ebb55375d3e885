package transport

import "sync"

// coalescer puts off the flushes of a Network's outboxes while a batch is being handled.
type coalescer struct {
	mu       sync.Mutex // Guards the fields below.
	batches  int        // How many calls of Coalesce are under way.
	deferred []*outbox
}

// Coalesce runs work, which must not wait for anything, and then sends each peer
// all that was sent to it meanwhile as one frame. Waking ZeroMQ's I/O thread
// costs as much as handling dozens of calls, so batches must survive each hop.
func (n *Network) Coalesce(work func()) {
	c := &n.coalescer
	c.mu.Lock()
	c.batches++
	c.mu.Unlock()

	work()

	// The end of any batch flushes everything, so overlapping batches cannot hold a message back for ever.
	c.mu.Lock()
	c.batches--
	deferred := c.deferred
	c.deferred = nil
	c.mu.Unlock()
	for _, o := range deferred {
		o.flush()
	}
}

// deferFlush reports whether a Coalesce is under way, which will then flush o.
func (c *coalescer) deferFlush(o *outbox) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.batches > 0 {
		c.deferred = append(c.deferred, o)
	}
	return c.batches > 0
}
