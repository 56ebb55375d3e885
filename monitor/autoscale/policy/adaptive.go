package policy

import (
	"fmt"
	"math"
	"time"
)

// DefaultPrice is what a late call costs unless set, in replica-seconds.
const DefaultPrice = 20

// longWait is the multiple of the target wait beyond which a late call costs more, in step with its wait.
const longWait = 10

// Adaptive keeps a replica exactly when the late calls that it should prevent are
// worth more than it costs. Three estimates each ask for a number of replicas, and
// the largest wins: for the calls that there are, for those that the present rate
// will bring, and for those that may end a pause.
type Adaptive struct {
	// Price is what a late call costs, in replica-seconds.
	Price float64
}

// estimates is a snapshot in the terms of the estimates, with times in seconds.
type estimates struct {
	Function
	price, now, slots        float64
	rate, run, startup, wait float64
	busy                     float64 // Slots.
}

func (a Adaptive) look(f Function, at time.Time) *estimates {
	e := f.Learned
	o := &estimates{
		Function: f, price: a.Price, now: seconds(at), slots: float64(max(1, f.Slots)),
		run: e.run.value, startup: e.startup.value, wait: f.TargetWait.Seconds(),
	}
	o.rate = e.rate(o.now)
	ready := f.count(func(r Replica) bool { return !r.Starting })
	working := f.count(func(r Replica) bool { return r.CallAge > 0 })
	o.busy = min(float64(max(f.Running, working)), o.slots*float64(ready))
	return o
}

// priceOfStart is that of a call which waits for a replica to start.
func (o *estimates) priceOfStart() float64 { return o.price * max(1, o.startup/(longWait*o.wait)) }

// survival is the chance that a running call outlasts the start of a replica.
func (o *estimates) survival() float64 {
	if o.run == 0 {
		return 1
	}
	return math.Exp(-o.startup / o.run)
}

func (o *estimates) replicasFor(slots float64) int { return int(math.Ceil(slots/o.slots - 1e-9)) }

// Name implements [Policy].
func (Adaptive) Name() string { return "adaptive" }

// Decide implements [Policy].
func (a Adaptive) Decide(f Function, now time.Time) Decision {
	o := a.look(f, now)
	d, why := o.decide(now)
	if d.Replicas != len(f.Replicas) {
		d.Reason = why(o)
	}
	if d.Replicas > 0 && d.Replicas < len(f.Replicas) {
		d.Reason = fmt.Sprintf("down to %d: %s", d.Replicas, d.Reason)
	}
	return d
}

// decide returns its reason as a function, since most decisions change nothing and need none.
func (o *estimates) decide(now time.Time) (d Decision, why func(*estimates) string) {
	have := len(o.Replicas)
	why = (*estimates).whyFewer
	consider := func(replicas int, reason func(*estimates) string) {
		if replicas > d.Replicas {
			d.Replicas, why = replicas, reason
		}
	}
	consider(o.replicasFor(o.busy), (*estimates).whyBusy)
	consider(o.serveQueue(), (*estimates).whyQueue)
	d.Needed = d.Replicas
	if o.mayKeepHeadroom() {
		consider(o.headroom(), (*estimates).whyHeadroom)
	}
	d.forecast = d.Replicas
	warm, worth := o.warmth()
	if d.Worth = worth; o.IdleTimeout == nil {
		consider(warm, (*estimates).whyWarm)
		consider(min(have+o.Lost, o.Learned.recentPeak(o.now)), (*estimates).whyPeak)
	} else {
		consider(have+o.Lost-o.expired(), (*estimates).whyIdleTimeout)
	}
	if o.Queue.Calls > 0 {
		consider(have, (*estimates).whyQueue)
	}
	if o.Lost > 0 && d.Replicas > have {
		why = func(o *estimates) string { return o.LostReason }
	}
	consider(o.Min, func(o *estimates) string { return o.belowMin().Reason })
	if o.Max > 0 && d.Replicas >= o.Max {
		if d.Replicas = o.Max; have > o.Max {
			why = func(o *estimates) string { return o.aboveMax().Reason }
		}
	}
	d.Needed, d.Review = min(max(d.Needed, o.Min), d.Replicas), o.review(d, now)
	return d, why
}

// mayKeepHeadroom defers to an idle_timeout. Under a short one, a spare would spend its life going and coming back.
func (o *estimates) mayKeepHeadroom() bool {
	if o.IdleTimeout == nil {
		return true
	}
	timeout := o.IdleTimeout.Seconds()
	return timeout >= 10*max(shortestPause, o.startup) && o.now-o.Learned.last < timeout && o.expired() == 0
}

// serveQueue adds what would clear, within the target wait, the calls that will still be waiting when a replica has started.
func (o *estimates) serveQueue() int {
	q := o.Queue
	if q.Calls == 0 {
		return 0
	}
	waiting, run := q.weight(), o.run
	switch {
	case !q.Waiting, run == 0 && q.Offered == 0: // They may take microseconds: no replica has tried one yet.
		return 1
	case run == 0: // The slower a start, the longer the first call must have run to show that others will.
		return q.Offered + o.replicasFor(waiting*min(1, (o.youngestCall().Seconds()+longWait*o.wait)/o.startup))
	case q.Offered > 0:
		run = max(run, o.youngestCall().Seconds())
		waiting -= max(0, float64(q.Offered)*o.slots/run-o.rate) * o.startup
	}
	// With a slow start, that many would cost more than the waiting that they save.
	affordable := math.Sqrt(o.price * run / (2 * longWait * o.wait * o.startup))
	return max(1, q.Offered+o.replicasFor(max(0, waiting)*min(1, run/o.wait, affordable)))
}

// headroom is the number of replicas at which one more would no longer pay for itself, a start-up from now.
func (o *estimates) headroom() int {
	survival := o.survival()
	staying, coming := (o.busy+o.Queue.weight())*survival, o.rate*o.run*(1-survival)
	if coming < 1e-9 {
		return 0
	}
	spread := o.Learned.dispersion() + o.Learned.unevenness()*staying*(1-survival)/coming
	// A call is late if it finds every slot taken, and none comes free within the target wait.
	late := func(replicas int) float64 {
		slots := float64(replicas) * o.slots
		if slots <= staying+coming {
			return 1
		}
		return tail(slots-staying, coming, spread) * math.Exp(-max(0, slots/o.run-o.rate)*o.wait)
	}
	n := int((staying + coming) / o.slots)
	for with, withMore := late(n), late(n+1); o.price*o.rate*(with-withMore) >= 1; with, withMore = withMore, late(n+1) {
		n++
	}
	return n
}

// tail is about the chance that a Poisson count reaches n, if its variance is spread times its mean.
// It goes by the root of the deviance, which unlike the normal curve also holds for a small mean.
func tail(n, mean, spread float64) float64 {
	x := max(mean, n-1.0/3)
	return math.Erfc(math.Sqrt(max(0, x*math.Log(x/mean)-x+mean)/spread)) / 2
}

func (o *estimates) review(d Decision, now time.Time) time.Time {
	switch {
	case o.Queue.Calls > 0, o.rate > 0 && d.forecast > 0, o.Learned.recentPeak(o.now) > d.forecast, o.IdleTimeout != nil && d.Replicas > max(o.Min, d.Needed):
		return now.Add(reviewInterval)
	case o.IdleTimeout != nil || (d.Replicas <= o.Min && o.outwaitedEveryPause()):
		return time.Time{}
	}
	return now.Add(max(reviewInterval, duration(o.untilNextCell())+time.Millisecond))
}

// youngestCall is the least time for which a ready replica has been in a call.
func (f Function) youngestCall() time.Duration {
	youngest := time.Duration(-1)
	for _, r := range f.Replicas {
		if !r.Starting && (youngest < 0 || r.CallAge < youngest) {
			youngest = r.CallAge
		}
	}
	return max(0, youngest)
}
