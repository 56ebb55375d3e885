package policy

import "math"

// The pauses that a function has made tell when the present one will end. That one
// estimate both keeps a replica warm and brings it back just in time.
const (
	// Time since the last call is cut into cells, each this many times as late as the one
	// before. A decision holds for a whole cell, and so is the same whenever it is made.
	cellRatio = 1.02
	// Evidence is sought in the neighbouring cells, for a timer, and within this ratio, for a habit.
	habitRatio = 2
	// A habit counts this many pauses for each one that had ended by now. Without that
	// limit it would hold a replica from halfway through a timer's period.
	habitReach = 8
	// doubt is taken off each count of pauses, so that one alone is only half believed.
	doubt = 0.5
	// hunch is the weight, in pauses, of the belief that one will last about as long again as it has.
	hunch = 0.25
	// usualPause is the mean pause, in seconds, from which a function is rare. Its calls are then
	// priced higher, or each would be late: they are few, but they are all that its callers see.
	usualPause = 5
)

// warmth returns the replicas that are worth keeping for the end of the present pause, and what the first is worth.
func (o *estimates) warmth() (replicas int, worth float64) {
	e := o.Learned
	if e.active == 0 {
		return 0, 0
	}
	price := max(o.priceOfStart(), o.price*math.Sqrt(e.pauses.mean()/usualPause))
	if worth = price * max(o.hazard(0), o.hazard(o.startup)); worth < 1 {
		return 0, worth
	}
	// The first call of a pause brings others. There is room for as large a burst as comes often enough to pay.
	free := 1.0
	if sizes := e.bursts.sorted; o.run > 0 {
		burstWorth := worth
		if o.now-e.last < shortestPause { // No pause has begun, and the longer none has, the less likely one is.
			burstWorth = min(worth, price/max(shortestPause, o.now-e.burst.began))
		}
		if i := len(sizes) - int(math.Ceil(float64(len(sizes)+1)/(burstWorth*o.slots))); i >= 0 {
			free = max(1, math.Round(float64(sizes[i])/(1+math.Floor(o.wait/o.run))))
		}
	}
	return o.replicasFor(math.Round(o.busy*o.survival()) + free), worth
}

// hazard is the calls a second that are expected some time from now, if none comes before.
func (o *estimates) hazard(ahead float64) float64 {
	e := o.Learned
	from, to := cell(o.now + ahead - e.last)
	idle := o.now - e.active
	if o.busy > 0 {
		idle = o.now - e.last
	}
	// The dearer a start, the more evidence it takes to give a replica up.
	weight := hunch * o.priceOfStart() / o.price
	// What is looked for must not fall between two decisions.
	reach := func(ratio float64) float64 { return max(to*ratio, to+reviewInterval.Seconds()) }
	pauses, ended := &e.pauses, e.pauses.below(reach(cellRatio))
	within := func(ratio float64) float64 {
		from, to := min(from/ratio, from-reviewInterval.Seconds()), reach(ratio)
		first, past := pauses.below(from), pauses.below(to)
		exposure := (float64(len(pauses.sorted)-past) + weight) * (to - from)
		for _, pause := range pauses.sorted[first:past] {
			exposure += float64(pause) - from
		}
		seen := max(0, float64(min(past-first, habitReach*(ended-first)))-doubt)
		return (seen + weight*(to-from)/max(shortestPause, idle)) / exposure
	}
	return max(within(cellRatio), within(habitRatio))
}

// cell returns the bounds of the one that a time since the last call is in.
func cell(since float64) (from, to float64) {
	step := math.Log(cellRatio)
	from = math.Exp(math.Floor(math.Log(max(since, shortestPause))/step) * step)
	return from, from * cellRatio
}

func (o *estimates) untilNextCell() float64 {
	since := o.now - o.Learned.last
	_, end := cell(since)
	_, endAhead := cell(since + o.startup)
	return min(end-since, endAhead-since-o.startup, (o.now-o.Learned.active)*(cellRatio-1))
}

// outwaitedEveryPause reports whether nothing that has been learned could bring a replica back.
func (o *estimates) outwaitedEveryPause() bool {
	pauses := &o.Learned.pauses
	return pauses.below((o.now-o.Learned.last)/(habitRatio*cellRatio)) == len(pauses.sorted)
}
