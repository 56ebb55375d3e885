// Package nodepool owns the cluster's elastic nodes. It asks providers for machines when replicas do
// not fit, pairs those machines with the executors that join, and deletes them when they are spare.
//
// A [Manager] does no I/O and has no clock, so the monitor and the simulator run the same code. It
// belongs to one goroutine. Every change is stored before it is acted on, and every action is safe
// to repeat, so a new leader needs only the stored registry.
//
// Each [Manager.Step] records what has happened to the nodes (lifecycle.go), decides which to add
// and remove (decide.go, grow.go, shrink.go), and returns the requests that would bring that about.
package nodepool

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/hotpin/hotpin/internal/base/backoff"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/provider"
)

// Interval is how often to call [Manager.Step] while no answer arrives from a provider or from storage.
const Interval = 200 * time.Millisecond

// Cluster is a snapshot of what the manager needs to know about the cluster.
type Cluster struct {
	// Executors includes those that belong to no pool.
	Executors []*Executor
	Waiting   []Demand
	// WasLost reports whether an absent executor was lost, as opposed to having left in good order.
	WasLost func(name string) bool
	// ReadOnly is true while nothing can be stored. No node is added or removed then.
	ReadOnly bool
}

// Executor describes an executor that has joined the cluster.
type Executor struct {
	Name      string
	Joined    time.Time
	Draining  bool
	Threads   int
	Resources *pb.Resources
	Replicas  int
	// Work has the shape of each replica that would need another node if this one were removed.
	Work []Shape
	// ForeignMemory is the memory that other programs use on the executor's machine.
	ForeignMemory int64
	// Load is the sum of its threads' utilization.
	Load float64
}

// Demand is a number of replicas of one function that fit on no node.
type Demand struct {
	ID       uint64
	Function string
	Shape    Shape
	Count    int
}

// Actions are what the caller of [Manager.Step] must do.
type Actions struct {
	// Save is a registry to store, or nil. The caller passes the outcome to [Manager.Saved].
	Save  *pb.Registry
	Calls []Call
	// Drain names the executors to drain, with no deadline.
	Drain  []string
	Events []*pb.Event
}

// Call is a request to a pool's provider.
type Call struct {
	Pool    string
	Timeout time.Duration
	// Send sends the request, and may run on any goroutine. The function that it returns must run on the manager's.
	Send func(context.Context, provider.Provider) (report func(now time.Time))
}

// Manager manages all the pools of a cluster.
type Manager struct {
	clusterID string // Labels the cluster's machines.
	pools     []*pool
	random    func() uint64
	rejoinBy  time.Time // When every live executor will have reported to this leader.

	revision, savedRevision uint64
	saveInFlight            bool
	saveRetry               retry

	demands map[uint64]DemandStatus // As of the last step.
	actions Actions                 // What the next step will return.
}

// New returns a manager that carries on from a stored registry, which may be empty.
// Until rejoinBy, it assumes that an executor that it has not seen may still be alive.
func New(pools []Pool, stored *pb.Registry, now, rejoinBy time.Time, random func() uint64) *Manager {
	m := &Manager{clusterID: stored.GetCluster(), pools: restore(pools, stored, now), random: random, rejoinBy: rejoinBy}
	if m.revision, m.savedRevision = stored.GetRevision(), stored.GetRevision(); m.clusterID == "" {
		m.clusterID, m.revision = fmt.Sprintf("%016x", random()), m.revision+1
	}
	return m
}

// Step updates the registry from the cluster, decides which nodes to add and remove, and returns what to do.
func (m *Manager) Step(c Cluster, now time.Time) Actions {
	executors := make(map[string]*Executor, len(c.Executors))
	for _, e := range c.Executors {
		executors[e.Name] = e
	}
	for _, p := range m.pools {
		if p.configured {
			m.observe(p, executors, c.WasLost, now)
		}
	}
	m.apply(decide(m.pools, c, now), now)
	for _, p := range m.pools {
		if p.configured {
			m.list(p, now)
			if !c.ReadOnly && !p.isStale(now) {
				m.act(p, now)
			}
		}
	}
	if m.revision > m.savedRevision && !m.saveInFlight && !c.ReadOnly && m.saveRetry.isDue(now) {
		m.actions.Save, m.saveInFlight = m.Registry(), true
	}
	actions := m.actions
	m.actions = Actions{}
	return actions
}

// Saved records the outcome of storing a registry.
func (m *Manager) Saved(registry *pb.Registry, err error, now time.Time) {
	if m.saveInFlight = false; err != nil {
		m.saveRetry.fail(err, now, backoff.Exponential{Min: minRetryDelay, Max: minRetryDelay})
	} else {
		m.savedRevision, m.saveRetry = registry.Revision, retry{}
	}
}

// IsSaved reports whether a revision of the registry has been stored.
func (m *Manager) IsSaved(revision uint64) bool { return m.savedRevision >= revision }

// DemandStatus returns the last step's answer to a demand. For a demand that no step has seen, it is [Coming] with no reason.
func (m *Manager) DemandStatus(demand uint64) DemandStatus { return m.demands[demand] }

// apply records a decision in the registry.
func (m *Manager) apply(d *decision, now time.Time) {
	m.demands = d.demands
	for _, plan := range d.plans {
		plan.pool.reason = plan.summary()
		for _, n := range plan.pool.nodes {
			reason, spare := plan.spare[n]
			if n.keptReason = reason; !spare {
				n.spareSince = time.Time{}
			} else if n.spareSince.IsZero() {
				n.spareSince = now
			}
		}
	}
	for _, b := range d.boots {
		name := fmt.Sprintf("%s-%010x", b.pool.config.Name, m.random()>>24)
		n := &node{name: name, size: b.size.Name, price: b.size.Price, weight: b.size.Weight, requestedAt: now, requestedHere: true}
		b.pool.nodes, b.pool.requests = append(b.pool.nodes, n), b.pool.requests+1
		m.transition(n, stateRequested, now, "size %s, %s", n.size, b.reason)
	}
	for _, r := range d.removals {
		if r.node.removedAt = now; r.node.isBooting() {
			m.transition(r.node, stateDown, now, "its boot is cancelled: %s", r.reason)
		} else {
			m.transition(r.node, stateDraining, now, "%s", r.reason)
		}
	}
}

// transition puts a node in a state, for a reason that users will read.
func (m *Manager) transition(n *node, to state, now time.Time, format string, args ...any) {
	n.state, n.reason, n.enteredAt, n.retry = to, validUTF8(fmt.Sprintf(format, args...)), now, retry{}
	m.markChanged(n, n.reason)
}

// markChanged notes that a node must be stored again, and announces what happened to it.
func (m *Manager) markChanged(n *node, what string) {
	m.revision++
	n.revision = m.revision
	m.event("node", n.name, "%s: %s", n.state, what)
}

func (m *Manager) event(kind, name, format string, args ...any) {
	m.actions.Events = append(m.actions.Events, &pb.Event{Kind: kind, Member: name, Reason: pb.Errorf(0, format, args...).Message})
}

func (m *Manager) labels(p *pool) provider.Labels {
	return provider.Labels{Cluster: m.clusterID, Pool: p.config.Name}
}

// validUTF8 makes a provider's text fit for a protobuf string.
func validUTF8(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
