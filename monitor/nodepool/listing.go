package nodepool

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/base/backoff"
	"github.com/hotpin/hotpin/monitor/provider"
)

// callTimeout is how long a provider has to list or to delete.
const callTimeout = 2 * time.Minute

// listing is the state of a pool's polling of its provider for the list of machines.
type listing struct {
	asOf     time.Time // When the last successful listing was requested.
	inFlight bool
	urgent   bool // True if something has happened that a listing should confirm without waiting for the next poll.
	retry    retry
}

// isStale reports whether the pool's last listing is too old to act on.
func (p *pool) isStale(now time.Time) bool {
	return p.listing.asOf.IsZero() || now.Sub(p.listing.asOf) >= p.config.StaleAfter
}

// pollInterval is shorter during a boot, because callers are waiting to hear whether the boot has failed.
func (p *pool) pollInterval() time.Duration {
	if slices.ContainsFunc(p.nodes, (*node).isBooting) {
		return p.config.PollInterval / 5
	}
	return p.config.PollInterval
}

// list asks the provider for the pool's machines, if a listing is due.
func (m *Manager) list(p *pool, now time.Time) {
	l := &p.listing
	if due := l.retry.isDue(now) || (l.urgent && l.retry.err == nil); l.inFlight || !due {
		return
	}
	l.inFlight, l.urgent = true, false
	labels := m.labels(p)
	m.call(p, callTimeout, func(ctx context.Context, from provider.Provider) func(time.Time) {
		machines, err := from.List(ctx, labels)
		return func(answered time.Time) {
			if l.inFlight = false; err == nil {
				l.asOf, l.retry = now, retry{next: answered.Add(p.pollInterval())}
				m.applyListing(p, machines, !p.paused, answered)
				return
			}
			delays := backoff.Exponential{Min: 2 * p.config.PollInterval, Max: max(maxPollDelay, p.config.PollInterval)}
			if l.retry.fail(err, answered, delays); l.retry.failures == 1 {
				m.event("pool", p.config.Name, "its machines cannot be listed: %v", err)
			}
		}
	})
}

// applyListing pairs the listed machines with the pool's nodes. An orphan is a machine with the pool's labels and no node.
func (m *Manager) applyListing(p *pool, machines []provider.Machine, adoptOrphans bool, now time.Time) {
	unpaired := make(map[string]*provider.Machine, len(machines))
	for i, machine := range machines {
		if machine.Labels == m.labels(p) {
			unpaired[machine.Name] = &machines[i]
		}
	}
	for _, n := range p.nodes {
		n.machine = unpaired[n.name]
		first := !n.everListed && n.machine != nil
		if delete(unpaired, n.name); first {
			n.everListed, m.revision = true, m.revision+1
		}
		// Some clouds go on listing a machine for an hour after it has ended.
		switch exists := n.machine != nil && n.machine.State != provider.Ended; {
		case n.gone && (exists || first):
			n.gone, n.deleteSentAt, n.retry = false, time.Time{}, retry{}
			m.markChanged(n, "the provider lists it again")
		case first: // An earlier delete may not have found the machine.
			n.deleteSentAt, n.retry = time.Time{}, retry{}
		case n.needsDeleting() && !exists && p.listingFollowsDelete(n):
			n.gone = true
			m.markChanged(n, "its machine is gone")
		}
	}
	for i, machine := range machines {
		if adoptOrphans && unpaired[machine.Name] == &machines[i] {
			m.adoptOrphan(p, &machines[i], now)
		}
	}
	p.prune(now)
}

// listingFollowsDelete reports whether the last listing was requested after a delete that could have found the node's machine.
func (p *pool) listingFollowsDelete(n *node) bool {
	return !n.deleteSentAt.IsZero() && !p.listing.asOf.Before(n.deleteSentAt) && (n.everListed || !n.deleteSentAt.Before(n.listedBy))
}

// adoptOrphan adds a node for an orphan, so that it is deleted. Until then, it counts at the pool's highest price.
func (m *Manager) adoptOrphan(p *pool, machine *provider.Machine, now time.Time) {
	n := &node{name: machine.Name, price: slices.MaxFunc(p.config.Sizes, byPrice).Price, machine: machine, everListed: true}
	p.nodes = append(p.nodes, n)
	m.transition(n, stateDown, now, "it is an orphan: it has this cluster's label, and is not in the registry")
}

// machineEnded reports whether the listings show that a node's machine no longer runs. A new machine may just not be listed yet.
func (p *pool) machineEnded(n *node) (how string, ended bool) {
	if n.machine != nil {
		return "its machine has ended (" + cmp.Or(n.machine.Detail, "the provider does not say why") + ")", n.machine.State == provider.Ended
	}
	return "the provider no longer lists its machine", !p.listing.asOf.IsZero() && (n.everListed || (!n.isBooting() && p.shouldList(n)))
}

// shouldList reports whether the last listing is late enough that it must include the node's machine, if that exists.
func (p *pool) shouldList(n *node) bool {
	return p.listing.asOf.After(n.enteredAt) && p.listing.asOf.After(n.listedBy)
}
