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
		t := newTally(p, false, now)
		summary := &pb.PoolSummary{
			Name: p.Name, Provider: p.Provider, State: "active", Reason: strings.ToValidUTF8(p.reason, "\uFFFD"),
			Nodes: uint32(t.machines), Pending: uint32(t.pending), MinNodes: uint32(p.MinNodes), MaxNodes: uint32(p.MaxNodes),
			Spend: t.spend, MaxSpend: p.MaxSpend, Requests: uint32(p.requests),
		}
		switch {
		case !p.configured:
			summary.State, summary.Reason = "unconfigured", t.frozen.reason
		case p.paused:
			summary.State = "paused"
		case p.isStale(now):
			summary.State = "stale"
		}
		status.Pools = append(status.Pools, summary)
		for _, n := range p.nodes {
			record := n.record(p)
			record.Reason = strings.ToValidUTF8(cmp.Or(n.news(), n.reason), "\uFFFD")
			status.Nodes = append(status.Nodes, record)
		}
	}
	return status
}

// news is why a node stays in its state, if there is more to say than why it entered it.
func (n *node) news() string {
	switch {
	case n.stays != "" && n.counts():
		return "it is spare, but " + n.stays
	case n.state == Pending && n.machine != nil:
		return n.machine.Detail
	case n.retry.err != nil:
		return fmt.Sprintf("%s; it could not be deleted: %v", n.reason, n.retry.err)
	}
	return ""
}

// Change pauses or resumes a pool, or protects a node or stops doing so. That is stored once [Manager.IsSaved] says so of the revision.
func (m *Manager) Change(change *pb.ChangeNodes) (revision uint64, err error) {
	var names []string
	switch change.Action {
	case "pause", "resume":
		for _, p := range m.pools {
			if names = append(names, p.Name); p.Name == change.Name {
				p.paused, p.hurry, m.revision = change.Action == "pause", true, m.revision+1
				clear(p.troubles) // Whoever resumes it has probably mended what was wrong.
				clear(p.corrections)
				p.polls = backoff{}
				m.event("pool", p.Name, "%sd: a client asked", change.Action)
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
	if protected && !n.counts() && !n.lost {
		return 0, pb.Errorf(pb.ErrConflict, "it is too late to protect %s, which is %s", n.name, n.state)
	}
	if n.protected = protected; protected {
		m.change(n, "%s: it is protected", n.state)
	} else {
		m.change(n, "%s: it is no longer protected", n.state)
	}
	return m.revision, nil
}

// IsSaved reports whether a revision is stored.
func (m *Manager) IsSaved(revision uint64) bool { return m.saved >= revision }
