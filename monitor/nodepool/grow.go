package nodepool

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/hotpin/hotpin/monitor/provider"
)

// maxCostRatio is how many times as much another size may cost, when the best size is only briefly unavailable.
const maxCostRatio = 1.5

// option is a kind of node that could be booted: one size of one pool.
type option struct {
	size  provider.Size
	plan  *poolPlan
	bin   bin
	known bool // False if the size declares nothing and has not been learned. Its bin then means nothing.
}

// cost is the size's price. Weight decides between sizes that have the same price, or none.
func (o *option) cost() float64 { return o.size.Price + 1e-9*o.size.Weight }

func (o *option) isAffordable() bool { return !o.plan.config.overspends(o.size.Price) }

// breakTie orders options that cost the same: the larger first, then the one with fewer nodes, so that zones fill evenly.
func breakTie(a, b *option) int {
	x, y := a.size, b.size
	return cmp.Or(cmp.Compare(y.Memory, x.Memory), y.CPUs-x.CPUs, cmp.Compare(y.Disk, x.Disk),
		a.plan.bySize[x.Name]-b.plan.bySize[y.Name], cmp.Compare(x.Name, y.Name))
}

func cheapestFirst(a, b *option) int { return cmp.Or(cmp.Compare(a.cost(), b.cost()), breakTie(a, b)) }

// boot adds a node to the decision.
func (d *decision) boot(o *option, reason string) {
	p := o.plan
	p.countMachine(o.size.Name, o.size.Price, stateRequested)
	p.active, p.requests, p.stepUp = p.active+1, p.requests+1, p.stepUp+o.size.Weight
	p.supply.add(o.bin.amounts(), 1)
	d.boots = append(d.boots, boot{p.pool, o.size, reason})
}

// meetDemand packs the waiting replicas into the empty and booting nodes, and boots more nodes for the rest.
func (d *decision) meetDemand(groups []*group) {
	for _, g := range groups {
		g.unitCost = math.Inf(1)
		for _, o := range d.options {
			if p := pack(o.bin, []*group{{shape: g.shape, unpacked: math.MaxInt}}); o.known && p != nil {
				g.unitCost = min(g.unitCost, o.cost()/float64(p[0].replicas))
			}
		}
	}
	waiting := slices.Clone(groups)
	for _, plan := range d.plans {
		for _, n := range plan.pool.nodes {
			hasReplicas := n.executor != nil && n.executor.Replicas > 0 // Placement has already tried such a node.
			if len(waiting) == 0 || !plan.pool.configured || !n.isCapacity() || hasReplicas {
				continue
			}
			if b, known := plan.pool.emptyBinOf(n, d.now); known {
				p := pack(b, waiting)
				plan.reserved[n], waiting = p != nil, plan.commit(p, waiting, n.size, n.state)
			}
		}
	}
	for len(waiting) > 0 {
		if best := d.choose(waiting); best != nil {
			d.boot(best.option, best.packing.bootReason())
			waiting = best.option.plan.commit(best.packing, waiting, best.option.size.Name, stateRequested)
		} else {
			d.tryUnknownSize(waiting[0])
			waiting = waiting[1:]
		}
	}
	for _, g := range groups {
		for _, demand := range g.demands {
			d.demands[demand.ID] = g.status(d.options)
		}
	}
}

// commit assigns a packing's replicas to a node of the given size and state. It returns the groups that are still waiting.
func (p *poolPlan) commit(packed packing, waiting []*group, size string, s state) []*group {
	for _, part := range packed {
		part.group.unpacked -= part.replicas
		part.group.expectNode(p, size, s)
		p.used.add(part.group.shape.amounts(), float64(part.replicas))
	}
	return slices.DeleteFunc(waiting, func(g *group) bool { return g.unpacked == 0 })
}

// candidate is an option, with the replicas that a new node of it would hold.
type candidate struct {
	option  *option
	packing packing
	// efficiency is the packing's value over the node's cost. It is 1 for a node full of the replicas that it suits best.
	efficiency float64
	// enough is true if MaxNodes allows as many of these nodes as all the waiting replicas would take.
	enough bool
}

// choose returns the best node to boot that holds a replica of the first group. If there is none, it records why in that group.
func (d *decision) choose(waiting []*group) *candidate {
	first, total := waiting[0], 0.0
	for _, g := range waiting {
		if !math.IsInf(g.unitCost, 1) {
			total += float64(g.unpacked) * g.unitCost
		}
	}
	var candidates []*candidate
	for _, o := range d.options {
		if o.known && o.bin.fits(first.shape) && o.isAffordable() {
			p := pack(o.bin, waiting)
			enough := !exceeds(total/p.value(), float64(o.plan.config.MaxNodes-o.plan.machines))
			candidates = append(candidates, &candidate{o, p, p.value() / o.cost(), enough})
		}
	}
	slices.SortStableFunc(candidates, bestFirst)
	var delayed *candidate // The best one that is only briefly unavailable.
	for _, c := range candidates {
		if delayed != nil && exceeds(delayed.efficiency, maxCostRatio*c.efficiency) {
			continue
		}
		plan, size := c.option.plan, c.option.size
		obstacle := plan.obstacle(size, d.now)
		if obstacle == nil {
			return c
		}
		if plan.isFull(size) && plan.config.MaxNodes > 0 {
			plan.unplaced = &first.shape
		}
		if first.noteObstacle(plan, obstacle); !obstacle.lasting {
			delayed = cmp.Or(delayed, c)
		}
	}
	return nil
}

// bestFirst orders candidates by efficiency. If small nodes would use up a pool's MaxNodes, the node that holds more comes first.
func bestFirst(a, b *candidate) int {
	differ := func(x, y float64) bool { return exceeds(x/y, 1) || exceeds(y/x, 1) }
	switch x, y := a.packing.value(), b.packing.value(); {
	case a.option.plan == b.option.plan && (!a.enough || !b.enough) && differ(x, y):
		return cmp.Compare(y, x)
	case differ(a.efficiency, b.efficiency):
		return cmp.Compare(b.efficiency, a.efficiency)
	}
	return breakTie(a.option, b.option)
}

// expectNode notes that a node is coming for the group, unless that node is only one more try at a provider that keeps refusing.
func (g *group) expectNode(plan *poolPlan, size string, s state) {
	if h := plan.pool.boots[size]; s == stateRequested && h != nil && h.refused && h.retry.isPersistent() {
		g.noteObstacle(plan, h.backingOff())
	} else {
		g.nodeComing = true
	}
}

// noteObstacle records why a pool adds no node for the group. A brief obstacle replaces a lasting one, since it is worth waiting for.
func (g *group) noteObstacle(plan *poolPlan, o *obstacle) {
	if plan.lastObstacle = o.reason; g.obstacle == nil || (g.obstacle.lasting && !o.lasting) {
		g.obstacle = &obstacle{fmt.Sprintf("pool %s adds no node: %s", plan.config.Name, o.reason), o.lasting}
	}
}

// tryUnknownSize boots one node of a size whose resources are unknown, if no known size is going to hold the group.
func (d *decision) tryUnknownSize(g *group) {
	if g.nodeComing || (g.obstacle != nil && !g.obstacle.lasting) {
		return
	}
	for _, o := range slices.SortedStableFunc(slices.Values(d.options), cheapestFirst) {
		if o.known || !o.isAffordable() {
			continue
		}
		plan, nodes, size, s := o.plan, o.plan.pool.nodes, o.size.Name, stateRequested
		if i := slices.IndexFunc(nodes, func(n *node) bool { return n.size == size && n.isCapacity() && n.executor == nil }); i >= 0 {
			plan.reserved[nodes[i]], s = true, nodes[i].state
		} else if !plan.requestInFlight[size] {
			if obstacle := plan.obstacle(o.size, d.now); obstacle != nil {
				g.noteObstacle(plan, obstacle)
				continue
			}
			d.boot(o, "to learn whether it has room for "+g.demands[0].Function)
		}
		g.expectNode(plan, size, s)
		return
	}
}

func (g *group) status(options []*option) DemandStatus {
	switch {
	case g.nodeComing:
		return DemandStatus{Coming, "a node for it is booting"}
	case g.obstacle != nil && g.obstacle.lasting:
		return DemandStatus{Blocked, g.obstacle.reason}
	case g.obstacle != nil:
		return DemandStatus{Coming, g.obstacle.reason}
	}
	sizes := make([]string, len(options))
	for i, o := range options {
		if sizes[i] = fmt.Sprintf("%s/%s has %s", o.plan.config.Name, o.size.Name, o.bin.free); !o.isAffordable() {
			sizes[i] += ", and costs more than max_spend"
		}
	}
	return DemandStatus{Impossible, fmt.Sprintf("no size of any pool offers %s (%s); ask for less, or add a size that declares it", g.shape.Request, english.OxfordWordSeries(sizes, "and"))}
}

// bootFirst boots a node of the first of a pool's options, in the given order, that has no obstacle. It reports whether there was one.
func (d *decision) bootFirst(plan *poolPlan, options []*option, order func(a, b *option) int, reason string) bool {
	var first *obstacle
	for _, o := range slices.SortedStableFunc(slices.Values(options), order) {
		if o.plan != plan {
			continue
		}
		obstacle := plan.obstacle(o.size, d.now)
		if obstacle == nil {
			d.boot(o, reason)
			return true
		}
		if first = cmp.Or(first, obstacle); !obstacle.lasting {
			break // No call is waiting for this node, so a costlier size is not worth its price.
		}
	}
	if first != nil {
		plan.lastObstacle = first.reason
	}
	return false
}

func (d *decision) keepMinNodes(plan *poolPlan) {
	for booted := true; booted && plan.active < plan.config.MinNodes; {
		booted = d.bootFirst(plan, d.options, cheapestFirst, fmt.Sprintf("to have its min_nodes of %d", plan.config.MinNodes))
	}
}
