package nodepool

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/hotpin/hotpin/monitor/provider"
)

// callTimeout is how long a provider has to list or to delete.
const callTimeout = 2 * time.Minute

// listing is what a pool knows of its provider's list of machines.
type listing struct {
	listedAt time.Time // When the latest good one was asked for.
	asking   bool
	hurry    bool // Something has happened that the next should confirm.
	polls    backoff
}

func (p *pool) isStale(now time.Time) bool {
	return p.listedAt.IsZero() || now.Sub(p.listedAt) >= p.StaleAfter
}

// pollInterval is shorter during a boot, whose failure callers are waiting to hear of.
func (p *pool) pollInterval() time.Duration {
	if slices.ContainsFunc(p.nodes, (*node).booting) {
		return p.PollInterval / 5
	}
	return p.PollInterval
}

func (m *Manager) list(p *pool, now time.Time) {
	if p.asking || (now.Before(p.polls.retryAt) && (!p.hurry || p.polls.err != nil)) {
		return
	}
	p.asking, p.hurry = true, false
	labels := m.labels(p)
	m.call(p, callTimeout, func(ctx context.Context, from provider.Provider) func(time.Time) {
		machines, err := from.List(ctx, labels)
		return func(answered time.Time) {
			if p.asking = false; err == nil {
				p.listedAt, p.polls = now, backoff{retryAt: answered.Add(p.pollInterval())}
				m.takeListing(p, machines, answered)
				return
			}
			if p.polls.fail(err, answered, 2*p.PollInterval, max(longestPoll, p.PollInterval)); p.polls.failures == 1 {
				m.event("pool", p.Name, "its machines cannot be listed: %v", err)
			}
		}
	})
}

func (m *Manager) call(p *pool, timeout time.Duration, call func(context.Context, provider.Provider) func(time.Time)) {
	m.orders.Calls = append(m.orders.Calls, Call{p.Name, timeout, call})
}

func (m *Manager) takeListing(p *pool, machines []provider.Machine, now time.Time) {
	ours := make(map[string]*provider.Machine, len(machines))
	for i, machine := range machines {
		if machine.Labels == m.labels(p) {
			ours[machine.Name] = &machines[i]
		}
	}
	for _, n := range p.nodes {
		n.machine = ours[n.name]
		first := !n.listed && n.machine != nil
		if delete(ours, n.name); first {
			n.listed, m.revision = true, m.revision+1
		}
		// Some clouds go on listing a machine for an hour after its end.
		switch exists := n.machine != nil && n.machine.State != provider.Ended; {
		case n.gone && (exists || first):
			n.gone, n.deleted, n.retry = false, time.Time{}, backoff{}
			m.change(n, "%s: the provider lists it again", n.state)
		case first: // A delete so far may not have found it.
			n.deleted, n.retry = time.Time{}, backoff{}
		case n.unwanted() && !exists && !n.deleted.IsZero() && !p.listedAt.Before(n.deleted) && (n.listed || !n.deleted.Before(n.settled)):
			n.gone = true
			m.change(n, "%s: its machine is gone", n.state)
		}
	}
	for i, machine := range machines {
		if ours[machine.Name] == &machines[i] && !p.paused {
			m.takeOrphan(p, &machines[i], now)
		}
	}
	p.forgetOld(now)
}

// takeOrphan counts a machine that nobody asked for at the price of the dearest, until it is gone.
func (m *Manager) takeOrphan(p *pool, machine *provider.Machine, now time.Time) {
	dearest := slices.MaxFunc(p.Sizes, func(a, b provider.Size) int { return cmp.Compare(a.Price, b.Price) })
	n := &node{name: machine.Name, price: dearest.Price, machine: machine, listed: true}
	p.nodes = append(p.nodes, n)
	m.enter(n, Down, now, "it is an orphan: it has this cluster's label, and is not in the registry")
}

// vanished reports whether the provider has shown that a machine no longer runs. One that is new may not be listed yet.
func (p *pool) vanished(n *node) (how string, vanished bool) {
	if n.machine != nil {
		return "its machine has ended (" + cmp.Or(n.machine.Detail, "the provider does not say why") + ")", n.machine.State == provider.Ended
	}
	return "the provider no longer lists its machine", !p.listedAt.IsZero() && (n.listed || (!n.booting() && p.listedAt.After(n.since) && p.listedAt.After(n.settled)))
}
