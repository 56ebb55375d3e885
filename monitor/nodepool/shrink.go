package nodepool

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/hotpin/hotpin/monitor/provider"
)

// cancelBootAfter is how long a boot whose machine does not exist yet outlives its demand. Demand comes and goes between reports.
const cancelBootAfter = 10 * time.Second

// host is a node that might be removed, or might take over the work of one that is.
type host struct {
	// node and plan are nil for an executor of no pool, which is never removed.
	node     *node
	plan     *poolPlan
	executor *Executor // Nil until it has joined.
	bin      bin       // What the executor's work leaves free.
	role     role
}

// role is what the decision so far has made of a host.
type role int

const (
	undecided role = iota
	spare          // The cluster could do without the host.
	receiver       // The host must stay, to take the work of a spare one.
)

func (h *host) work() []Shape {
	if h.executor == nil {
		return nil
	}
	return h.executor.Work
}

// stage is 0 for a booting node, 1 for an idle one, 2 for a busy one, and 3 for an executor of no pool.
func (h *host) stage() int {
	switch {
	case h.node == nil:
		return 3
	case h.node.isBooting():
		return 0
	}
	return 1 + min(1, len(h.work()))
}

// removalOrder puts first the hosts whose removal would disturb least.
func (d *decision) removalOrder(a, b *host) int {
	if order := a.stage() - b.stage(); order != 0 || a.node == nil {
		return order
	}
	x, y, notYet := cmp.Or(a.executor, &Executor{}), cmp.Or(b.executor, &Executor{}), d.now.Add(time.Hour)
	return cmp.Or(
		// A node that is already spare stays first. Otherwise a change of load would restart the idle timeout on another.
		cmp.Or(a.node.spareSince, notYet).Compare(cmp.Or(b.node.spareSince, notYet)),
		len(x.Work)-len(y.Work),
		cmp.Compare(x.Load, y.Load),
		cmp.Compare(b.node.price, a.node.price),
		x.Replicas-y.Replicas,
		b.node.requestedAt.Compare(a.node.requestedAt),
	)
}

// shrink finds the nodes that the cluster could do without, and removes those that have waited long enough.
func (d *decision) shrink(executors []*Executor) {
	hosts := d.hosts(executors)
	slices.SortStableFunc(hosts, d.removalOrder)
	r := &repacker{hosts: hosts, full: map[Shape]int{}}
	kept := map[*poolPlan]*keptNodes{}
	for _, plan := range d.plans {
		kept[plan] = newKeptNodes(plan)
	}
	for _, h := range hosts {
		n, plan := h.node, h.plan
		if n == nil || plan.suspended != nil || n.protected || (h.executor == nil && !n.isBooting()) {
			continue
		}
		urgent, supply := h.urgentReason(kept[plan]), plan.pool.supplyOf(n, d.now)
		if urgent == "" && (h.expectsWork() || kept[plan].needs(n) || plan.needsForHeadroom(supply) || !r.moveWork(h)) {
			continue
		}
		h.role = spare
		kept[plan].count(n, -1)
		plan.supply.add(supply, -1)
		if plan.spare[n] = h.reasonToKeep(urgent != "", d.now); plan.spare[n] == "" {
			plan.stepDown, plan.leaving = plan.stepDown+n.weight, true
			d.removals = append(d.removals, removal{n, cmp.Or(urgent, h.reasonToRemove(d.now))})
		}
	}
}

// keptNodes counts the nodes of a pool that have not been found to be spare.
type keptNodes struct {
	all, cheapest, minimum int
	spend, lowestPrice     float64
}

func newKeptNodes(plan *poolPlan) *keptNodes {
	k := &keptNodes{minimum: plan.config.MinNodes, lowestPrice: math.Inf(1)}
	for _, size := range plan.config.Sizes {
		k.lowestPrice = min(k.lowestPrice, size.Price)
	}
	for _, n := range plan.pool.nodes {
		if n.isCapacity() {
			k.count(n, 1)
		}
		if plan.reserved[n] && n.state == stateUp { // The node is about to be busy.
			k.minimum++
		}
	}
	return k
}

func (k *keptNodes) count(n *node, sign int) {
	if k.all, k.spend = k.all+sign, k.spend+float64(sign)*n.price; n.price <= k.lowestPrice {
		k.cheapest += sign
	}
}

// needs reports whether MinNodes requires a node. It keeps cheap nodes while costly ones are busy, so that the costly ones can go later.
func (k *keptNodes) needs(n *node) bool {
	return k.all <= k.minimum || (n.price <= k.lowestPrice && k.cheapest <= k.minimum)
}

func (d *decision) hosts(executors []*Executor) (hosts []*host) {
	pooled := map[*Executor]bool{}
	for _, plan := range d.plans {
		for _, n := range plan.pool.nodes {
			if pooled[n.executor] = true; n.isCapacity() {
				hosts = append(hosts, &host{node: n, plan: plan, executor: n.executor})
			}
		}
	}
	for _, e := range executors {
		if !pooled[e] && !e.Draining {
			hosts = append(hosts, &host{executor: e})
		}
	}
	for _, h := range hosts {
		if h.executor != nil {
			h.bin = h.executor.emptyBin()
			h.bin.free.Memory -= h.executor.ForeignMemory
			for _, s := range h.work() {
				if !h.bin.add(s) { // The host is overloaded already, so it takes no more.
					h.bin.free.Threads = 0
				}
			}
		}
	}
	return hosts
}

// expectsWork reports whether the decision counts on the host for waiting replicas, or for the work of a spare host.
func (h *host) expectsWork() bool { return h.plan.reserved[h.node] || h.role == receiver }

// urgentReason says why the node must be removed without the usual waits, or returns "".
func (h *host) urgentReason(kept *keptNodes) string {
	switch plan, c := h.plan, h.plan.config; {
	case kept.all > c.MaxNodes: // This follows a change of the configuration.
		return fmt.Sprintf("its pool is over its max_nodes of %d", c.MaxNodes)
	case c.overspends(kept.spend):
		return fmt.Sprintf("its pool is over its max_spend of %g", c.MaxSpend)
	case plan.unplaced != nil && !plan.leaving && h.node.isIdle() && !h.expectsWork() && !h.bin.fits(*plan.unplaced):
		return fmt.Sprintf("it is idle, and its pool is full and needs a node that has %s", plan.unplaced.Request)
	}
	return ""
}

func (n *node) spareFor(now time.Time) time.Duration { return now.Sub(cmp.Or(n.spareSince, now)) }

// reasonToKeep says why a spare node is not removed yet, or returns "" if it is to be removed now.
func (h *host) reasonToKeep(urgent bool, now time.Time) string {
	n, c := h.node, h.plan.config
	age, sinceJoin, sinceLoss := now.Sub(n.requestedAt), now.Sub(h.plan.pool.lastJoin), now.Sub(h.plan.pool.lastLoss)
	open, next := c.shutdownWindow(age)
	noMachineYet := n.isBooting() && (n.machine == nil || n.machine.State == provider.Pending)
	switch {
	case c.MaxStepDown > 0 && exceeds(h.plan.stepDown+n.weight, c.MaxStepDown):
		return fmt.Sprintf("its pool has had its max_step_down of %g in %s", c.MaxStepDown, c.StepInterval)
	case urgent, noMachineYet && n.spareFor(now) >= min(c.IdleTimeout, cancelBootAfter):
		return ""
	case n.spareFor(now) < c.IdleTimeout:
		return fmt.Sprintf("its idle_timeout has %s to run", (c.IdleTimeout - n.spareFor(now)).Round(time.Second))
	case n.isBooting():
		return ""
	case sinceJoin < c.GracePeriod:
		return fmt.Sprintf("its pool's grace_period has %s to run", (c.GracePeriod - sinceJoin).Round(time.Second))
	case sinceLoss < c.LossGuard:
		return fmt.Sprintf("its pool has lost a node, and the loss_guard has %s to run", (c.LossGuard - sinceLoss).Round(time.Second))
	case !open:
		return fmt.Sprintf("it is paid for, and its next shutdown window opens in %s", (next - age).Round(time.Second))
	}
	return ""
}

func (h *host) reasonToRemove(now time.Time) string {
	spareFor := h.node.spareFor(now).Round(100 * time.Millisecond)
	if len(h.work()) > 0 {
		return fmt.Sprintf("for %s, the other nodes have had room for its work", spareFor)
	}
	return fmt.Sprintf("nothing has needed it for %s", spareFor)
}

// repacker finds other hosts for a node's work. It fills the hosts that come last in the order of removal.
type repacker struct {
	hosts []*host
	full  map[Shape]int // How many hosts, counted from the last, are known to have no room for a shape. Hosts never gain room.
}

// moveWork packs all of a host's work into other hosts. If some does not fit, it changes no host and reports false.
func (r *repacker) moveWork(from *host) bool {
	before := map[*host]bin{}
	for _, s := range from.work() {
		to := r.findHost(s, from, before)
		if to == nil {
			for h, original := range before {
				h.bin = original
			}
			return false
		}
		if _, saved := before[to]; !saved {
			before[to] = to.bin.clone()
		}
		to.bin.add(s)
	}
	for h := range before {
		h.role = receiver
	}
	return true
}

// findHost returns a host with room for a shape, or nil. It does not record the tentative hosts as full, since they may be rolled back.
func (r *repacker) findHost(s Shape, from *host, tentative map[*host]bin) *host {
	for i := r.full[s]; i < len(r.hosts); i++ {
		h := r.hosts[len(r.hosts)-1-i]
		if h != from && h.executor != nil && h.role != spare && h.bin.fits(s) {
			return h
		}
		if _, isTentative := tentative[h]; i == r.full[s] && !isTentative && (h != from || !h.bin.fits(s)) {
			r.full[s]++
		}
	}
	return nil
}
