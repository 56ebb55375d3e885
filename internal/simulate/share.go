package simulate

import (
	"time"

	"github.com/hotpin/hotpin/internal/cluster/resources"
	"github.com/hotpin/hotpin/monitor/placement"
)

// shareInterval is how often a full cluster is shared out again if no thread comes free. It is the interval of a real cluster's reports.
const shareInterval = 500 * time.Millisecond

// share has the monitor's own placement divide a cluster that has too few threads.
func (w *world) share() {
	w.nextShare = never
	// A trace does not say what its calls spend their time on, so CPUs are no limit.
	node := &placement.Node{Capacity: resources.Capacity{Threads: w.threads}, CPUs: 2 * w.threads}
	var versions []*placement.Version
	owners, replicas := map[*placement.Version]*function{}, map[uint64]*replica{}
	holders := map[uint64]*function{}
	for _, f := range w.functions {
		if f.want.Replicas == 0 && len(f.replicas) == 0 {
			continue
		}
		planned := &placement.Version{
			Function: f.name, Want: f.want.Replicas, Speculative: f.want.Replicas - f.want.Needed, Worth: f.want.Worth, Startup: w.settings.Startup,
			Min: min(w.settings.MinReplicas, f.want.Needed), Queued: f.queued() > 0, LastPinned: epoch.Add(f.lastPinned),
		}
		for _, r := range f.replicas {
			if r.isDraining() {
				continue
			} else if r.leaving {
				node.PendingReleases = append(node.PendingReleases, placement.PendingRelease{When: placement.AvailableAfterUnpin(r.callAge(w.now))})
				continue
			}
			replicas[r.id], holders[r.id] = r, f
			planned.Replicas = append(planned.Replicas, placement.Replica{
				ID: r.id, Node: node, Starting: r.state == starting, Idle: r.idleTime(w.now), CallAge: r.callAge(w.now),
				TurnEnded: w.now-r.pinnedAt-w.settings.Startup >= placement.TurnLength(w.settings.Startup),
			})
		}
		versions, owners[planned] = append(versions, planned), f
	}

	actions := placement.Plan(versions, []*placement.Node{node})
	for _, pin := range actions.Pins {
		f := owners[pin.Version]
		f.start()
		w.schedule(f)
	}
	for _, f := range owners {
		if f.size() < f.want.Replicas {
			w.nextShare = w.now + shareInterval
		}
	}
	for _, unpin := range actions.Unpins {
		f := holders[unpin.Replica]
		f.retire(replicas[unpin.Replica])
		f.review = w.now // Its policy may not want it back.
		w.schedule(f)
	}
}
