package nodepool

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/hotpin/hotpin/monitor/order"
	"github.com/hotpin/hotpin/monitor/provider"
)

// unbornPatience is how long a boot whose machine does not exist yet outlasts its demand, which comes and goes between reports.
const unbornPatience = 10 * time.Second

// host is a node that stays, unless it is found to be spare. Those of no pool have only an executor.
type host struct {
	*node
	tally    *tally
	executor *Executor
	bin      bin
	// taken says that it is spare, and filled that it must stay for the work of one that is.
	taken, filled bool
}

func (h *host) work() []Shape {
	if h.executor == nil {
		return nil
	}
	return h.executor.Work
}

// cheapestToLose puts first the machines that have not joined, then the idle, then those with least work.
func cheapestToLose(a, b *host) int {
	if (a.node == nil) != (b.node == nil) {
		return order.TrueFirst(b.node == nil, a.node == nil)
	} else if a.node == nil {
		return 0
	}
	x, y := cmp.Or(a.executor, &Executor{}), cmp.Or(b.executor, &Executor{})
	return cmp.Or(
		order.TrueFirst(a.booting(), b.booting()),
		order.TrueFirst(len(x.Work) == 0, len(y.Work) == 0),
		order.TrueFirst(!a.spareSince.IsZero(), !b.spareSince.IsZero()), // Or a change of load would start the clock again on another.
		a.spareSince.Compare(b.spareSince),
		len(x.Work)-len(y.Work),
		cmp.Compare(x.Load, y.Load),
		cmp.Compare(b.price, a.price),
		x.Replicas-y.Replicas,
		b.requested.Compare(a.requested),
	)
}

// shrink finds the nodes that the cluster could do without, and gives up those whose time has come.
func (d *decision) shrink(executors []*Executor) {
	hosts := d.hosts(executors)
	slices.SortStableFunc(hosts, cheapestToLose)
	m := &mover{hosts: hosts, passed: map[Shape]int{}}
	floors := map[*tally]*floor{}
	for _, t := range d.pools {
		floors[t] = t.floor()
	}
	for _, h := range hosts {
		t := h.tally
		if t == nil || t.frozen != nil || h.protected || (h.executor == nil && !h.booting()) {
			continue
		}
		urgency, has := t.urgency(h, floors[t]), t.supplyOf(h.node, d.now)
		if urgency == "" && (t.reserved[h.node] || h.filled || floors[t].needs(h.node) || t.needsForHeadroom(has) || !m.move(h)) {
			continue
		}
		h.taken = true
		floors[t].count(h.node, -1)
		t.supply.add(has, -1)
		if t.spare[h.node] = d.stays(h, urgency != ""); t.spare[h.node] == "" {
			t.stepDown, t.leaving = t.stepDown+h.weight, true
			d.removals = append(d.removals, removal{h.node, cmp.Or(urgency, d.whySpare(h))})
		}
	}
}

// floor is the nodes of a pool that stay, against the fewest that must.
type floor struct {
	nodes, cheap, least int
	spend, lowestPrice  float64
}

func (t *tally) floor() *floor {
	f := &floor{least: t.MinNodes, lowestPrice: math.Inf(1)}
	for _, size := range t.Sizes {
		f.lowestPrice = min(f.lowestPrice, size.Price)
	}
	for _, n := range t.nodes {
		if n.counts() {
			f.count(n, 1)
		}
		if t.reserved[n] && n.state == Up { // It is about to be busy.
			f.least++
		}
	}
	return f
}

func (f *floor) count(n *node, sign int) {
	if f.nodes, f.spend = f.nodes+sign, f.spend+float64(sign)*n.price; n.price <= f.lowestPrice {
		f.cheap += sign
	}
}

// needs keeps cheap nodes while dear ones are busy, or the dear would be left as the floor.
func (f *floor) needs(n *node) bool {
	return f.nodes <= f.least || (n.price <= f.lowestPrice && f.cheap <= f.least)
}

func (d *decision) hosts(executors []*Executor) (hosts []*host) {
	pooled := map[*Executor]bool{}
	for _, t := range d.pools {
		for _, n := range t.nodes {
			if pooled[n.executor] = true; n.counts() {
				hosts = append(hosts, &host{node: n, tally: t, executor: n.executor})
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
			h.bin = h.executor.bin()
			h.bin.Memory -= h.executor.ForeignMemory
			for _, s := range h.work() {
				if !h.bin.take(s) { // It is more than its CPUs keep up with.
					h.bin.Threads = 0
				}
			}
		}
	}
	return hosts
}

// urgency says why a node must go without the usual waits, if it must.
func (t *tally) urgency(h *host, staying *floor) string {
	switch {
	case staying.nodes > t.MaxNodes: // As after a change of the configuration.
		return fmt.Sprintf("its pool is over its max_nodes of %d", t.MaxNodes)
	case t.MaxSpend > 0 && exceeds(staying.spend, t.MaxSpend):
		return fmt.Sprintf("its pool is over its max_spend of %g", t.MaxSpend)
	case t.crowdedOut != nil && !t.leaving && h.isIdle() && !t.reserved[h.node] && !h.filled && !h.bin.fits(*t.crowdedOut):
		return fmt.Sprintf("it is idle, and its pool is full and needs a node that has %s", t.crowdedOut.Request)
	}
	return ""
}

// stays says why a spare node is not given up yet, or nothing if it is.
func (d *decision) stays(h *host, urgent bool) string {
	t, spareFor := h.tally, d.now.Sub(cmp.Or(h.spareSince, d.now))
	left := func(wait time.Duration) time.Duration { return wait.Round(time.Second) }
	open, next := t.window(d.now.Sub(h.requested))
	unborn := h.booting() && (h.machine == nil || h.machine.State == provider.Pending)
	switch {
	case t.MaxStepDown > 0 && exceeds(t.stepDown+h.weight, t.MaxStepDown):
		return fmt.Sprintf("its pool has had its max_step_down of %g in %s", t.MaxStepDown, t.StepInterval)
	case urgent, unborn && spareFor >= min(t.IdleTimeout, unbornPatience):
		return ""
	case spareFor < t.IdleTimeout:
		return fmt.Sprintf("its idle_timeout has %s to run", left(t.IdleTimeout-spareFor))
	case h.booting():
		return ""
	case d.now.Sub(t.grew) < t.GracePeriod:
		return fmt.Sprintf("its pool's grace_period has %s to run", left(t.GracePeriod-d.now.Sub(t.grew)))
	case d.now.Sub(t.lost) < t.LossGuard:
		return fmt.Sprintf("its pool has lost a node, and the loss_guard has %s to run", left(t.LossGuard-d.now.Sub(t.lost)))
	case !open:
		return fmt.Sprintf("it is paid for, and its next shutdown window opens in %s", left(next-d.now.Sub(h.requested)))
	}
	return ""
}

func (d *decision) whySpare(h *host) string {
	spareFor := d.now.Sub(cmp.Or(h.spareSince, d.now)).Round(100 * time.Millisecond)
	if len(h.work()) > 0 {
		return fmt.Sprintf("for %s, the other nodes have had room for its work", spareFor)
	}
	return fmt.Sprintf("nothing has needed it for %s", spareFor)
}

// mover finds other places for a node's work, on the hosts that are dearest to lose.
type mover struct {
	hosts []*host
	// passed is how many hosts, from the last, are known to have no room for a shape. They only ever fill.
	passed map[Shape]int
}

// move reports whether all of it fits elsewhere, and otherwise changes no host.
func (m *mover) move(from *host) bool {
	before := map[*host]bin{}
	for _, s := range from.work() {
		to := m.find(s, from, before)
		if to == nil {
			for h, was := range before {
				h.bin = was
			}
			return false
		}
		if _, noted := before[to]; !noted {
			before[to] = to.bin.clone()
		}
		to.bin.take(s)
	}
	for h := range before {
		h.filled = true
	}
	return true
}

func (m *mover) find(s Shape, from *host, tentative map[*host]bin) *host {
	for i := m.passed[s]; i < len(m.hosts); i++ {
		h := m.hosts[len(m.hosts)-1-i]
		if h != from && h.executor != nil && !h.taken && h.bin.fits(s) {
			return h
		}
		if _, mayEmpty := tentative[h]; i == m.passed[s] && !mayEmpty && (h != from || !h.bin.fits(s)) {
			m.passed[s]++
		}
	}
	return nil
}
