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
	// recentCall is as in the monitor.
	recentCall = time.Second
	// longestStall is how long calls wait for pools that give no node, and how long a run goes on for them to give the last back.
	longestStall = 6 * time.Hour
)

// Spending is what a run's machines cost.
type Spending struct {
	Nodes     int     `json:"nodes"`
	NodeHours float64 `json:"node_hours"`
	Cost      float64 `json:"cost"`
	// UnusedShare is how much of their threads' time went to no call, and UnusedCost that share of the cost.
	UnusedShare float64 `json:"unused_share"`
	UnusedCost  float64 `json:"unused_cost"`
	// Unserved is the calls that no node ever came for. They count as late.
	Unserved int `json:"unserved"`
}

// fleet runs the monitor's node manager against a cloud, and gives the world the threads of its machines.
type fleet struct {
	*cloud
	world   *world
	manager *nodepool.Manager
	stored  *pb.Registry
	answers []func(time.Time) // From the provider, on their way.
	due     time.Duration

	stalled  time.Duration // Since when calls have waited with no replica anywhere.
	unserved int
}

func newFleet(w *world, settings Cloud) *fleet {
	f := &fleet{cloud: &cloud{Cloud: settings, random: rand.New(rand.NewPCG(settings.Seed, 0)), now: &w.now}, world: w}
	f.elect()
	return f
}

// elect starts a leader, which knows only what was stored.
func (f *fleet) elect() {
	now := epoch.Add(f.world.now)
	f.manager, f.answers = nodepool.New(f.Pools, f.stored, now, now, f.random.Uint64), nil
}

func (f *fleet) tick() {
	now := epoch.Add(f.world.now)
	f.due = f.world.now + shareInterval
	f.boot()
	f.answers = slices.DeleteFunc(f.answers, func(report func(time.Time)) bool {
		arrives := f.random.IntN(4) > 0
		if arrives {
			report(now)
		}
		return arrives
	})
	for stored := true; stored; { // Storage answers at once, and so does the manager.
		orders := f.manager.Step(f.cluster(), now)
		for _, call := range orders.Calls {
			f.answers = append(f.answers, call.Make(context.Background(), f.cloud))
		}
		for _, m := range f.machines {
			if slices.Contains(orders.Drain, m.Name) {
				f.drain(m)
			}
		}
		if stored = orders.Save != nil; stored {
			f.stored = orders.Save
			f.manager.Saved(orders.Save, nil, now)
		}
	}
	f.giveUpIfStalled()
}

func (f *fleet) boot() {
	w := f.world
	for _, m := range f.machines {
		switch {
		case m.state == provider.Ended || w.now < m.boots:
		case m.dud && f.random.IntN(2) == 0:
			m.boots = never
		case m.dud, m.draining && m.replicas == 0:
			m.state, m.joined, m.left = provider.Ended, false, true
		case !m.joined:
			m.joined, m.joinedAt, w.threads = true, w.now, w.threads+m.threads()
			w.nextShare = w.now
		}
	}
}

func (f *fleet) drain(m *machine) {
	w := f.world
	if m.draining || !m.joined {
		return
	}
	m.draining, w.threads, w.threadsInUse = true, w.threads-m.threads(), w.threadsInUse-m.replicas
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

// place returns the machine with the most free threads, or nil if there is no fleet.
func (f *fleet) place() (best *machine) {
	if f == nil {
		return nil
	}
	for _, m := range f.machines {
		if m.joined && !m.draining && (best == nil || m.threads()-m.replicas > best.threads()-best.replicas) {
			best = m
		}
	}
	best.replicas++
	return best
}

func (f *fleet) cluster() (c nodepool.Cluster) {
	w, executors := f.world, map[*machine]*nodepool.Executor{}
	for _, m := range f.machines {
		if m.joined {
			executors[m] = &nodepool.Executor{Name: m.Name, Joined: epoch.Add(m.joinedAt), Draining: m.draining, Threads: m.threads(), Replicas: m.replicas}
			c.Executors = append(c.Executors, executors[m])
		}
	}
	c.Vanished = func(name string) bool {
		return !slices.ContainsFunc(f.machines, func(m *machine) bool { return m.Name == name && m.left })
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

func (f *fleet) giveUpIfStalled() {
	w := f.world
	if w.threadsInUse > 0 || !slices.ContainsFunc(w.functions, func(function *function) bool { return function.queued() > 0 }) {
		f.stalled = w.now
	} else if w.now-f.stalled >= longestStall {
		for _, function := range w.functions {
			for _, c := range function.calls[function.begun:] {
				w.stats.countCall(c, longestStall)
				f.unserved++
			}
			function.begun, function.arrived, w.callsLeft = len(function.calls), len(function.calls), 0
		}
	}
}

// coolDown runs on until the pools are at their floors, since what they keep after the last call is paid for too.
func (f *fleet) coolDown() {
	floor := 0
	for _, p := range f.Pools {
		floor += p.MinNodes
	}
	for end := f.world.now + longestStall; len(f.machines) > floor && f.world.now < end && f.world.settings.MinReplicas == 0; {
		f.world.step()
	}
}

func (f *fleet) spending() *Spending {
	s, end := &Spending{Unserved: f.unserved}, f.world.now
	var threadSeconds, callSeconds float64
	for _, m := range f.machines {
		m.ends = end
	}
	for _, m := range slices.Concat(f.deleted, f.machines) {
		s.Nodes, s.NodeHours = s.Nodes+1, s.NodeHours+(m.ends-m.created).Hours()
		s.Cost += bill(m.created, m.ends, f.pool(m.Pool).BillingPeriod, func(time.Duration) float64 { return m.Size.Price })
		threadSeconds += float64(m.threads()) * (m.ends - m.created).Seconds()
	}
	for _, function := range f.world.functions {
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
