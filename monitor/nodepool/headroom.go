package nodepool

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// amounts has a quantity of each resource.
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

// target returns how much of each resource the pool should have, so that no more than Setpoint of it is in use. Each
// resource has its own target, because a single one for the pool could be chased with nodes that lack the scarce resource.
func (p *Pool) target(used, supply amounts) (target amounts) {
	for i, name := range resourceNames {
		if p.Setpoint == 0 || slices.Contains(p.Excluded, name) {
			continue
		}
		if target[i] = used[i] / p.Setpoint; supply[i] > 0 && exceeds(p.Margin, math.Abs(target[i]-supply[i])/supply[i]) {
			target[i] = supply[i]
		}
	}
	return target
}

// keepHeadroom boots nodes until the pool has its target of each resource, from the size that has the resource most cheaply.
func (d *decision) keepHeadroom(plan *poolPlan) {
	plan.target = plan.config.target(plan.used, plan.supply)
	for _, i := range []int{gpus, memory, cpus, threads} { // A node for an earlier resource brings some of the later ones.
		options := slices.DeleteFunc(slices.Clone(d.options), func(o *option) bool { return !o.known || o.bin.amounts()[i] == 0 })
		byUnitPrice := func(a, b *option) int {
			return cmp.Or(cmp.Compare(a.size.Price/a.bin.amounts()[i], b.size.Price/b.bin.amounts()[i]), cheapestFirst(a, b))
		}
		for booted := true; booted && exceeds(plan.target[i], plan.supply[i]); {
			reason := fmt.Sprintf("for headroom: more than its setpoint of %g of its %s is in use", plan.config.Setpoint, resourceNames[i])
			booted = d.bootFirst(plan, options, byUnitPrice, reason)
		}
	}
}

// needsForHeadroom reports whether the pool would fall below a target if it lost a node with this supply.
func (p *poolPlan) needsForHeadroom(supply amounts) bool {
	for i := range supply {
		if supply[i] > 0 && p.target[i] > 0 && exceeds(p.target[i], p.supply[i]-supply[i]) {
			return true
		}
	}
	return false
}
