package policy

import "math"

// A function's past pauses between calls predict when the present pause will end. That one
// estimate both keeps a replica warm and brings it back just in time.
const (
	// The time since the last call is cut into buckets, each this many times as late as the one before.
	// A decision holds for a whole bucket, so it does not depend on the moment at which it is made.
	bucketRatio = 1.02
	// Past pauses are counted in two windows. The narrow one is the neighbouring buckets, and detects a timer.
	// The wide one reaches this ratio either way, and detects a looser pattern.
	wideRatio = 2
	// The wide window counts at most this many pauses for each past pause that would have ended by now.
	// Without that limit it would hold a replica from halfway through a timer's period.
	wideLimit = 8
	// countDiscount is taken off each count of pauses, so that one pause alone is only half believed.
	countDiscount = 0.5
	// priorWeight is the weight, in pauses, of the prior belief that a pause will last about as long again as it has lasted.
	priorWeight = 0.25
	// rarePause is the mean pause, in seconds, from which a function counts as rarely called. Its calls are then
	// priced higher, or every one would be late. They are few, but they are all that its callers see.
	rarePause = 5
)

// keepWarm returns how many replicas are worth keeping for the end of the present pause, and what the first of them is worth.
func (e *estimates) keepWarm() (replicas int, worth float64) {
	if e.learned.active == 0 {
		return 0, 0
	}
	price := max(e.priceOfStart(), e.price*math.Sqrt(e.learned.pauses.mean()/rarePause))
	if worth = price * max(e.hazard(0), e.hazard(e.startup)); worth < 1 {
		return 0, worth
	}
	// The call that ends a pause brings others. Provide for the largest burst that comes often enough to pay for its replicas.
	free := 1.0
	if sizes := e.learned.bursts.sorted; e.run > 0 {
		burstWorth := worth
		if e.now-e.learned.last < minPause { // No pause has begun, and the longer none has, the less likely one is.
			burstWorth = min(worth, price/max(minPause, e.now-e.learned.burst.began))
		}
		if i := len(sizes) - int(math.Ceil(float64(len(sizes)+1)/(burstWorth*e.slots))); i >= 0 {
			free = max(1, math.Round(float64(sizes[i])/(1+math.Floor(e.wait/e.run))))
		}
	}
	return e.replicasFor(math.Round(e.busy*e.survival()) + free), worth
}

// hazard returns the calls a second that are expected some seconds ahead, given that no call comes before then.
func (e *estimates) hazard(ahead float64) float64 {
	from, to := bucket(e.now + ahead - e.learned.last)
	idle := e.now - e.learned.active
	if e.busy > 0 {
		idle = e.now - e.learned.last
	}
	// The more a start costs, the more evidence it takes to give a replica up.
	weight := priorWeight * e.priceOfStart() / e.price
	// A window must be wide enough that an expected call cannot fall between two decisions.
	reach := func(ratio float64) float64 { return max(to*ratio, to+reviewInterval.Seconds()) }
	pauses, ended := &e.learned.pauses, e.learned.pauses.below(reach(bucketRatio))
	within := func(ratio float64) float64 {
		from, to := min(from/ratio, from-reviewInterval.Seconds()), reach(ratio)
		first, past := pauses.below(from), pauses.below(to)
		exposure := (float64(len(pauses.sorted)-past) + weight) * (to - from)
		for _, pause := range pauses.sorted[first:past] {
			exposure += float64(pause) - from
		}
		seen := max(0, float64(min(past-first, wideLimit*(ended-first)))-countDiscount)
		return (seen + weight*(to-from)/max(minPause, idle)) / exposure
	}
	return max(within(bucketRatio), within(wideRatio))
}

// bucket returns the bounds of the bucket that a time since the last call falls in.
func bucket(since float64) (from, to float64) {
	step := math.Log(bucketRatio)
	from = math.Exp(math.Floor(math.Log(max(since, minPause))/step) * step)
	return from, from * bucketRatio
}

func (e *estimates) untilNextBucket() float64 {
	since := e.now - e.learned.last
	_, end := bucket(since)
	_, endAhead := bucket(since + e.startup)
	return min(end-since, endAhead-since-e.startup, (e.now-e.learned.active)*(bucketRatio-1))
}

// pastEveryPause reports whether the present pause is so much longer than all past ones that nothing learned could bring a replica back.
func (e *estimates) pastEveryPause() bool {
	pauses := &e.learned.pauses
	return pauses.below((e.now-e.learned.last)/(wideRatio*bucketRatio)) == len(pauses.sorted)
}
