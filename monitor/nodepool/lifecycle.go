package nodepool

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/provider"
)

const (
	// lostPatience is how long the machine of an executor that has vanished is kept, in case it was only cut off.
	lostPatience = time.Minute
	// redelete is how long a machine may go on being listed before it is deleted again.
	redelete = 30 * time.Second
)

// observe makes the transitions that facts call for, as opposed to decisions.
func (m *Manager) observe(p *pool, executors map[string]*Executor, vanished func(string) bool, now time.Time) {
	maps.DeleteFunc(p.troubles, func(_ string, t *trouble) bool {
		return t.isOver(now) && !slices.ContainsFunc(p.nodes, (*node).booting)
	})
	for _, n := range p.nodes {
		// An executor that had the name before the machine was asked for is not on that machine.
		if n.executor = executors[n.name]; n.executor != nil && n.executor.Joined.Before(n.requested) {
			n.executor = nil
		}
		n.heard = n.heard || n.executor != nil
		switch absent := m.isAbsent(n, now); {
		case n.booting():
			m.observeBoot(p, n, now)
		case (n.state == Up || n.state == Draining) && absent && vanished(n.name):
			m.enter(n, Down, now, "its executor has gone")
			n.lost, p.lost, p.hurry = true, now, true
		case (n.state == Up || n.state == Draining) && absent:
			m.enter(n, Down, now, "its executor has left")
		case n.state == Up && n.executor != nil && n.executor.Draining:
			m.enter(n, Draining, now, "its executor was asked to stop")
		case n.lost:
			m.observeLost(p, n, now)
		}
	}
}

func (m *Manager) isAbsent(n *node, now time.Time) bool {
	return n.executor == nil && (n.heard || !now.Before(m.rejoinBy))
}

func (m *Manager) observeBoot(p *pool, n *node, now time.Time) {
	how, vanished := p.vanished(n)
	switch {
	case n.executor != nil:
		m.enter(n, Up, now, "its executor joined after %s", n.executor.Joined.Sub(n.requested).Round(time.Millisecond))
		p.grew = now
		p.trouble(n.size).succeeded()
		p.learn(n, now)
	case p.paused || p.isStale(now) || !m.isAbsent(n, now):
	case vanished:
		m.failBoot(p, n, errors.New("before its executor joined, "+how), now)
	case now.Sub(n.requested) >= p.BootTimeout:
		err := fmt.Errorf("its executor did not join within the boot_timeout of %s", p.BootTimeout)
		if n.machine != nil && n.machine.Detail != "" {
			err = fmt.Errorf("%w (%s)", err, n.machine.Detail)
		}
		m.failBoot(p, n, err, now)
	}
}

func (m *Manager) failBoot(p *pool, n *node, err error, now time.Time) {
	m.enter(n, Failed, now, "%v", err)
	p.trouble(n.size).failed(err, p.machinesOf(n.size), now)
}

// learn keeps what a node offers.
func (p *pool) learn(n *node, now time.Time) {
	r, offers := n.executor.Resources, p.offers
	if p.size(n.size).Declared() {
		offers = p.corrections
	}
	offers[n.size] = &pb.Offer{Seen: stamp(now), Threads: uint32(n.executor.Threads), Resources: &pb.Resources{
		Cpus: r.GetCpus(), DedicableCpus: r.GetDedicableCpus(), MemoryBytes: r.GetMemoryBytes(), Gpus: r.GetGpus(),
	}}
}

// size returns one that declares nothing for a name that is no longer configured.
func (p *pool) size(name string) provider.Size {
	if i := slices.IndexFunc(p.Sizes, func(s provider.Size) bool { return s.Name == name }); i >= 0 {
		return p.Sizes[i]
	}
	return provider.Size{Name: name}
}

func (m *Manager) observeLost(p *pool, n *node, now time.Time) {
	switch how, vanished := p.vanished(n); {
	case n.executor != nil:
		m.enter(n, Up, now, "its executor is back")
	case vanished:
		m.enter(n, Down, now, "its executor has gone, and %s", how)
	case now.Sub(n.since) >= lostPatience && !n.protected && !p.paused && m.isAbsent(n, now):
		m.enter(n, Down, now, "its executor has been gone for %s", lostPatience)
	}
}

// carryOut does what each node's stored state calls for.
func (m *Manager) carryOut(p *pool, now time.Time) {
	for _, n := range p.nodes {
		switch {
		case n.revision > m.saved || n.calling || now.Before(n.retry.retryAt):
		case n.state == Requested:
			m.create(p, n)
		case n.executor != nil && (n.state == Draining || n.unwanted()): // Even one that came too late may have been given calls.
			if !n.executor.Draining {
				m.orders.Drain, n.retry.retryAt = append(m.orders.Drain, n.name), now.Add(firstRetry)
			}
		case n.unwanted() && (m.isAbsent(n, now) || n.state == Failed):
			m.delete(p, n, now)
		}
	}
}

func (m *Manager) create(p *pool, n *node) {
	spec := provider.Spec{Labels: m.labels(p), Name: n.name, Size: p.size(n.size)}
	n.calling = true
	m.call(p, p.BootTimeout, func(ctx context.Context, from provider.Provider) func(time.Time) {
		err := from.Create(ctx, spec)
		return func(now time.Time) {
			if _, throttled := errors.AsType[*provider.Throttled](err); !n.fresh || (!throttled && !errors.Is(err, provider.ErrQuota)) {
				n.settled = now.Add(p.ListingLag) // Only those two are sure to have made nothing.
			}
			switch n.calling = false; {
			case n.state != Requested:
			case err != nil: // It is deleted all the same, since the provider may have acted.
				if n.fresh && !n.listed {
					p.requests--
				}
				m.failBoot(p, n, err, now)
				p.trouble(n.size).refused = true
			default:
				p.hurry = true
				p.trouble(n.size).created(p.machinesOf(n.size))
				m.enter(n, Pending, now, "the provider has accepted it")
			}
		}
	})
}

func (m *Manager) delete(p *pool, n *node, asked time.Time) {
	labels, name := m.labels(p), n.name
	n.calling = true
	m.call(p, callTimeout, func(ctx context.Context, from provider.Provider) func(time.Time) {
		err := from.Delete(ctx, labels, name)
		return func(now time.Time) {
			if n.calling = false; err == nil {
				n.deleted, n.retry, p.hurry = asked, backoff{retryAt: now.Add(redelete)}, true
				if !n.listed && asked.Before(n.settled) { // It may not have been found.
					n.retry.retryAt = n.settled
				}
			} else if n.retry.fail(err, now, firstRetry, lastRetry); n.retry.failures == 1 {
				m.event("node", name, "%s: it could not be deleted, which is tried again: %v", n.state, err)
			}
		}
	})
}
