package policy

import (
	"fmt"
	"math"
	"time"
)

// DefaultPrice is what a late call costs unless set, in replica-seconds.
const DefaultPrice = 20

// longWait is a multiple of the target wait. A call that waits longer than that costs more, in proportion to its wait.
const longWait = 10

// Adaptive keeps a replica exactly when the late calls that it should prevent are
// worth more than it costs. Three estimates each ask for a number of replicas, and
// the largest wins: for the calls that there are, for those that the present rate
// will bring, and for those that may end a pause.
type Adaptive struct {
	// Price is what a late call costs, in replica-seconds.
	Price float64
}

// estimates holds the figures that the adaptive policy works from. Its times are in seconds.
type estimates struct {
	f                  Function
	learned            *LearnedProfile
	price, now         float64
	rate               float64 // Calls a second.
	run, startup, wait float64 // The mean run time, the mean start-up time and the target wait.
	slots, busy        float64 // How many slots a replica has, and how many are busy over all replicas.
}

func (a Adaptive) estimate(f Function, at time.Time) *estimates {
	learned := f.Learned
	e := &estimates{
		f: f, learned: learned, price: a.Price, now: seconds(at), slots: float64(max(1, f.Slots)),
		run: learned.run.value, startup: learned.startup.value, wait: f.TargetWait.Seconds(),
	}
	e.rate = learned.rate(e.now)
	ready := f.count(func(r Replica) bool { return !r.Starting })
	working := f.count(func(r Replica) bool { return r.CallAge > 0 })
	e.busy = min(float64(max(f.Running, working)), e.slots*float64(ready))
	return e
}

// priceOfStart returns the price of a call that has to wait for a replica to start.
func (e *estimates) priceOfStart() float64 { return e.price * max(1, e.startup/(longWait*e.wait)) }

// survival returns the chance that a running call outlasts the start of a replica.
func (e *estimates) survival() float64 {
	if e.run == 0 {
		return 1
	}
	return math.Exp(-e.startup / e.run)
}

func (e *estimates) replicasFor(slots float64) int { return int(math.Ceil(slots/e.slots - 1e-9)) }

// Name implements [Policy].
func (Adaptive) Name() string { return "adaptive" }

// Decide implements [Policy].
func (a Adaptive) Decide(f Function, now time.Time) Decision {
	e := a.estimate(f, now)
	d, why := e.decide(now)
	if d.Replicas != len(f.Replicas) {
		d.Reason = why(e)
	}
	if d.Replicas > 0 && d.Replicas < len(f.Replicas) {
		d.Reason = fmt.Sprintf("down to %d: %s", d.Replicas, d.Reason)
	}
	return d
}

// decide returns the reason as a function, because most decisions change nothing and need none.
func (e *estimates) decide(now time.Time) (d Decision, why func(*estimates) string) {
	have := len(e.f.Replicas)
	why = (*estimates).whyFewer
	consider := func(replicas int, reason func(*estimates) string) {
		if replicas > d.Replicas {
			d.Replicas, why = replicas, reason
		}
	}
	consider(e.replicasFor(e.busy), (*estimates).whyBusy)
	consider(e.serveQueue(), (*estimates).whyQueue)
	d.Needed = d.Replicas
	if e.mayKeepHeadroom() {
		consider(e.headroom(), (*estimates).whyHeadroom)
	}
	d.forecast = d.Replicas
	warm, worth := e.keepWarm()
	if d.Worth = worth; e.f.IdleTimeout == nil {
		consider(warm, (*estimates).whyWarm)
		consider(min(have+e.f.Lost, e.learned.recentPeak(e.now)), (*estimates).whyPeak)
	} else {
		consider(have+e.f.Lost-e.f.expired(), (*estimates).whyIdleTimeout)
	}
	if e.f.Queue.Calls > 0 {
		consider(have, (*estimates).whyQueue)
	}
	if e.f.Lost > 0 && d.Replicas > have {
		why = func(e *estimates) string { return e.f.LostReason }
	}
	consider(e.f.Min, func(e *estimates) string { return e.f.belowMin().Reason })
	if e.f.Max > 0 && d.Replicas >= e.f.Max {
		if d.Replicas = e.f.Max; have > e.f.Max {
			why = func(e *estimates) string { return e.f.aboveMax().Reason }
		}
	}
	d.Needed, d.Review = min(max(d.Needed, e.f.Min), d.Replicas), e.review(d, now)
	return d, why
}

// mayKeepHeadroom reports whether the function's idle_timeout allows spare replicas.
// Under a short timeout, a spare would spend its life going and coming back.
func (e *estimates) mayKeepHeadroom() bool {
	if e.f.IdleTimeout == nil {
		return true
	}
	timeout := e.f.IdleTimeout.Seconds()
	return timeout >= 10*max(minPause, e.startup) && e.now-e.learned.last < timeout && e.f.expired() == 0
}

// serveQueue returns the replicas that would clear, within the target wait, the calls that will still be queued after a start-up.
func (e *estimates) serveQueue() int {
	q := e.f.Queue
	if q.Calls == 0 {
		return 0
	}
	waiting, run := q.weight(), e.run
	switch {
	case !q.Waiting, run == 0 && q.Offered == 0: // No replica has tried a call yet, and the calls may take microseconds.
		return 1
	case run == 0: // The slower a start, the longer the first call must have run to show that the others will be slow too.
		return q.Offered + e.replicasFor(waiting*min(1, (e.f.youngestCall().Seconds()+longWait*e.wait)/e.startup))
	case q.Offered > 0:
		run = max(run, e.f.youngestCall().Seconds())
		waiting -= max(0, float64(q.Offered)*e.slots/run-e.rate) * e.startup
	}
	// With a slow start, a replica for every call would cost more than the waiting that it saves.
	affordable := math.Sqrt(e.price * run / (2 * longWait * e.wait * e.startup))
	return max(1, q.Offered+e.replicasFor(max(0, waiting)*min(1, run/e.wait, affordable)))
}

// headroom returns the number of replicas at which one more would no longer pay for itself, a start-up from now.
func (e *estimates) headroom() int {
	survival := e.survival()
	staying, coming := (e.busy+e.f.Queue.weight())*survival, e.rate*e.run*(1-survival)
	if coming < 1e-9 {
		return 0
	}
	spread := e.learned.dispersion() + e.learned.unevenness()*staying*(1-survival)/coming
	// A call is late if it finds every slot taken, and none comes free within the target wait.
	late := func(replicas int) float64 {
		slots := float64(replicas) * e.slots
		if slots <= staying+coming {
			return 1
		}
		return tail(slots-staying, coming, spread) * math.Exp(-max(0, slots/e.run-e.rate)*e.wait)
	}
	n := int((staying + coming) / e.slots)
	for with, withMore := late(n), late(n+1); e.price*e.rate*(with-withMore) >= 1; with, withMore = withMore, late(n+1) {
		n++
	}
	return n
}

// tail approximates the chance that a Poisson count reaches n, if its variance is spread times its mean.
// It uses the root of the deviance, which unlike the normal curve also holds for a small mean.
func tail(n, mean, spread float64) float64 {
	x := max(mean, n-1.0/3)
	return math.Erfc(math.Sqrt(max(0, x*math.Log(x/mean)-x+mean)/spread)) / 2
}

// review returns when the decision may next change if no call comes, or zero for never.
func (e *estimates) review(d Decision, now time.Time) time.Time {
	switch {
	case e.f.Queue.Calls > 0, e.rate > 0 && d.forecast > 0, e.learned.recentPeak(e.now) > d.forecast, e.f.IdleTimeout != nil && d.Replicas > max(e.f.Min, d.Needed):
		return now.Add(reviewInterval)
	case e.f.IdleTimeout != nil || (d.Replicas <= e.f.Min && e.pastEveryPause()):
		return time.Time{}
	}
	return now.Add(max(reviewInterval, duration(e.untilNextBucket())+time.Millisecond))
}

// youngestCall returns the shortest time for which any ready replica has been in its call. It is zero if one is idle.
func (f Function) youngestCall() time.Duration {
	youngest := time.Duration(-1)
	for _, r := range f.Replicas {
		if !r.Starting && (youngest < 0 || r.CallAge < youngest) {
			youngest = r.CallAge
		}
	}
	return max(0, youngest)
}
