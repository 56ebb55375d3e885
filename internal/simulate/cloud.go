package simulate

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/hotpin/hotpin/monitor/nodepool"
	"github.com/hotpin/hotpin/monitor/provider"
)

// undeclaredThreads is how many threads a size that declares none turns out to have.
const undeclaredThreads = 8

var errFlaky = errors.New("the provider failed, at random")

// Cloud configures the simulated pools and their provider.
type Cloud struct {
	Pools []nodepool.Pool
	// BootDelay is the mean time to boot. The times are normally distributed, with a deviation of a quarter of the mean.
	BootDelay time.Duration
	// FailureRate is the share of requests that fail, and of machines that never join.
	FailureRate float64
	// Quota is how many machines there can be in all. Zero is no limit.
	Quota int
	Seed  uint64
}

// cloud is the provider of every pool.
type cloud struct {
	settings Cloud
	random   *rand.Rand
	now      *time.Duration
	machines []*machine // Those that have not been deleted.
	deleted  []*machine
}

type machine struct {
	spec                         provider.Spec
	created, listed, boots, ends time.Duration
	state                        provider.State
	accepted                     bool // True if a request to create the machine has succeeded.
	faulty                       bool // True if the machine ends, or hangs, when its executor should join.

	executor executorState
	joinedAt time.Duration
	replicas int
}

// executorState is where the executor of a machine is in its life. It only ever moves down this list.
type executorState int

const (
	executorBooting executorState = iota
	executorUp
	executorDraining
	executorLeft // It stopped in good order.
	executorLost // Its machine died.
)

func (m *machine) inCluster() bool { return m.executor == executorUp || m.executor == executorDraining }

func (m *machine) threads() int {
	if m.spec.Size.Declared() {
		return m.spec.Size.Threads
	}
	return undeclaredThreads
}

func (c *cloud) pool(name string) nodepool.Pool {
	return c.settings.Pools[slices.IndexFunc(c.settings.Pools, func(p nodepool.Pool) bool { return p.Name == name })]
}

func (c *cloud) fails() bool { return c.random.Float64() < c.settings.FailureRate }

// flaky fails some requests, and half of those after acting on them.
func (c *cloud) flaky(act func() error) error {
	if !c.fails() {
		return act()
	} else if c.random.IntN(2) == 0 {
		_ = act()
	}
	return errFlaky
}

func (c *cloud) find(labels provider.Labels, name string) int {
	return slices.IndexFunc(c.machines, func(m *machine) bool { return m.spec.Labels == labels && m.spec.Name == name })
}

func (c *cloud) Create(_ context.Context, spec provider.Spec) error {
	err := c.flaky(func() error {
		if c.find(spec.Labels, spec.Name) >= 0 {
			return nil
		} else if c.settings.Quota > 0 && len(c.machines) >= c.settings.Quota {
			return provider.ErrQuota
		}
		now, delay := *c.now, time.Duration(max(0, 1+c.random.NormFloat64()/4)*float64(c.settings.BootDelay))
		lag := time.Duration(c.random.Float64() * float64(c.pool(spec.Pool).ListingLag))
		c.machines = append(c.machines, &machine{spec: spec, created: now, listed: now + lag, boots: now + delay, state: provider.Running, faulty: c.fails()})
		return nil
	})
	if err == nil {
		c.machines[c.find(spec.Labels, spec.Name)].accepted = true
	}
	return err
}

func (c *cloud) List(_ context.Context, labels provider.Labels) (machines []provider.Machine, err error) {
	if c.fails() {
		return nil, errFlaky
	}
	for _, m := range c.machines {
		if m.spec.Labels == labels && *c.now >= m.listed {
			machines = append(machines, provider.Machine{Labels: m.spec.Labels, Name: m.spec.Name, State: m.state})
		}
	}
	return machines, nil
}

func (c *cloud) Delete(_ context.Context, labels provider.Labels, name string) error {
	return c.flaky(func() error {
		if i := c.find(labels, name); i >= 0 && *c.now >= c.machines[i].listed { // Like a provider that looks names up, it cannot delete a machine that is not listed yet.
			c.machines[i].ends = *c.now
			c.deleted, c.machines = append(c.deleted, c.machines[i]), slices.Delete(c.machines, i, i+1)
		}
		return nil
	})
}

// bill returns what a machine costs. Each period that is begun is paid in full, at the price when it began.
func bill(from, to, period time.Duration, hourly func(at time.Duration) float64) (cost float64) {
	for period = max(period, time.Second); from < to; from += period {
		cost += hourly(from) * period.Hours()
	}
	return cost
}
