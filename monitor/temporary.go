package monitor

import (
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	// holdTimeout is how long a temporary function outlasts its last Hold, so that its client can change schedulers.
	holdTimeout = 5 * time.Second
	// holdCheckInterval spaces the checks, since each looks at every function.
	holdCheckInterval = time.Second
)

// deleteAbandoned deletes the temporary functions that no client holds, such as the pool of a script that was killed.
func (c *core) deleteAbandoned() {
	if c.now.Sub(c.holdsCheckedAt) < holdCheckInterval {
		return
	}
	c.holdsCheckedAt = c.now
	schedulers := c.tier(pb.Scheduler)
	held := map[string]bool{}
	for _, scheduler := range schedulers {
		for _, name := range scheduler.held {
			held[name] = true
		}
	}
	var abandoned []string
	for _, f := range c.sorted {
		switch v := f.current; {
		case v == nil || !v.Temporary || f.deploying != nil:
		case held[f.name] || schedulers == nil || v.heldAt.IsZero(): // With no scheduler, no client could hold it.
			v.heldAt = c.now
		case c.now.Sub(v.heldAt) >= holdTimeout:
			abandoned = append(abandoned, f.name)
		}
	}
	for _, name := range abandoned {
		c.delete(name, "the script that deployed it has gone", nil, func(*pb.Message) {}) // A failure is tried again at the next check.
	}
}
