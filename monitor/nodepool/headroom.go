package nodepool

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// Headroom keeps each of a pool's resources from being used past a setpoint, so the most constrained decides its size.
type Headroom struct {
	// Setpoint is the share to have in use. Zero keeps no headroom.
	Setpoint float64
	// Margin is the share by which the pool must be off before anything is done.
	Margin   float64
	Excluded []string
}

// amounts has a number for each resource.
type amounts [len(resourceNames)]float64

const (
	threads = iota
	cpus
	memory
	disk
	gpus
)

var resourceNames = [...]string{threads: "threads", cpus: "cpus", memory: "memory", disk: "disk", gpus: "gpus"}

func (a *amounts) add(b amounts, times float64) {
	for i := range a {
		a[i] += times * b[i]
	}
}

// target is how much of each resource a pool should have. Supply includes the nodes that are booting.
// It is not one weight for the whole pool, because adding a size that lacks the scarce resource would only raise that.
func (h Headroom) target(request, supply amounts) (target amounts) {
	for i, name := range resourceNames {
		if h.Setpoint == 0 || slices.Contains(h.Excluded, name) {
			continue
		}
		if target[i] = request[i] / h.Setpoint; supply[i] > 0 && exceeds(h.Margin, math.Abs(target[i]-supply[i])/supply[i]) {
			target[i] = supply[i]
		}
	}
	return target
}

func (d *decision) keepHeadroom(t *tally, options []*option) {
	t.target = t.Headroom.target(t.request, t.supply)
	for _, i := range []int{gpus, memory, cpus, threads} { // A node for the first brings some of the others.
		have := slices.DeleteFunc(slices.Clone(options), func(o *option) bool { return !o.known || o.bin.amounts()[i] == 0 })
		byUnit := func(a, b *option) int {
			return cmp.Or(cmp.Compare(a.Price/a.bin.amounts()[i], b.Price/b.bin.amounts()[i]), cheapest(a, b))
		}
		for short := true; short && exceeds(t.target[i], t.supply[i]); {
			short = d.bootBest(t, have, byUnit, fmt.Sprintf("for headroom: more than its setpoint of %g of its %s is in use", t.Setpoint, resourceNames[i]))
		}
	}
}

// needsForHeadroom reports whether the pool would be short of something without a node that has some amounts.
func (t *tally) needsForHeadroom(has amounts) bool {
	for i := range has {
		if has[i] > 0 && t.target[i] > 0 && exceeds(t.target[i], t.supply[i]-has[i]) {
			return true
		}
	}
	return false
}
