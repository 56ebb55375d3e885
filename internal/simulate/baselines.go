package simulate

import (
	"math"
	"time"

	"github.com/hotpin/hotpin/monitor/autoscale/policy"
)

// The baselines follow their systems' documentation, at its defaults.

// wanting marks those of a number of replicas that the ongoing calls need. On a full cluster, the others give way.
func (g *gauge) wanting(replicas int) policy.Decision {
	return policy.Decision{Replicas: replicas, Needed: min(replicas, g.level)}
}

// gauge keeps the mean of a function's ongoing calls, queued ones included, between ticks.
type gauge struct {
	since, due time.Duration
	level      int
	seconds    float64   // Call-seconds since the last tick.
	ticks      []float64 // Those of earlier ticks, the latest last.
}

func (g *gauge) follow(f *function) {
	g.seconds += float64(g.level) * (f.now - g.since).Seconds()
	g.since, g.level = f.now, f.running+f.queued()
}

func (g *gauge) tick(kept int) {
	g.ticks, g.seconds = append(g.ticks[max(0, len(g.ticks)+1-kept):], g.seconds), 0
}

// total is the call-seconds of the last n ticks.
func (g *gauge) total(n int) (sum float64) {
	for _, seconds := range g.ticks[max(0, len(g.ticks)-n):] {
		sum += seconds
	}
	return sum
}

func (g *gauge) nextTick(every time.Duration) time.Duration {
	g.due = (g.since/every + 1) * every
	return g.due
}

func ceil(x float64) int { return int(math.Ceil(x - 1e-9)) }

// knative is Knative's pod autoscaler, with a concurrency of 1.
type knative struct {
	gauge
	pods       int
	woke       time.Duration
	panicUntil time.Duration
	zeroAt     time.Duration // When the last pod goes, or never.
}

func (k *knative) decide(f *function, _ news) (policy.Decision, time.Duration) {
	const (
		tick, stable, panicky = 2 * time.Second, 60 * time.Second, 6 * time.Second
		target, panicRatio    = 0.7, 2
		zeroGrace             = 30 * time.Second
	)
	k.follow(f)
	switch {
	case k.pods == 0 && k.level == 0:
		return policy.Decision{}, never
	case k.pods == 0:
		*k = knative{gauge: gauge{since: f.now, level: k.level}, pods: 1, woke: f.now, zeroAt: never}
	case f.now >= k.due:
		k.tick(int(stable / tick))
		over := func(window time.Duration) int {
			return ceil(k.total(int(window/tick)) / min(window, f.now-k.woke).Seconds() / target)
		}
		want, urgent, ready := over(stable), over(panicky), f.ready()
		if urgent >= panicRatio*max(1, ready) {
			k.panicUntil = f.now + stable
		}
		if f.now < k.panicUntil {
			want = max(want, urgent, k.pods)
		}
		if want = max(want, ready/2); want > 0 {
			k.zeroAt = never
		} else if k.zeroAt = min(k.zeroAt, f.now+zeroGrace); f.now < k.zeroAt {
			want = 1
		}
		k.pods = want
	}
	return k.wanting(k.pods), k.nextTick(tick)
}

// ray is Ray Serve's autoscaler, with a min_replicas of 0 and no maximum.
type ray struct {
	gauge
	replicas int
	woke     time.Duration
	leaning  int // The direction in which a change has been wanted, since leant.
	leant    time.Duration
}

func (r *ray) decide(f *function, _ news) (policy.Decision, time.Duration) {
	const (
		tick, window       = 10 * time.Second, 30 * time.Second
		target             = 2
		upDelay, downDelay = 30 * time.Second, 600 * time.Second
	)
	r.follow(f)
	switch {
	case r.replicas == 0 && r.level == 0:
		return policy.Decision{}, never
	case r.replicas == 0:
		*r = ray{gauge: gauge{since: f.now, level: r.level}, replicas: 1, woke: f.now}
	case f.now >= r.due:
		r.tick(int(window / tick))
		want := ceil(r.total(int(window/tick)) / min(window, f.now-r.woke).Seconds() / target)
		if r.replicas > 1 {
			want = max(want, 1)
		}
		if leaning := min(max(want-r.replicas, -1), 1); leaning != r.leaning {
			r.leaning, r.leant = leaning, f.now
		}
		if held := f.now - r.leant; (r.leaning > 0 && held >= upDelay) || (r.leaning < 0 && held >= downDelay) {
			r.replicas, r.leaning = want, 0
		}
	}
	return r.wanting(r.replicas), r.nextTick(tick)
}

// lambda starts a replica for every call that has none, and keeps each for ten idle minutes.
type lambda struct{}

func (lambda) decide(f *function, _ news) (policy.Decision, time.Duration) {
	const keepAlive = 10 * time.Minute
	keep, review := 0, never
	for _, r := range f.replicas {
		if r.state != idle {
			keep++
		} else if expiry := r.since + keepAlive; expiry > f.now {
			keep, review = keep+1, min(review, expiry)
		}
	}
	needed := f.running + f.queued()
	return policy.Decision{Replicas: max(keep-f.leaving, needed-f.leaving), Needed: needed - f.leaving}, review
}
