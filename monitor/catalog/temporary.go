package catalog

import (
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	// holdTimeout is how long a temporary function outlasts its last Hold, so that its client can change schedulers.
	holdTimeout = 5 * time.Second
	// holdCheckInterval spaces the checks, because each check looks at every function.
	holdCheckInterval = time.Second
)

// DeleteAbandoned deletes the temporary functions that no client holds, such as the pool of a script that was killed.
func (d *Deployer) DeleteAbandoned() {
	now := d.catalog.now()
	if now.Sub(d.holdsCheckedAt) < holdCheckInterval {
		return
	}
	d.holdsCheckedAt = now
	schedulers := d.catalog.members.OfTier(pb.Scheduler)
	held := map[string]bool{}
	for _, scheduler := range schedulers {
		for _, name := range scheduler.Report.HeldFunctions {
			held[name] = true
		}
	}
	var abandoned []string
	for _, f := range d.catalog.sorted {
		switch v := f.current; {
		case v == nil || !v.Spec.Temporary || f.deploying != nil:
		case held[f.Name] || schedulers == nil || v.heldAt.IsZero(): // With no scheduler, no client could hold it.
			v.heldAt = now
		case now.Sub(v.heldAt) >= holdTimeout:
			abandoned = append(abandoned, f.Name)
		}
	}
	for _, name := range abandoned {
		d.Delete(name, "the script that deployed it has gone", nil, func(*pb.Message) {}) // A failure is tried again at the next check.
	}
}
