package simulate

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/nodepool"
	"github.com/hotpin/hotpin/monitor/provider"
)

const (
	// recentCall is how long after a call a replica still counts as work, as in the monitor.
	recentCall = time.Second
	// maxStall is how long calls wait for pools that give no node. It also bounds the wait for the pools to shrink after the last call.
	maxStall = 6 * time.Hour
)

// Spending is what a run's machines cost.
type Spending struct {
	Nodes     int     `json:"nodes"`
	NodeHours float64 `json:"node_hours"`
	Cost      float64 `json:"cost"`
	// UnusedShare is the share of the threads' time that no call used. UnusedCost is that share of the cost.
	UnusedShare float64 `json:"unused_share"`
	UnusedCost  float64 `json:"unused_cost"`
	// Unserved counts the calls for which no node ever came. They count as late.
	Unserved int `json:"unserved"`
}

// pools runs the monitor's node manager against a simulated cloud, and gives the machines' threads to the world.
type pools struct {
	cloud   *cloud
	world   *world
	manager *nodepool.Manager
	stored  *pb.Registry
	answers []func(time.Time) // The provider's answers that have yet to reach the manager.
	due     time.Duration

	stalledSince time.Duration // Since when calls have waited while no function had a replica.
	unserved     int
}

func newPools(w *world, settings Cloud) *pools {
	p := &pools{cloud: &cloud{settings: settings, random: rand.New(rand.NewPCG(settings.Seed, 0)), now: &w.now}, world: w}
	p.failOver()
	return p
}

// failOver starts a new leader, which knows only what was stored.
func (p *pools) failOver() {
	now := epoch.Add(p.world.now)
	p.manager, p.answers = nodepool.New(p.cloud.settings.Pools, p.stored, now, now, p.cloud.random.Uint64), nil
}

// tick advances the machines, delivers some of the provider's answers, and steps the manager.
func (p *pools) tick() {
	now := epoch.Add(p.world.now)
	p.due = p.world.now + shareInterval
	p.boot()
	p.answers = slices.DeleteFunc(p.answers, func(report func(time.Time)) bool {
		arrives := p.cloud.random.IntN(4) > 0
		if arrives {
			report(now)
		}
		return arrives
	})
	for stored := true; stored; { // A save succeeds at once, so the manager can act on it in the same tick.
		orders := p.manager.Step(p.cluster(), now)
		for _, call := range orders.Calls {
			p.answers = append(p.answers, call.Send(context.Background(), p.cloud))
		}
		for _, m := range p.cloud.machines {
			if slices.Contains(orders.Drain, m.spec.Name) {
				p.drain(m)
			}
		}
		if stored = orders.Save != nil; stored {
			p.stored = orders.Save
			p.manager.Saved(orders.Save, nil, now)
		}
	}
	p.giveUpIfStalled()
}

func (p *pools) boot() {
	w := p.world
	for _, m := range p.cloud.machines {
		switch {
		case m.state == provider.Ended || w.now < m.boots:
		case m.faulty && p.cloud.random.IntN(2) == 0:
			m.boots = never
		case m.faulty, m.executor == executorDraining && m.replicas == 0:
			m.state, m.executor = provider.Ended, executorLeft
		case m.executor == executorBooting:
			m.executor, m.joinedAt, w.threads = executorUp, w.now, w.threads+m.threads()
			w.nextShare = w.now
		}
	}
}

func (p *pools) drain(m *machine) {
	w := p.world
	if m.executor != executorUp {
		return
	}
	m.executor, w.threads, w.threadsInUse = executorDraining, w.threads-m.threads(), w.threadsInUse-m.replicas
	for _, function := range w.functions {
		for _, r := range slices.Clone(function.replicas) {
			if r.machine == m && !r.leaving {
				function.retire(r)
				function.review = w.now
				w.schedule(function)
			}
		}
	}
}

// place puts a replica on the machine with the most free threads, and returns that machine. Without pools, it returns nil.
func (p *pools) place() (best *machine) {
	if p == nil {
		return nil
	}
	for _, m := range p.cloud.machines {
		if m.executor == executorUp && (best == nil || m.threads()-m.replicas > best.threads()-best.replicas) {
			best = m
		}
	}
	best.replicas++
	return best
}

func (p *pools) cluster() (c nodepool.Cluster) {
	w, executors := p.world, map[*machine]*nodepool.Executor{}
	for _, m := range p.cloud.machines {
		if m.inCluster() {
			executors[m] = &nodepool.Executor{Name: m.spec.Name, Joined: epoch.Add(m.joinedAt), Draining: m.executor == executorDraining, Threads: m.threads(), Replicas: m.replicas}
			c.Executors = append(c.Executors, executors[m])
		}
	}
	c.WasLost = func(name string) bool {
		return !slices.ContainsFunc(p.cloud.machines, func(m *machine) bool { return m.spec.Name == name && m.executor == executorLeft })
	}
	kept := recentCall
	if w.settings.IdleTimeout != nil {
		kept = max(kept, *w.settings.IdleTimeout)
	}
	for id, function := range w.functions {
		for i, r := range function.replicas {
			if e := executors[r.machine]; !r.leaving && (i < w.settings.MinReplicas || r.idleTime(w.now) < kept) {
				e.Work = append(e.Work, nodepool.Shape{})
			}
		}
		needed := function.want.Needed
		if function.queued()+function.running == 0 {
			needed = min(needed, w.settings.MinReplicas)
		}
		if unmet := needed - function.size(); unmet > 0 && w.threadsInUse >= w.threads {
			c.Waiting = append(c.Waiting, nodepool.Demand{ID: uint64(id), Function: function.name, Count: unmet})
		}
	}
	return c
}

func (p *pools) giveUpIfStalled() {
	w := p.world
	if w.threadsInUse > 0 || !slices.ContainsFunc(w.functions, func(function *function) bool { return function.queued() > 0 }) {
		p.stalledSince = w.now
	} else if w.now-p.stalledSince >= maxStall {
		for _, function := range w.functions {
			for _, c := range function.calls[function.begun:] {
				w.stats.countCall(c, maxStall)
				p.unserved++
			}
			function.begun, function.arrived, w.callsLeft = len(function.calls), len(function.calls), 0
		}
	}
}

// coolDown runs on until the pools are down to min_nodes, since the nodes that they keep after the last call are paid for too.
func (p *pools) coolDown() {
	floor := 0
	for _, config := range p.cloud.settings.Pools {
		floor += config.MinNodes
	}
	for end := p.world.now + maxStall; len(p.cloud.machines) > floor && p.world.now < end && p.world.settings.MinReplicas == 0; {
		p.world.step()
	}
}

func (p *pools) spending() *Spending {
	s, end := &Spending{Unserved: p.unserved}, p.world.now
	var threadSeconds, callSeconds float64
	for _, m := range p.cloud.machines {
		m.ends = end
	}
	for _, m := range slices.Concat(p.cloud.deleted, p.cloud.machines) {
		s.Nodes, s.NodeHours = s.Nodes+1, s.NodeHours+(m.ends-m.created).Hours()
		s.Cost += bill(m.created, m.ends, p.cloud.pool(m.spec.Pool).BillingPeriod, func(time.Duration) float64 { return m.spec.Size.Price })
		threadSeconds += float64(m.threads()) * (m.ends - m.created).Seconds()
	}
	for _, function := range p.world.functions {
		for _, c := range function.calls {
			callSeconds += c.Duration.Seconds()
		}
	}
	if threadSeconds > 0 {
		s.UnusedShare = max(0, 1-callSeconds/threadSeconds)
	}
	s.UnusedCost = s.UnusedShare * s.Cost
	for _, figure := range []*float64{&s.NodeHours, &s.Cost, &s.UnusedShare, &s.UnusedCost} {
		*figure = math.Round(*figure*1e6) / 1e6
	}
	return s
}
