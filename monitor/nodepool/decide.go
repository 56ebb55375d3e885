package nodepool

import (
	"cmp"
	"fmt"
	"time"

	"github.com/hotpin/hotpin/monitor/provider"
)

// DemandState says whether the pools will provide a node for a demand.
type DemandState int

const (
	// Coming means that a node for the demand is booting, or soon will be.
	Coming DemandState = iota
	// Blocked means that some size would fit the demand, but waiting will not bring a node of that size.
	Blocked
	// Impossible means that no size would fit the demand.
	Impossible
)

// DemandStatus is the pools' answer to a demand.
type DemandStatus struct {
	State  DemandState
	Reason string
}

// decision is the nodes that one step adds and removes, each with its reason.
type decision struct {
	now      time.Time
	plans    []*poolPlan
	options  []*option
	boots    []boot
	removals []removal
	demands  map[uint64]DemandStatus
}

type boot struct {
	pool   *pool
	size   provider.Size
	reason string
}

type removal struct {
	node   *node
	reason string
}

// obstacle is a reason for not booting a node.
type obstacle struct {
	reason  string
	lasting bool // True if the obstacle will not soon go away by itself.
}

// decide chooses the nodes to add and remove. It changes nothing in the pools.
func decide(pools []*pool, c Cluster, now time.Time) *decision {
	d := &decision{now: now, demands: map[uint64]DemandStatus{}}
	for _, p := range pools {
		plan := newPoolPlan(p, c.ReadOnly, now)
		d.plans = append(d.plans, plan)
		for _, size := range p.config.Sizes {
			empty, known := p.emptyBin(size, now)
			d.options = append(d.options, &option{size, plan, empty, known})
		}
	}
	d.meetDemand(groupByShape(c.Waiting))
	for _, plan := range d.plans {
		d.keepMinNodes(plan)
		d.keepHeadroom(plan)
	}
	d.shrink(c.Executors)
	return d
}

// poolPlan is a pool as it would be after the boots and removals decided so far.
type poolPlan struct {
	pool      *pool
	config    *Pool
	suspended *obstacle // Why nothing in the pool may change, or nil.

	// These count every machine that may exist, including those on their way out.
	machines int
	spend    float64
	bySize   map[string]int // Leaves out the failed ones.

	// These count only the nodes that are booting or up.
	active, booting int
	supply          amounts

	requests         int             // Counts against MaxRequests.
	stepUp, stepDown float64         // The weight added and removed within the last StepInterval.
	requestInFlight  map[string]bool // True for each size that has a node which the provider has yet to accept.

	leaving  bool   // True if some machine is on its way out.
	mayFree  bool   // True if some machine is on its way out, or is spare or idle.
	unplaced *Shape // A shape for which the pool is too full to boot a node.

	used   amounts // What the nodes' work uses, and the waiting replicas that are packed into the pool.
	target amounts // The supply that the pool's headroom calls for.

	reserved     map[*node]bool   // The nodes into which waiting replicas are packed.
	spare        map[*node]string // The nodes that the pool could do without, each with why it is kept for now.
	lastObstacle string           // Why the pool was last refused a node.
}

func newPoolPlan(p *pool, readOnly bool, now time.Time) *poolPlan {
	plan := &poolPlan{
		pool: p, config: &p.config, suspended: p.suspension(readOnly, now), requests: p.requests,
		bySize: map[string]int{}, requestInFlight: map[string]bool{}, reserved: map[*node]bool{}, spare: map[*node]string{},
	}
	for _, n := range p.nodes {
		if now.Sub(n.requestedAt) < p.config.StepInterval && n.state != stateFailed {
			plan.stepUp += n.weight
		}
		if now.Sub(n.removedAt) < p.config.StepInterval {
			plan.stepDown += n.weight
		}
		if n.gone {
			continue
		}
		plan.countMachine(n.size, n.price, n.state)
		if n.isCapacity() {
			plan.active++
			plan.supply.add(p.supplyOf(n, now), 1)
		}
		plan.leaving = plan.leaving || (!n.isCapacity() && !n.protected && !n.retry.isPersistent())
		plan.mayFree = plan.mayFree || plan.leaving || !n.spareSince.IsZero() || (n.isIdle() && !n.protected)
		if n.state == stateUp && n.executor != nil {
			for _, s := range n.executor.Work {
				plan.used.add(s.amounts(), 1)
			}
		}
	}
	return plan
}

func (p *pool) supplyOf(n *node, now time.Time) amounts {
	b, _ := p.emptyBinOf(n, now)
	return b.amounts()
}

// suspension returns why no node may be added to the pool or removed from it, or nil.
func (p *pool) suspension(readOnly bool, now time.Time) *obstacle {
	switch {
	case !p.configured:
		return &obstacle{"it is not in the configuration, so its machines are not managed; put it back with max_nodes: 0 to end them", true}
	case p.paused:
		return &obstacle{"it is paused; see `hotpin nodes resume`", true}
	case readOnly:
		return &obstacle{"no storage member is up to record a change", false}
	case p.isStale(now) && p.listing.retry.err != nil:
		return &obstacle{fmt.Sprintf("its machines cannot be listed: %v", p.listing.retry.err), true}
	case p.isStale(now):
		return &obstacle{"its machines have yet to be listed", false}
	}
	for _, n := range p.nodes {
		// A provider that cannot list a machine cannot delete it either, and would still report success.
		if n.state == stateUp && !n.everListed && p.shouldList(n) {
			return &obstacle{fmt.Sprintf("its provider does not list %s, whose executor has joined; mend that, or raise listing_lag", n.name), true}
		}
	}
	return nil
}

func (p *poolPlan) countMachine(size string, price float64, s state) {
	p.machines, p.spend = p.machines+1, p.spend+price
	if s != stateFailed {
		p.bySize[size]++
	}
	if s == stateRequested || s == statePending {
		p.booting++
	}
	p.requestInFlight[size] = p.requestInFlight[size] || s == stateRequested
}

// obstacle returns why the pool may not have one more node of a size, or nil if it may.
func (p *poolPlan) obstacle(size provider.Size, now time.Time) *obstacle {
	backingOff := cmp.Or(p.pool.boots[size.Name], &bootHistory{}).obstacle(p.bySize[size.Name], p.requestInFlight[size.Name], now)
	switch c := p.config; {
	case p.suspended != nil:
		return p.suspended
	case c.MaxRequests > 0 && p.requests >= c.MaxRequests:
		return &obstacle{fmt.Sprintf("it has had its max_requests of %d", c.MaxRequests), true}
	case backingOff != nil:
		return backingOff
	case p.machines >= c.MaxNodes:
		return &obstacle{fmt.Sprintf("it has its max_nodes of %d", c.MaxNodes), !p.mayFree}
	case p.isFull(size):
		return &obstacle{fmt.Sprintf("a %s node would take it past its max_spend of %g an hour", size.Name, c.MaxSpend), !p.mayFree}
	case c.MaxPending > 0 && p.booting >= c.MaxPending:
		return &obstacle{fmt.Sprintf("it has its max_pending of %d", c.MaxPending), false}
	case c.MaxStepUp > 0 && exceeds(p.stepUp+size.Weight, c.MaxStepUp):
		return &obstacle{fmt.Sprintf("it has had its max_step_up of %g in %s", c.MaxStepUp, c.StepInterval), false}
	}
	return nil
}

// isFull reports whether one more node of a size would pass MaxNodes or MaxSpend.
func (p *poolPlan) isFull(size provider.Size) bool {
	return p.machines >= p.config.MaxNodes || p.config.overspends(p.spend+size.Price)
}

// summary tells users why the pool has no more nodes, and no fewer.
func (p *poolPlan) summary() string {
	switch {
	case p.suspended != nil:
		return p.suspended.reason
	case p.lastObstacle != "":
		return "it needs more nodes, but " + p.lastObstacle
	case p.booting > 0:
		return "it is waiting for nodes to boot"
	case len(p.spare) > 0:
		return fmt.Sprintf("it could do without %d of its nodes", len(p.spare))
	case p.active == 0:
		return "nothing needs it"
	case p.active <= p.config.MinNodes:
		return fmt.Sprintf("it has its min_nodes of %d", p.config.MinNodes)
	}
	return "its nodes are needed"
}
