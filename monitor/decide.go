package monitor

import (
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
)

// decide runs the policy on a snapshot of a function's present version.
func (c *core) decide(f *function, replicas []*replica, demand *pb.Demand) policy.Decision {
	v := f.current
	v.forgiveLosses(len(replicas), c.now)
	v.meter.Around(len(replicas), c.now, func() { v.decision = c.policy.Decide(c.snapshot(f, v, replicas, demand), c.now) }, func() {
		for _, r := range replicas {
			r.busy = 0
		}
	})
	decision := v.decision
	if f.learned.Follow(decision, c.now); decision.Replicas <= len(replicas) {
		v.lost = 0
	}

	if v.failure != nil { // One replica at a time finds out whether it loads again.
		decision = policy.Decision{Replicas: max(1, len(replicas)), Needed: 1, Reason: "trying again after a failed load"}
	}
	if stranded := len(replicas) == 0 && demand.GetQueued() > 0; !v.mayStart(c.now, stranded) {
		decision.Replicas = min(decision.Replicas, len(replicas))
	}
	return decision
}

func (c *core) snapshot(of *function, v *version, replicas []*replica, demand *pb.Demand) policy.Function {
	o := v.Options
	f := policy.Function{
		Min:         int(o.GetMinReplicas()),
		Max:         int(o.GetMaxReplicas()),
		Replicas:    make([]policy.Replica, 0, len(replicas)),
		Running:     int(demand.GetRunning()),
		Learned:     of.learned,
		TargetWait:  o.TargetWaitOrDefault(),
		Slots:       o.Slots(),
		Lost:        v.lost,
		LostReason:  v.lostReason,
		Queue:       policy.Queue{Calls: int(demand.GetQueued()), Stored: int(demand.GetStored()), Waiting: demand.GetWaiting(), Offered: int(demand.GetOffered())},
		LastArrival: v.lastArrival,
		Period:      v.meter.Period,
		History:     v.meter.History(),
	}
	if o.GetIdleTimeout() != nil {
		f.IdleTimeout = new(o.IdleTimeout.AsDuration())
	}
	f.Period.Partial = f.Period.Over(c.now) && c.reportLate
	for _, r := range replicas {
		f.Replicas = append(f.Replicas, policy.Replica{Starting: !r.ready(), Idle: r.Idle.AsDuration(), CallAge: r.CallAge.AsDuration(), Busy: r.busy})
	}
	return f
}
