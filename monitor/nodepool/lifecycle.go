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
	// lostTimeout is how long the machine of a lost executor is kept, in case the executor was only cut off.
	lostTimeout = time.Minute
	// deleteAgainAfter is how long a deleted machine may stay in the listings before it is deleted again.
	deleteAgainAfter = 30 * time.Second
)

// observe makes the transitions that follow from what has happened to a pool's executors and machines.
func (m *Manager) observe(p *pool, executors map[string]*Executor, wasLost func(string) bool, now time.Time) {
	maps.DeleteFunc(p.boots, func(_ string, h *bootHistory) bool {
		return h.isExpired(now) && !slices.ContainsFunc(p.nodes, (*node).isBooting)
	})
	for _, n := range p.nodes {
		// An executor that had the name before the machine was requested is not on that machine.
		if n.executor = executors[n.name]; n.executor != nil && n.executor.Joined.Before(n.requestedAt) {
			n.executor = nil
		}
		n.executorSeen = n.executorSeen || n.executor != nil
		switch departed := (n.state == stateUp || n.state == stateDraining) && m.isAbsent(n, now); {
		case n.isBooting():
			m.observeBoot(p, n, now)
		case departed && wasLost(n.name):
			m.transition(n, stateLost, now, "its executor has gone")
			p.lastLoss, p.listing.urgent = now, true
		case departed:
			m.transition(n, stateDown, now, "its executor has left")
		case n.state == stateUp && n.executor != nil && n.executor.Draining:
			m.transition(n, stateDraining, now, "its executor was asked to stop")
		case n.state == stateLost:
			m.observeLost(p, n, now)
		}
	}
}

// isAbsent reports whether a node's executor is out of the cluster, and not just yet to report to a new leader.
func (m *Manager) isAbsent(n *node, now time.Time) bool {
	return n.executor == nil && (n.executorSeen || !now.Before(m.rejoinBy))
}

func (m *Manager) observeBoot(p *pool, n *node, now time.Time) {
	switch how, ended := p.machineEnded(n); {
	case n.executor != nil:
		m.transition(n, stateUp, now, "its executor joined after %s", n.executor.Joined.Sub(n.requestedAt).Round(time.Millisecond))
		p.lastJoin = now
		p.bootHistory(n.size).succeeded()
		p.learn(n, now)
	case p.paused || p.isStale(now) || !m.isAbsent(n, now):
	case ended:
		m.failBoot(p, n, errors.New("before its executor joined, "+how), now)
	case now.Sub(n.requestedAt) >= p.config.BootTimeout:
		err := fmt.Errorf("its executor did not join within the boot_timeout of %s", p.config.BootTimeout)
		if n.machine != nil && n.machine.Detail != "" {
			err = fmt.Errorf("%w (%s)", err, n.machine.Detail)
		}
		m.failBoot(p, n, err, now)
	}
}

func (m *Manager) failBoot(p *pool, n *node, err error, now time.Time) {
	m.transition(n, stateFailed, now, "%v", err)
	p.bootHistory(n.size).failed(err, p.machinesOf(n.size), now)
}

// learn records the resources of a node that has just joined as those of its size.
func (p *pool) learn(n *node, now time.Time) {
	r, offers := n.executor.Resources, p.learned
	if p.size(n.size).Declared() {
		offers = p.corrections
	}
	offers[n.size] = &pb.ObservedCapacity{Seen: timestamp(now), Threads: uint32(n.executor.Threads), Resources: &pb.Resources{
		Cpus: r.GetCpus(), DedicableCpus: r.GetDedicableCpus(), MemoryBytes: r.GetMemoryBytes(), Gpus: r.GetGpus(),
	}}
}

func (m *Manager) observeLost(p *pool, n *node, now time.Time) {
	switch how, ended := p.machineEnded(n); {
	case n.executor != nil:
		m.transition(n, stateUp, now, "its executor is back")
	case ended:
		m.transition(n, stateDown, now, "its executor has gone, and %s", how)
	case now.Sub(n.enteredAt) >= lostTimeout && !n.protected && !p.paused && m.isAbsent(n, now):
		m.transition(n, stateDown, now, "its executor has been gone for %s", lostTimeout)
	}
}

// act asks for the create, drain or delete that each node's stored state calls for.
func (m *Manager) act(p *pool, now time.Time) {
	for _, n := range p.nodes {
		switch {
		case !m.IsSaved(n.revision) || n.callInFlight || !n.retry.isDue(now):
		case n.state == stateRequested:
			m.create(p, n)
		case n.executor != nil && (n.state == stateDraining || n.needsDeleting()): // Even an executor that joined too late may have calls.
			if !n.executor.Draining {
				m.actions.Drain, n.retry.next = append(m.actions.Drain, n.name), now.Add(minRetryDelay)
			}
		case n.needsDeleting() && (m.isAbsent(n, now) || n.state == stateFailed):
			m.delete(p, n, now)
		}
	}
}

func (m *Manager) create(p *pool, n *node) {
	spec := provider.Spec{Labels: m.labels(p), Name: n.name, Size: p.size(n.size)}
	n.callInFlight = true
	m.call(p, p.config.BootTimeout, func(ctx context.Context, from provider.Provider) func(time.Time) {
		err := from.Create(ctx, spec)
		return func(now time.Time) { m.createAnswered(p, n, err, now) }
	})
}

func (m *Manager) createAnswered(p *pool, n *node, err error, now time.Time) {
	// A machine may exist after any answer, unless this was the only request and the provider surely refused it.
	if _, throttled := errors.AsType[*provider.Throttled](err); !n.requestedHere || (!throttled && !errors.Is(err, provider.ErrQuota)) {
		n.listedBy = now.Add(p.config.ListingLag)
	}
	switch n.callInFlight = false; {
	case n.state != stateRequested:
	case err != nil: // The machine is deleted all the same, since the provider may have made it.
		if n.requestedHere && !n.everListed {
			p.requests--
		}
		m.failBoot(p, n, err, now)
		p.bootHistory(n.size).refused = true
	default:
		p.listing.urgent = true
		p.bootHistory(n.size).accepted(p.machinesOf(n.size))
		m.transition(n, statePending, now, "the provider has accepted it")
	}
}

func (m *Manager) delete(p *pool, n *node, sentAt time.Time) {
	labels, name := m.labels(p), n.name
	n.callInFlight = true
	m.call(p, callTimeout, func(ctx context.Context, from provider.Provider) func(time.Time) {
		err := from.Delete(ctx, labels, name)
		return func(now time.Time) {
			if n.callInFlight = false; err == nil {
				n.deleteSentAt, n.retry, p.listing.urgent = sentAt, retry{next: now.Add(deleteAgainAfter)}, true
				if !n.everListed && sentAt.Before(n.listedBy) { // The provider may not have found so new a machine.
					n.retry.next = n.listedBy
				}
			} else if n.retry.fail(err, now, requestBackoff); n.retry.failures == 1 {
				m.event("node", name, "%s: it could not be deleted, which is tried again: %v", n.state, err)
			}
		}
	})
}

func (m *Manager) call(p *pool, timeout time.Duration, call func(context.Context, provider.Provider) func(time.Time)) {
	m.actions.Calls = append(m.actions.Calls, Call{p.config.Name, timeout, call})
}
