package nodepool

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/provider"
)

// pool is the state of one [Pool].
type pool struct {
	config Pool
	// configured is false for a pool that is only in the stored registry. Its config then has only a name.
	configured bool
	nodes      []*node // In the order requested.

	paused             bool
	requests           int // How many machines the pool has ever been given.
	lastJoin, lastLoss time.Time
	learned            map[string]*pb.ObservedCapacity // What a node turned out to have, for each size that declares nothing.

	// The remaining fields are not stored.

	listing     listing
	boots       map[string]*bootHistory         // By size.
	corrections map[string]*pb.ObservedCapacity // What a node turned out to have, for each declared size.
	reason      string                          // Why the pool has the number of nodes that it has.
}

func (p *pool) bootHistory(size string) *bootHistory {
	if p.boots[size] == nil {
		p.boots[size] = &bootHistory{}
	}
	return p.boots[size]
}

// size looks up a size by its name. A size that is no longer configured declares nothing.
func (p *pool) size(name string) provider.Size {
	if i := slices.IndexFunc(p.config.Sizes, func(s provider.Size) bool { return s.Name == name }); i >= 0 {
		return p.config.Sizes[i]
	}
	return provider.Size{Name: name}
}

// machinesOf counts the machines of a size that may exist.
func (p *pool) machinesOf(size string) (machines int) {
	for _, n := range p.nodes {
		if n.size == size && !n.gone && n.state != stateFailed {
			machines++
		}
	}
	return machines
}

// restore builds the pools from their configuration and the stored registry. It keeps a pool
// that is no longer configured, so that the pool's machines are not forgotten.
func restore(configs []Pool, stored *pb.Registry, now time.Time) (pools []*pool) {
	byName := map[string]*pool{}
	add := func(config Pool, configured bool) {
		r := stored.GetPools()[config.Name]
		p := &pool{
			config: config, configured: configured, paused: r.GetPaused(), requests: int(r.GetRequests()),
			lastJoin: timeOf(r.GetLastJoin(), now), lastLoss: timeOf(r.GetLastLoss(), now),
			learned: map[string]*pb.ObservedCapacity{}, boots: map[string]*bootHistory{}, corrections: map[string]*pb.ObservedCapacity{},
		}
		maps.Copy(p.learned, r.GetCapacities())
		pools, byName[config.Name] = append(pools, p), p
	}
	for _, config := range configs {
		add(config, true)
	}
	for _, r := range stored.GetNodes() {
		if byName[r.Pool] == nil && r.Gone {
			continue
		} else if byName[r.Pool] == nil {
			add(Pool{Name: r.Pool}, false)
		}
		p := byName[r.Pool]
		n := &node{
			name: r.Name, size: r.Size, price: r.Price, weight: r.Weight, state: state(r.State), reason: r.Reason,
			enteredAt: timeOf(r.Since, now), requestedAt: timeOf(r.Requested, now), removedAt: timeOf(r.Removed, now),
			protected: r.Protected, gone: r.Gone, everListed: r.Listed, listedBy: now.Add(p.config.ListingLag),
		}
		if r.Lost {
			n.state = stateLost
		}
		p.nodes = append(p.nodes, n)
	}
	return pools
}

// Registry returns the state to store.
func (m *Manager) Registry() *pb.Registry {
	registry := &pb.Registry{Cluster: m.clusterID, Revision: m.revision, Pools: map[string]*pb.PoolRecord{}}
	for _, p := range m.pools {
		registry.Pools[p.config.Name] = &pb.PoolRecord{
			Paused: p.paused, Requests: uint32(p.requests), LastJoin: timestamp(p.lastJoin), LastLoss: timestamp(p.lastLoss), Capacities: maps.Clone(p.learned),
		}
		for _, n := range p.nodes {
			registry.Nodes = append(registry.Nodes, n.record(p))
		}
	}
	return registry
}

func (n *node) record(p *pool) *pb.NodeRecord {
	return &pb.NodeRecord{
		Name: n.name, Pool: p.config.Name, Size: n.size, Price: n.price, Weight: n.weight, State: n.state.String(), Reason: n.reason,
		Since: timestamp(n.enteredAt), Requested: timestamp(n.requestedAt), Removed: timestamp(n.removedAt),
		Protected: n.protected, Lost: n.state == stateLost, Gone: n.gone, Listed: n.everListed,
	}
}

// prune drops the oldest nodes that are gone, unless they are still listed or still count towards a step limit.
func (p *pool) prune(now time.Time) {
	const kept = 10
	surplus := -kept
	for _, n := range p.nodes {
		if n.gone {
			surplus++
		}
	}
	p.nodes = slices.DeleteFunc(p.nodes, func(n *node) bool {
		old := surplus > 0 && n.gone && n.machine == nil && now.Sub(n.enteredAt) >= p.config.StepInterval
		if old {
			surplus--
		}
		return old
	})
}

func timestamp(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}

// timeOf reads a stored time. It is never later than now, even if an earlier leader's clock was ahead.
func timeOf(stored *timestamppb.Timestamp, now time.Time) time.Time {
	switch {
	case stored == nil:
		return time.Time{}
	case stored.AsTime().After(now):
		return now
	}
	return stored.AsTime()
}
