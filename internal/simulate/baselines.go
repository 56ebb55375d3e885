package simulate

import (
	"math"
	"time"

	"github.com/hotpin/hotpin/monitor/autoscale/policy"
)

// The baselines follow their systems' documentation, at its defaults.

// decision asks for a number of replicas. Only those that the ongoing calls need are Needed, so on a full cluster the others give way.
func (g *gauge) decision(replicas int) policy.Decision {
	return policy.Decision{Replicas: replicas, Needed: min(replicas, g.level)}
}

// gauge keeps the mean of a function's ongoing calls, queued ones included, between ticks.
type gauge struct {
	since, due time.Duration
	level      int
	seconds    float64   // Call-seconds since the last tick.
	ticks      []float64 // The call-seconds of earlier ticks, the latest last.
}

func (g *gauge) follow(f *function) {
	g.seconds += float64(g.level) * (f.world.now - g.since).Seconds()
	g.since, g.level = f.world.now, f.running+f.queued()
}

func (g *gauge) tick(kept int) {
	g.ticks, g.seconds = append(g.ticks[max(0, len(g.ticks)+1-kept):], g.seconds), 0
}

// total returns the call-seconds of the last n ticks.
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
	load       gauge
	pods       int
	wokeAt     time.Duration
	panicUntil time.Duration
	zeroAt     time.Duration // When the last pod goes, or never.
}

func (k *knative) decide(f *function, _ changes) (policy.Decision, time.Duration) {
	const (
		tick, stableWindow, panicWindow = 2 * time.Second, 60 * time.Second, 6 * time.Second
		target, panicRatio              = 0.7, 2
		zeroGrace                       = 30 * time.Second
	)
	k.load.follow(f)
	switch {
	case k.pods == 0 && k.load.level == 0:
		return policy.Decision{}, never
	case k.pods == 0:
		*k = knative{load: gauge{since: f.world.now, level: k.load.level}, pods: 1, wokeAt: f.world.now, zeroAt: never}
	case f.world.now >= k.load.due:
		k.load.tick(int(stableWindow / tick))
		over := func(window time.Duration) int {
			return ceil(k.load.total(int(window/tick)) / min(window, f.world.now-k.wokeAt).Seconds() / target)
		}
		want, urgent, ready := over(stableWindow), over(panicWindow), f.ready()
		if urgent >= panicRatio*max(1, ready) {
			k.panicUntil = f.world.now + stableWindow
		}
		if f.world.now < k.panicUntil {
			want = max(want, urgent, k.pods)
		}
		if want = max(want, ready/2); want > 0 {
			k.zeroAt = never
		} else if k.zeroAt = min(k.zeroAt, f.world.now+zeroGrace); f.world.now < k.zeroAt {
			want = 1
		}
		k.pods = want
	}
	return k.load.decision(k.pods), k.load.nextTick(tick)
}

// ray is Ray Serve's autoscaler, with a min_replicas of 0 and no maximum.
type ray struct {
	load           gauge
	replicas       int
	wokeAt         time.Duration
	direction      int // The sign of the change that has been wanted.
	directionSince time.Duration
}

func (r *ray) decide(f *function, _ changes) (policy.Decision, time.Duration) {
	const (
		tick, window       = 10 * time.Second, 30 * time.Second
		target             = 2
		upDelay, downDelay = 30 * time.Second, 600 * time.Second
	)
	r.load.follow(f)
	switch {
	case r.replicas == 0 && r.load.level == 0:
		return policy.Decision{}, never
	case r.replicas == 0:
		*r = ray{load: gauge{since: f.world.now, level: r.load.level}, replicas: 1, wokeAt: f.world.now}
	case f.world.now >= r.load.due:
		r.load.tick(int(window / tick))
		want := ceil(r.load.total(int(window/tick)) / min(window, f.world.now-r.wokeAt).Seconds() / target)
		if r.replicas > 1 {
			want = max(want, 1)
		}
		if direction := min(max(want-r.replicas, -1), 1); direction != r.direction {
			r.direction, r.directionSince = direction, f.world.now
		}
		if lasted := f.world.now - r.directionSince; (r.direction > 0 && lasted >= upDelay) || (r.direction < 0 && lasted >= downDelay) {
			r.replicas, r.direction = want, 0
		}
	}
	return r.load.decision(r.replicas), r.load.nextTick(tick)
}

// lambda starts a replica for every call that has none, and keeps each for ten idle minutes.
type lambda struct{}

func (lambda) decide(f *function, _ changes) (policy.Decision, time.Duration) {
	const keepAlive = 10 * time.Minute
	keep, review := 0, never
	for _, r := range f.replicas {
		if r.state != idle {
			keep++
		} else if expiry := r.since + keepAlive; expiry > f.world.now {
			keep, review = keep+1, min(review, expiry)
		}
	}
	needed := f.running + f.queued()
	return policy.Decision{Replicas: max(keep-f.leaving, needed-f.leaving), Needed: needed - f.leaving}, review
}
