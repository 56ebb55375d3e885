package nodepool

import (
	"cmp"
	"fmt"
	"time"

	"github.com/hotpin/hotpin/monitor/provider"
)

// Prospect is what a demand can expect of the pools.
type Prospect int

// The prospects.
const (
	// Coming says that a node for it is booting, or soon will be.
	Coming Prospect = iota
	// Blocked says that a size would do, and that waiting will not bring one.
	Blocked
	// Impossible says that no size would do.
	Impossible
)

// Verdict is a demand's prospect, and the reason for it.
type Verdict struct {
	Prospect Prospect
	Reason   string
}

// decision is what to change, and why.
type decision struct {
	now      time.Time
	pools    []*tally
	boots    []boot
	removals []removal
	verdicts map[uint64]Verdict
}

type boot struct {
	pool *pool
	provider.Size
	reason string
}

type removal struct {
	*node
	why string
}

// hold is a reason for not booting.
type hold struct {
	reason string
	// lasting says that it will not pass by itself, or not soon.
	lasting bool
}

// decide is pure: it reads the pools and changes nothing in them.
func decide(pools []*pool, c Cluster, now time.Time) *decision {
	d := &decision{now: now, verdicts: map[uint64]Verdict{}}
	for _, p := range pools {
		d.pools = append(d.pools, newTally(p, c.Frozen, now))
	}
	options := d.options()
	d.meet(gather(c.Waiting), options)
	for _, t := range d.pools {
		d.keepFloor(t, options)
		d.keepHeadroom(t, options)
	}
	d.shrink(c.Executors)
	return d
}

// tally is a pool as the decision so far leaves it.
type tally struct {
	*pool
	// frozen says why nothing in it may change, if so.
	frozen *hold
	// machines and spend include those on their way out, and capacity and supply do not.
	machines, capacity, pending, asked int
	spend                              float64
	supply                             amounts
	stepUp, stepDown                   float64
	bySize                             map[string]int
	creating                           map[string]bool
	// leaving says that some machine is on its way out, and freeing that or that one could be.
	leaving, freeing bool
	// crowdedOut is a shape that it has no room to boot a node for.
	crowdedOut *Shape

	// request is what its nodes' work takes, and what is packed into it.
	request amounts
	// target is the supply that its headroom calls for.
	target amounts
	// reserved are the nodes that waiting replicas have been packed into.
	reserved map[*node]bool
	// spare are those that it could do without, each with why it stays for now.
	spare map[*node]string
	// held is why it was last refused a node.
	held string
}

func newTally(p *pool, frozen bool, now time.Time) *tally {
	t := &tally{pool: p, frozen: p.freeze(frozen, now), asked: p.requests,
		bySize: map[string]int{}, creating: map[string]bool{}, reserved: map[*node]bool{}, spare: map[*node]string{}}
	for _, n := range p.nodes {
		if now.Sub(n.requested) < p.StepInterval && n.state != Failed {
			t.stepUp += n.weight
		}
		if now.Sub(n.removed) < p.StepInterval {
			t.stepDown += n.weight
		}
		if n.gone {
			continue
		}
		t.count(n.size, n.price, n.state)
		if n.counts() {
			t.capacity++
			t.supply.add(p.supplyOf(n, now), 1)
		}
		t.leaving = t.leaving || (!n.counts() && !n.protected && n.retry.failures < persistent)
		t.freeing = t.freeing || t.leaving || !n.spareSince.IsZero() || (n.isIdle() && !n.protected)
		if n.state == Up && n.executor != nil {
			for _, s := range n.executor.Work {
				t.request.add(s.amounts(), 1)
			}
		}
	}
	return t
}

func (p *pool) supplyOf(n *node, now time.Time) amounts {
	if n.executor != nil {
		return n.executor.bin().amounts()
	}
	b, _ := p.binOf(p.size(n.size), now)
	return b.amounts()
}

func (n *node) isIdle() bool { return n.state == Up && n.executor != nil && len(n.executor.Work) == 0 }

func (t *tally) count(size string, price float64, state State) {
	t.machines, t.spend = t.machines+1, t.spend+price
	if state != Failed {
		t.bySize[size]++
	}
	if state == Requested || state == Pending {
		t.pending++
	}
	t.creating[size] = t.creating[size] || state == Requested
}

func (p *pool) freeze(frozen bool, now time.Time) *hold {
	switch {
	case !p.configured:
		return &hold{"it is not in the configuration, so its machines are not managed; put it back with max_nodes: 0 to end them", true}
	case p.paused:
		return &hold{"it is paused; see `hotpin nodes resume`", true}
	case frozen:
		return &hold{"no storage member is up to record a change", false}
	case p.isStale(now) && p.polls.err != nil:
		return &hold{fmt.Sprintf("its machines cannot be listed: %v", p.polls.err), true}
	case p.isStale(now):
		return &hold{"its machines have yet to be listed", false}
	}
	for _, n := range p.nodes {
		// Such a provider could not delete it either, and would seem to have.
		if n.state == Up && !n.listed && p.listedAt.After(n.settled) && p.listedAt.After(n.since) {
			return &hold{fmt.Sprintf("its provider does not list %s, whose executor has joined; mend that, or raise listing_lag", n.name), true}
		}
	}
	return nil
}

// hold says why the pool may not have one more node of a size, if it may not.
func (t *tally) hold(size provider.Size, now time.Time) *hold {
	trouble := cmp.Or(t.troubles[size.Name], &trouble{})
	backingOff := trouble.hold(t.bySize[size.Name], t.creating[size.Name], now)
	switch {
	case t.frozen != nil:
		return t.frozen
	case t.MaxRequests > 0 && t.asked >= t.MaxRequests:
		return &hold{fmt.Sprintf("it has had its max_requests of %d", t.MaxRequests), true}
	case backingOff != nil:
		return backingOff
	case t.machines >= t.MaxNodes:
		return &hold{fmt.Sprintf("it has its max_nodes of %d", t.MaxNodes), !t.freeing}
	case t.isFull(size):
		return &hold{fmt.Sprintf("a %s node would take it past its max_spend of %g an hour", size.Name, t.MaxSpend), !t.freeing}
	case t.MaxPending > 0 && t.pending >= t.MaxPending:
		return &hold{fmt.Sprintf("it has its max_pending of %d", t.MaxPending), false}
	case t.MaxStepUp > 0 && exceeds(t.stepUp+size.Weight, t.MaxStepUp):
		return &hold{fmt.Sprintf("it has had its max_step_up of %g in %s", t.MaxStepUp, t.StepInterval), false}
	}
	return nil
}

func (t *tally) isFull(size provider.Size) bool {
	return t.machines >= t.MaxNodes || (t.MaxSpend > 0 && exceeds(t.spend+size.Price, t.MaxSpend))
}

func (d *decision) boot(o *option, reason string) {
	t := o.tally
	t.count(o.Name, o.Price, Requested)
	t.capacity, t.asked, t.stepUp = t.capacity+1, t.asked+1, t.stepUp+o.Weight
	t.supply.add(o.bin.amounts(), 1)
	d.boots = append(d.boots, boot{t.pool, o.Size, reason})
}

// summary says why the pool has no more nodes, and no fewer.
func (t *tally) summary() string {
	switch {
	case t.frozen != nil:
		return t.frozen.reason
	case t.held != "":
		return "it needs more nodes, but " + t.held
	case t.pending > 0:
		return "it is waiting for nodes to boot"
	case len(t.spare) > 0:
		return fmt.Sprintf("it could do without %d of its nodes", len(t.spare))
	case t.capacity == 0:
		return "nothing needs it"
	case t.capacity <= t.MinNodes:
		return fmt.Sprintf("it has its min_nodes of %d", t.MinNodes)
	}
	return "its nodes are needed"
}
