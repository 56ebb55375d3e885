package monitor

import (
	"github.com/hotpin/hotpin/internal/cluster/metrics"
	pb "github.com/hotpin/hotpin/messages"
)

var (
	isLeader       = metrics.Gauge("hotpin_leader", "Whether this monitor is the one that decides.")
	eventsTotal    = metrics.Counter("hotpin_events_total", "Events that it has recorded as leader.", "kind")
	lossesTotal    = metrics.Counter("hotpin_lost_members_total", "Members that it has announced as lost, and not as drained.", "tier")
	pinDuration    = metrics.Histogram("hotpin_pin_duration_seconds", "Time from a pin to its replica being ready.")
	memberCount    = metrics.Gauge("hotpin_members", "Members that report to it, and itself.", "tier")
	memberWarnings = metrics.Gauge("hotpin_warnings", "Warnings that `hotpin status` shows.")
	replicaCount   = metrics.Gauge("hotpin_replicas", "Replicas that are starting, ready or draining.", "function", "state")
	unmetReplicas  = metrics.Gauge("hotpin_unmet_replicas", "Further replicas that present calls need, and that there is no room for.", "function")
	functionFailed = metrics.Gauge("hotpin_function_failed", "Whether a function's calls are refused, because it does not load or has nowhere to run.", "function")
	poolNodes      = metrics.Gauge("hotpin_pool_nodes", "A pool's machines, with those that are booting.", "pool")
	poolSpend      = metrics.Gauge("hotpin_pool_hourly_spend", "What those cost an hour.", "pool")
)

// counts are what a monitor has done in all its reigns.
type counts struct {
	events map[string]int
	losses map[pb.Tier]int
	pins   *pb.Tally
}

func newCounts() counts {
	// An alert on a counter's increase misses the first, unless it has seen a zero.
	return counts{map[string]int{"crash": 0, "pin_failed": 0}, map[pb.Tier]int{}, &pb.Tally{}}
}

func (c *core) measure() (r metrics.Readings) {
	r.AddFlag(isLeader, c.leading())
	r.AddTimes(pinDuration, c.counts.pins)
	for kind, count := range c.counts.events {
		r.Add(eventsTotal, float64(count), kind)
	}
	for _, tier := range pb.Tiers {
		r.Add(lossesTotal, float64(c.counts.losses[tier]), tier.Word())
	}
	if c.settled {
		c.measureCluster(&r)
	}
	return r
}

// measureCluster is the leader's alone, so that a sum over members counts nothing twice.
func (c *core) measureCluster(r *metrics.Readings) {
	status := c.status()
	members, warnings := map[string]int{}, 0
	for _, m := range status.Members {
		members[m.Tier]++
		warnings += len(m.Warnings)
	}
	r.Add(memberWarnings, float64(warnings))
	for _, tier := range pb.Tiers {
		r.Add(memberCount, float64(members[tier.Word()]), tier.Word())
	}
	for _, f := range status.Functions {
		replicas := map[string]int{pb.ReplicaReady.Word(): 0}
		for _, replica := range f.Replicas {
			replicas[replica.State]++
		}
		for state, count := range replicas {
			r.Add(replicaCount, float64(count), f.Name, state)
		}
		r.Add(unmetReplicas, float64(f.Unmet), f.Name)
		r.AddFlag(functionFailed, f.State == "failed", f.Name)
	}
	for _, pool := range c.nodes.Status(c.now).Pools {
		r.Add(poolNodes, float64(pool.Nodes), pool.Name)
		r.Add(poolSpend, pool.Spend, pool.Name)
	}
}
