// Package nodepool is the node manager. It asks providers for machines when replicas
// do not fit, pairs them with the executors that join, and gives them back.
//
// A [Manager] does no I/O and has no clock, so a monitor and the simulator run the same
// one. It belongs to one goroutine. Every change is stored before it is acted
// on, and every act is safe to repeat, so a new leader needs only the registry.
package nodepool

import (
	"context"
	"fmt"
	"strings"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/provider"
)

// Interval is how often [Manager.Step] is worth calling when nothing has been answered.
const Interval = 200 * time.Millisecond

// Cluster is what the manager needs to know of the rest.
type Cluster struct {
	// Executors includes those of no pool.
	Executors []*Executor
	Waiting   []Demand
	// Vanished reports whether an executor that is not there was lost, as opposed to having left.
	Vanished func(name string) bool
	// Frozen says that nothing can be stored, so nothing is to be added or removed.
	Frozen bool
}

// Executor is one that has joined.
type Executor struct {
	Name      string
	Joined    time.Time
	Draining  bool
	Threads   int
	Resources *pb.Resources
	// Replicas is how many it has, and Work those of them that would need another place if it went.
	Replicas int
	Work     []Shape
	// ForeignMemory is what other programs hold of its memory.
	ForeignMemory int64
	// Load is the sum of its threads' utilization.
	Load float64
}

// Demand is replicas that have found no room.
type Demand struct {
	ID       uint64
	Function string
	Shape
	Count int
}

// Orders are what the caller must do.
type Orders struct {
	// Save, if set, is to be stored, and the outcome given to [Manager.Saved].
	Save  *pb.Registry
	Calls []Call
	// Drain names executors to drain, with no deadline.
	Drain  []string
	Events []*pb.Event
}

// Call is a request to a pool's provider. Make may run on any goroutine, and what it returns must then be called on the manager's.
type Call struct {
	Pool    string
	Timeout time.Duration
	Make    func(context.Context, provider.Provider) (report func(now time.Time))
}

// Manager has all of a cluster's pools.
type Manager struct {
	cluster string
	pools   []*pool
	random  func() uint64
	// rejoinBy is when every executor that is alive will have been heard.
	rejoinBy time.Time

	revision, saved uint64
	saving          bool
	saveRetry       backoff

	verdicts map[uint64]Verdict
	orders   Orders // Gathered for the next step to return.
}

// New takes over from a stored registry, which may be empty.
func New(pools []Pool, stored *pb.Registry, now, rejoinBy time.Time, random func() uint64) *Manager {
	m := &Manager{cluster: stored.GetCluster(), pools: restore(pools, stored, now), random: random, rejoinBy: rejoinBy}
	if m.revision, m.saved = stored.GetRevision(), stored.GetRevision(); m.cluster == "" {
		m.cluster, m.revision = fmt.Sprintf("%016x", random()), m.revision+1
	}
	return m
}

// Step brings the registry into line with the cluster, decides, and says what to do.
func (m *Manager) Step(c Cluster, now time.Time) Orders {
	executors := make(map[string]*Executor, len(c.Executors))
	for _, e := range c.Executors {
		executors[e.Name] = e
	}
	for _, p := range m.pools {
		if p.configured {
			m.observe(p, executors, c.Vanished, now)
		}
	}
	m.apply(decide(m.pools, c, now), now)
	for _, p := range m.pools {
		if p.configured {
			m.list(p, now)
			if !c.Frozen && !p.isStale(now) {
				m.carryOut(p, now)
			}
		}
	}
	if m.revision > m.saved && !m.saving && !c.Frozen && !now.Before(m.saveRetry.retryAt) {
		m.orders.Save, m.saving = m.Registry(), true
	}
	orders := m.orders
	m.orders = Orders{}
	return orders
}

// Saved takes the outcome of storing a registry.
func (m *Manager) Saved(registry *pb.Registry, err error, now time.Time) {
	if m.saving = false; err != nil {
		m.saveRetry.fail(err, now, firstRetry, firstRetry)
	} else {
		m.saved, m.saveRetry = registry.Revision, backoff{}
	}
}

// Verdict says what the last step made of a demand. For one that it has not seen, that is to wait.
func (m *Manager) Verdict(demand uint64) Verdict { return m.verdicts[demand] }

func (m *Manager) apply(d *decision, now time.Time) {
	m.verdicts = d.verdicts
	for _, t := range d.pools {
		t.reason = t.summary()
		for _, n := range t.nodes {
			stays, spare := t.spare[n]
			if n.stays = stays; !spare {
				n.spareSince = time.Time{}
			} else if n.spareSince.IsZero() {
				n.spareSince = now
			}
		}
	}
	for _, b := range d.boots {
		n := &node{name: fmt.Sprintf("%s-%010x", b.pool.Name, m.random()>>24), size: b.Name, price: b.Price, weight: b.Weight, requested: now, fresh: true}
		b.pool.nodes, b.pool.requests = append(b.pool.nodes, n), b.pool.requests+1
		m.enter(n, Requested, now, "size %s, %s", b.Name, b.reason)
	}
	for _, r := range d.removals {
		if r.removed = now; r.booting() {
			m.enter(r.node, Down, now, "its boot is cancelled: %s", r.why)
		} else {
			m.enter(r.node, Draining, now, "%s", r.why)
		}
	}
}

func (m *Manager) enter(n *node, state State, now time.Time, format string, args ...any) {
	n.state, n.reason, n.since, n.lost, n.retry = state, strings.ToValidUTF8(fmt.Sprintf(format, args...), "\uFFFD"), now, false, backoff{}
	m.change(n, "%s: %s", state, n.reason)
}

// change notes that a node must be stored again.
func (m *Manager) change(n *node, format string, args ...any) {
	m.revision++
	n.revision = m.revision
	m.event("node", n.name, format, args...)
}

func (m *Manager) event(kind, name, format string, args ...any) {
	m.orders.Events = append(m.orders.Events, &pb.Event{Kind: kind, Member: name, Reason: pb.Errorf(0, format, args...).Message})
}

func (m *Manager) labels(p *pool) provider.Labels {
	return provider.Labels{Cluster: m.cluster, Pool: p.Name}
}
