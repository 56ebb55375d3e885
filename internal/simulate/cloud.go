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

const (
	// undeclaredThreads is what a size that does not say turns out to have.
	undeclaredThreads = 8
)

var errFlaky = errors.New("the provider failed, at random")

// Cloud is pools, and how their provider behaves.
type Cloud struct {
	Pools []nodepool.Pool
	// BootDelay is the mean. Each is normally distributed around it, by a quarter.
	BootDelay time.Duration
	// FailureRate is the share of requests that fail, and of machines that never join.
	FailureRate float64
	// Quota is how many machines there can be in all. Zero is no limit.
	Quota int
	Seed  uint64
}

// cloud is the provider of every pool.
type cloud struct {
	Cloud
	random   *rand.Rand
	now      *time.Duration
	machines []*machine // Those that have not been deleted.
	deleted  []*machine
}

type machine struct {
	provider.Spec
	created, listed, boots, ends time.Duration
	state                        provider.State
	accepted                     bool // The provider said so.
	// dud says that it ends, or hangs, where it should join.
	dud bool

	// These are of its executor.
	joined, draining, left bool
	joinedAt               time.Duration
	replicas               int
}

func (m *machine) threads() int {
	if m.Size.Declared() {
		return m.Size.Threads
	}
	return undeclaredThreads
}

func (c *cloud) pool(name string) nodepool.Pool {
	return c.Pools[slices.IndexFunc(c.Pools, func(p nodepool.Pool) bool { return p.Name == name })]
}

func (c *cloud) fails() bool { return c.random.Float64() < c.FailureRate }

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
	return slices.IndexFunc(c.machines, func(m *machine) bool { return m.Labels == labels && m.Name == name })
}

func (c *cloud) Create(_ context.Context, spec provider.Spec) error {
	err := c.flaky(func() error {
		if c.find(spec.Labels, spec.Name) >= 0 {
			return nil
		} else if c.Quota > 0 && len(c.machines) >= c.Quota {
			return provider.ErrQuota
		}
		now, delay := *c.now, time.Duration(max(0, 1+c.random.NormFloat64()/4)*float64(c.BootDelay))
		lag := time.Duration(c.random.Float64() * float64(c.pool(spec.Pool).ListingLag))
		c.machines = append(c.machines, &machine{Spec: spec, created: now, listed: now + lag, boots: now + delay, state: provider.Running, dud: c.fails()})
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
		if m.Labels == labels && *c.now >= m.listed {
			machines = append(machines, provider.Machine{Labels: m.Labels, Name: m.Name, State: m.state})
		}
	}
	return machines, nil
}

func (c *cloud) Delete(_ context.Context, labels provider.Labels, name string) error {
	return c.flaky(func() error {
		if i := c.find(labels, name); i >= 0 && *c.now >= c.machines[i].listed { // As for a provider that has to look its name up.
			c.machines[i].ends = *c.now
			c.deleted, c.machines = append(c.deleted, c.machines[i]), slices.Delete(c.machines, i, i+1)
		}
		return nil
	})
}

// bill is what a machine costs. A period that is begun is paid in full, at its first price.
func bill(from, to, period time.Duration, hourly func(at time.Duration) float64) (cost float64) {
	for period = max(period, time.Second); from < to; from += period {
		cost += hourly(from) * period.Hours()
	}
	return cost
}
