package transport

import (
	"context"
	"maps"
	"slices"
	"sync"
)

// unreadValues follows the large values of the responses and chunks that a Network has sent, until their receivers release them.
type unreadValues struct {
	mu   sync.Mutex // Guards open.
	open map[chan struct{}]struct{}
}

// add returns the function to call when a value is released.
func (u *unreadValues) add() (released func()) {
	done := make(chan struct{})
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.open == nil {
		u.open = map[chan struct{}]struct{}{}
	}
	u.open[done] = struct{}{}
	return func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		delete(u.open, done)
		close(done)
	}
}

// AwaitReads waits until the large values of the responses that have been sent so far have been read, or ctx ends.
// A member that left before then would lose results that it had already announced.
func (n *Network) AwaitReads(ctx context.Context) {
	n.unread.mu.Lock()
	open := slices.Collect(maps.Keys(n.unread.open))
	n.unread.mu.Unlock()
	for _, done := range open {
		select {
		case <-done:
		case <-ctx.Done():
			return
		}
	}
}
