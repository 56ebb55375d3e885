package simulate

import (
	"slices"
	"time"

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
	own := &production{Policy: policy.Named(name, s.Price)}
	own.learned.Start(s.Startup) // A deploy would have shown it.
	return own
}

// epoch is when a trace begins, for the code that takes a time of day.
var epoch = time.Unix(1e9, 0)

// production feeds one of hotpin's policies as the monitor does, but with no delay.
type production struct {
	policy.Policy
	learned     policy.Experience
	meter       policy.Meter
	lastArrival time.Time
	replicas    []policy.Replica // The last snapshot's, to use again.
}

func (p *production) decide(f *function, n news) (policy.Decision, time.Duration) {
	now := epoch.Add(f.now)
	for range n.arrivals {
		p.learned.Arrive(now, 1)
		p.lastArrival = now
	}
	p.learned.Complete(now, n.completed)
	p.meter.Period.Arrivals += n.arrivals
	p.meter.Period.Completed = p.meter.Period.Completed.Plus(n.completed)

	var d policy.Decision
	p.meter.Around(f.size(), now, func() { d = p.Decide(p.snapshot(f), now) }, func() {
		for _, r := range f.replicas {
			r.worked = -r.callAge(f.now)
		}
	})
	if p.learned.Follow(d, now); d.Review.IsZero() {
		return d, never
	}
	return d, d.Review.Sub(epoch)
}

func (p *production) snapshot(f *function) policy.Function {
	p.replicas = p.replicas[:0]
	for _, r := range f.replicas {
		if age := r.callAge(f.now); !r.leaving {
			p.replicas = append(p.replicas, policy.Replica{Starting: r.state == starting, Idle: r.idleTime(f.now), CallAge: age, Busy: r.worked + age})
		}
	}
	return policy.Function{
		Min:         f.MinReplicas,
		Max:         f.MaxReplicas,
		IdleTimeout: f.IdleTimeout,
		TargetWait:  f.TargetWait,
		Replicas:    p.replicas,
		Queue:       policy.Queue{Calls: f.queued(), Waiting: f.queued() > 0, Offered: f.ready()},
		Running:     f.running,
		Learned:     &p.learned,
		LastArrival: p.lastArrival,
		Period:      p.meter.Period,
		History:     p.meter.History(),
	}
}
