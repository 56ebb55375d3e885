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

func (c *core) measure() (r metrics.Readings) {
	r.AddFlag(isLeader, c.leader != nil)
	r.AddTimes(pinDuration, c.pinTimes)
	for kind, count := range c.history.EventCounts() {
		r.Add(eventsTotal, float64(count), kind)
	}
	for _, tier := range pb.Tiers {
		r.Add(lossesTotal, float64(c.members.Losses(tier)), tier.Word())
	}
	if c.leader.isReady() {
		c.leader.measure(&r)
	}
	return r
}

// measure adds the readings that describe the whole cluster. Only the leader gives them, so that a sum over members counts nothing twice.
func (l *leader) measure(r *metrics.Readings) {
	status := l.status()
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
	for _, pool := range l.pools.Status().Pools {
		r.Add(poolNodes, float64(pool.Nodes), pool.Name)
		r.Add(poolSpend, pool.Spend, pool.Name)
	}
}
