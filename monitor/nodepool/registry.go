package nodepool

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/provider"
)

// State is how far a node is in its life.
type State string

// The states. The last two are ends, though a node that was lost may come up again.
const (
	Requested State = "requested" // The provider has yet to accept it.
	Pending   State = "pending"   // Its executor has yet to join.
	Up        State = "up"
	Draining  State = "draining"
	Down      State = "down"
	Failed    State = "failed" // It never came up.
)

// pool is a [Pool], and all that is known of it.
type pool struct {
	Pool
	configured bool
	nodes      []*node // In the order requested.

	paused     bool
	requests   int
	grew, lost time.Time
	offers     map[string]*pb.Offer

	// What follows is not stored.
	listing
	troubles    map[string]*trouble  // By size.
	corrections map[string]*pb.Offer // Likewise, for the sizes that are declared.
	reason      string
}

// node is a machine, from before it is asked for until it is known to be gone.
type node struct {
	name, size                string
	price, weight             float64
	state                     State
	reason                    string
	since, requested, removed time.Time
	protected, lost, gone     bool
	listed                    bool // Ever.

	// What follows is not stored.
	revision uint64 // Of the registry that first had it as it is. Nothing is done about it before that is stored.
	executor *Executor
	heard    bool              // This manager has seen its executor.
	machine  *provider.Machine // As last listed.
	fresh    bool              // This manager requested it, so no other has asked the provider.
	// settled is when a machine that was asked for would have been listed, if there is one.
	settled time.Time
	calling bool // The provider has yet to answer about it.
	// retry paces what is repeated until it takes: a drain, and a delete.
	retry      backoff
	deleted    time.Time
	spareSince time.Time
	stays      string // Why it has not been given up.
}

func (n *node) booting() bool { return n.state == Requested || n.state == Pending }

// counts reports whether it is capacity, or will be.
func (n *node) counts() bool { return n.booting() || n.state == Up }

// unwanted reports whether all that is left is to delete it.
func (n *node) unwanted() bool {
	return !n.gone && (n.state == Failed || (n.state == Down && !n.lost))
}

func (p *pool) trouble(size string) *trouble {
	if p.troubles[size] == nil {
		p.troubles[size] = &trouble{}
	}
	return p.troubles[size]
}

// machinesOf counts those of a size that may exist.
func (p *pool) machinesOf(size string) (machines int) {
	for _, n := range p.nodes {
		if n.size == size && !n.gone && n.state != Failed {
			machines++
		}
	}
	return machines
}

// restore makes the pools. One that is no longer configured is kept as it was, so that its machines are not forgotten.
func restore(configured []Pool, stored *pb.Registry, now time.Time) (pools []*pool) {
	byName := map[string]*pool{}
	add := func(config Pool, isConfigured bool) {
		record := stored.GetPools()[config.Name]
		p := &pool{Pool: config, configured: isConfigured, offers: map[string]*pb.Offer{}, troubles: map[string]*trouble{}, corrections: map[string]*pb.Offer{}}
		p.paused, p.requests, p.grew, p.lost = record.GetPaused(), int(record.GetRequests()), timeOf(record.GetGrew(), now), timeOf(record.GetLost(), now)
		maps.Copy(p.offers, record.GetOffers())
		pools, byName[p.Name] = append(pools, p), p
	}
	for _, config := range configured {
		add(config, true)
	}
	for _, r := range stored.GetNodes() {
		if byName[r.Pool] == nil && r.Gone {
			continue
		} else if byName[r.Pool] == nil {
			add(Pool{Name: r.Pool}, false)
		}
		byName[r.Pool].nodes = append(byName[r.Pool].nodes, &node{
			name: r.Name, size: r.Size, price: r.Price, weight: r.Weight, state: State(r.State), reason: r.Reason,
			since: timeOf(r.Since, now), requested: timeOf(r.Requested, now), removed: timeOf(r.Removed, now),
			protected: r.Protected, lost: r.Lost, gone: r.Gone, listed: r.Listed,
			settled: now.Add(byName[r.Pool].ListingLag),
		})
	}
	return pools
}

// Registry returns what is to be stored.
func (m *Manager) Registry() *pb.Registry {
	registry := &pb.Registry{Cluster: m.cluster, Revision: m.revision, Pools: map[string]*pb.PoolRecord{}}
	for _, p := range m.pools {
		registry.Pools[p.Name] = &pb.PoolRecord{Paused: p.paused, Requests: uint32(p.requests), Grew: stamp(p.grew), Lost: stamp(p.lost), Offers: maps.Clone(p.offers)}
		for _, n := range p.nodes {
			registry.Nodes = append(registry.Nodes, n.record(p))
		}
	}
	return registry
}

func (n *node) record(of *pool) *pb.NodeRecord {
	return &pb.NodeRecord{
		Name: n.name, Pool: of.Name, Size: n.size, Price: n.price, Weight: n.weight, State: string(n.state), Reason: n.reason,
		Since: stamp(n.since), Requested: stamp(n.requested), Removed: stamp(n.removed),
		Protected: n.protected, Lost: n.lost, Gone: n.gone, Listed: n.listed,
	}
}

// forgetOld keeps the latest of the nodes that are gone, and any that are still listed or still count towards a step.
func (p *pool) forgetOld(now time.Time) {
	const kept = 10
	surplus := -kept
	for _, n := range p.nodes {
		if n.gone {
			surplus++
		}
	}
	p.nodes = slices.DeleteFunc(p.nodes, func(n *node) bool {
		old := surplus > 0 && n.gone && n.machine == nil && now.Sub(n.since) >= p.StepInterval
		if old {
			surplus--
		}
		return old
	})
}

func stamp(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}

// timeOf allows for an earlier leader whose clock was ahead.
func timeOf(stamp *timestamppb.Timestamp, now time.Time) time.Time {
	switch {
	case stamp == nil:
		return time.Time{}
	case stamp.AsTime().After(now):
		return now
	}
	return stamp.AsTime()
}
