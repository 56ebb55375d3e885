package nodepool

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// Status describes the pools and their nodes.
func (m *Manager) Status(now time.Time) *pb.Nodes {
	status := &pb.Nodes{}
	for _, p := range m.pools {
		plan, config := newPoolPlan(p, false, now), &p.config
		summary := &pb.PoolSummary{
			Name: config.Name, Provider: config.Provider, State: "active", Reason: validUTF8(p.reason),
			Nodes: uint32(plan.machines), Pending: uint32(plan.booting), MinNodes: uint32(config.MinNodes), MaxNodes: uint32(config.MaxNodes),
			Spend: plan.spend, MaxSpend: config.MaxSpend, Requests: uint32(p.requests),
		}
		switch {
		case !p.configured:
			summary.State, summary.Reason = "unconfigured", plan.suspended.reason
		case p.paused:
			summary.State = "paused"
		case p.isStale(now):
			summary.State = "stale"
		}
		status.Pools = append(status.Pools, summary)
		for _, n := range p.nodes {
			record := n.record(p)
			record.Reason = validUTF8(n.explain())
			status.Nodes = append(status.Nodes, record)
		}
	}
	return status
}

// explain says why the node remains in its state or, failing that, why it entered the state.
func (n *node) explain() string {
	switch {
	case n.keptReason != "" && n.isCapacity():
		return "it is spare, but " + n.keptReason
	case n.state == statePending && n.machine != nil:
		return cmp.Or(n.machine.Detail, n.reason)
	case n.retry.err != nil:
		return fmt.Sprintf("%s; it could not be deleted: %v", n.reason, n.retry.err)
	}
	return n.reason
}

// Change pauses or resumes a pool, or protects or unprotects a node. The change is durable once [Manager.IsSaved] is true of the revision.
func (m *Manager) Change(change *pb.ChangeNodes) (revision uint64, err error) {
	switch change.Action {
	case "pause", "resume":
		var names []string
		for _, p := range m.pools {
			if names = append(names, p.config.Name); p.config.Name == change.Name {
				p.paused, m.revision = change.Action == "pause", m.revision+1
				clear(p.boots) // Whoever resumes the pool has probably fixed what was wrong.
				clear(p.corrections)
				p.listing.urgent, p.listing.retry = true, retry{}
				m.event("pool", change.Name, "%sd: a client asked", change.Action)
				return m.revision, nil
			}
		}
		return 0, pb.Errorf(pb.ErrNotFound, "no pool %.128q; the pools are %s", change.Name, strings.Join(names, ", "))
	case "protect", "unprotect":
		for _, p := range m.pools {
			if i := slices.IndexFunc(p.nodes, func(n *node) bool { return n.name == change.Name }); i >= 0 {
				return m.protect(p.nodes[i], change.Action == "protect")
			}
		}
		return 0, pb.Errorf(pb.ErrNotFound, "no pool has a node %.128q; `hotpin nodes` lists them", change.Name)
	}
	return 0, pb.Errorf(pb.ErrInvalid, "the action must be pause, resume, protect or unprotect, and is %.128q", change.Action)
}

func (m *Manager) protect(n *node, protected bool) (revision uint64, err error) {
	if protected && !n.isCapacity() && n.state != stateLost {
		return 0, pb.Errorf(pb.ErrConflict, "it is too late to protect %s, which is %s", n.name, n.state)
	}
	if n.protected = protected; protected {
		m.markChanged(n, "it is protected")
	} else {
		m.markChanged(n, "it is no longer protected")
	}
	return m.revision, nil
}
