package simulate

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/autoscale"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
)

// Policies are the names that [Run] takes: hotpin's own, and then the baselines.
var Policies = append(slices.Clone(policy.Names), "knative", "ray", "lambda")

func newScaler(name string, s Settings) scaler {
	switch name {
	case "knative":
		return &knative{}
	case "ray":
		return &ray{}
	case "lambda":
		return lambda{}
	}
	options := &pb.Options{MinReplicas: uint32(s.MinReplicas), MaxReplicas: uint32(s.MaxReplicas), TargetWait: durationpb.New(s.TargetWait)}
	if s.IdleTimeout != nil {
		options.IdleTimeout = durationpb.New(*s.IdleTimeout)
	}
	own := autoscale.NewScaler(policy.Named(name, s.Price), &pb.Function{Options: options}, &policy.LearnedProfile{})
	own.NoteStartup(s.Startup) // A deploy would have shown it.
	return &hotpinScaler{scaler: own}
}

// epoch is when a trace begins, for the code that takes a time of day.
var epoch = time.Unix(1e9, 0)

// hotpinScaler feeds the monitor's own scaler as the monitor does, but with no delay.
type hotpinScaler struct {
	scaler   *autoscale.Scaler
	replicas []policy.Replica // The last snapshot's, kept to save allocations.
}

func (h *hotpinScaler) decide(f *function, c changes) (policy.Decision, time.Duration) {
	now := epoch.Add(f.world.now)
	for range c.arrivals {
		h.scaler.NoteArrivals(1, []int64{0}, now)
	}
	h.scaler.NoteCompleted(c.completed, now)
	h.replicas = h.replicas[:0]
	for _, r := range f.replicas {
		if age := r.callAge(f.world.now); !r.leaving {
			h.replicas = append(h.replicas, policy.Replica{Starting: r.state == starting, Idle: r.idleTime(f.world.now), CallAge: age, Busy: r.worked + age})
		}
	}
	queue := policy.Queue{Calls: f.queued(), Waiting: f.queued() > 0, Offered: f.ready()}
	d, newPeriod := h.scaler.Decide(autoscale.Snapshot{Replicas: h.replicas, Queue: queue, Running: f.running}, now)
	if newPeriod {
		for _, r := range f.replicas {
			r.worked = -r.callAge(f.world.now)
		}
	}
	if d.Review.IsZero() {
		return d, never
	}
	return d, d.Review.Sub(epoch)
}
