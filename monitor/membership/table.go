package membership

import (
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/hotpin/hotpin/internal/cluster/member"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// PartitionTimeout is how long a monitor may hear from no member at all before it concludes that it was frozen or is cut off.
	PartitionTimeout = 3 * member.ReportInterval / 2
	// maxDepartures is how many departures a table remembers.
	maxDepartures = 4096
)

// Table holds the members that report to this monitor, and those that have lately departed.
type Table struct {
	// Self is this monitor's identity. A monitor that has been declared lost comes back as a new incarnation.
	Self *pb.Member
	// HeartbeatTimeout is how long a member may be silent before it is declared lost.
	HeartbeatTimeout time.Duration

	now    func() time.Time
	sender sender

	members   []*Member // In the order in which they joined.
	byPeer    map[Peer]*Member
	lastHeard time.Time // When any member last reported.

	pending   *lru.Cache[uint64, pendingDeparture] // By incarnation.
	announced *lru.Cache[uint64, *pb.Departure]    // By incarnation.
	losses    map[pb.Tier]int
}

// pendingDeparture is a departure that the leader will announce when it is due, unless the member reports first.
type pendingDeparture struct {
	departure *pb.Departure
	due       time.Time
}

// NewTable returns an empty table for the monitor self.
func NewTable(self *pb.Member, heartbeatTimeout time.Duration, now func() time.Time) *Table {
	t := &Table{Self: self, HeartbeatTimeout: heartbeatTimeout, now: now, byPeer: map[Peer]*Member{}, losses: map[pb.Tier]int{}}
	t.pending, _ = lru.New[uint64, pendingDeparture](maxDepartures) // New fails only for a size under 1.
	t.announced, _ = lru.New[uint64, *pb.Departure](maxDepartures)
	return t
}

// IsSelf reports whether m is this monitor, in this or another incarnation.
func (t *Table) IsSelf(m *pb.Member) bool {
	return m.GetTier() == pb.Monitor && m.GetName() == t.Self.Name && m.GetAddress() == t.Self.Address
}

// All returns the other members, in the order in which they joined. The caller must not change the slice.
func (t *Table) All() []*Member { return t.members }

// WithSelf returns a new slice of all the members, followed by this monitor.
func (t *Table) WithSelf() []*Member {
	return append(slices.Clone(t.members), &Member{Name: t.Self.Name, Tier: pb.Monitor, Identity: t.Self, Report: &pb.Report{State: pb.MemberUp}})
}

// OfTier returns the other members of one tier.
func (t *Table) OfTier(tier pb.Tier) (members []*Member) {
	for _, m := range t.members {
		if m.Tier == tier {
			members = append(members, m)
		}
	}
	return members
}

// ByPeer returns the member on a connection, or nil.
func (t *Table) ByPeer(peer Peer) *Member { return t.byPeer[peer] }

func (t *Table) byIncarnation(incarnation uint64) *Member {
	if i := slices.IndexFunc(t.members, func(m *Member) bool { return m.Identity.Incarnation == incarnation }); i >= 0 {
		return t.members[i]
	}
	return nil
}

// Storage returns the storage member to send requests to, or nil if there is none. It prefers one whose store answers.
func (t *Table) Storage() *Member {
	members := t.OfTier(pb.Storage)
	if members == nil {
		return nil
	}
	return members[max(0, slices.IndexFunc(members, func(m *Member) bool { return !m.StoreFailing }))]
}

// Routing returns the state of the scheduler tier: up if any scheduler is up, draining if all are, and zero if there is none.
func (t *Table) Routing() (state pb.MemberState) {
	for _, m := range t.members {
		if m.Tier == pb.Scheduler && state != pb.MemberUp {
			state = m.Report.State
		}
	}
	return state
}

// Demand sums the schedulers' latest reports, by function. Jobs that are due count as queued calls.
func (t *Table) Demand() map[string]*pb.Demand {
	var all []*pb.Demand
	for _, m := range t.members {
		all = append(all, m.Report.Demand...)
	}
	totals := pb.SumDemand(all)
	for _, total := range totals {
		total.Queued += total.Jobs
		if canary := total.Canary; canary != nil {
			canary.Queued += canary.Jobs
		}
	}
	return totals
}

// Update takes a report. It returns the sender and its previous report, which is nil if the sender has just joined.
// The member is nil if the report does not count. Any other incarnation on the same connection must have been removed.
func (t *Table) Update(from Peer, report *pb.Report) (m *Member, previous *pb.Report) {
	if m = t.byPeer[from]; m != nil {
		previous, m.Report, m.lastReport = m.Report, report, t.now()
		return m, previous
	}
	identity := report.Member
	if departure, ok := t.announced.Get(identity.Incarnation); ok {
		if t.sender.epoch != 0 { // Every tier has released this incarnation, so the member must join as a new one.
			from.Send(&pb.Message{Epoch: t.sender.epoch, Body: &pb.Message_Departure{Departure: departure}})
		}
		return nil, nil
	}
	// A member's second connection counts only once its first has been given up.
	if report.State == pb.MemberLeft || t.byIncarnation(identity.Incarnation) != nil {
		return nil, nil
	}
	m = &Member{Name: identity.Name, Tier: identity.Tier, Identity: identity, Joined: t.now(), Report: report, peer: from, lastReport: t.now(), sender: &t.sender}
	t.members, t.byPeer[from] = append(t.members, m), m
	t.pending.Remove(identity.Incarnation)
	return m, nil
}

// Remove takes a member out of the table.
func (t *Table) Remove(m *Member) {
	m.gone = true
	t.members = slices.DeleteFunc(t.members, (*Member).Gone)
	delete(t.byPeer, m.peer)
}

// Partitioned reports whether this monitor has lately heard from no member at all.
func (t *Table) Partitioned() bool { return t.now().Sub(t.lastHeard) > PartitionTimeout }

// MarkHeard notes that a report has come. If that ends a partition, the silence is not held against any member.
func (t *Table) MarkHeard() {
	if t.Partitioned() {
		for _, m := range t.members {
			m.lastReport = m.lastReport.Add(t.now().Sub(t.lastHeard))
		}
	}
	t.lastHeard = t.now()
}

// Silence returns the time since a member last reported.
func (t *Table) Silence(m *Member) time.Duration { return t.now().Sub(m.lastReport) }

// ReportOverdue reports whether any member has missed a report.
func (t *Table) ReportOverdue() bool {
	return slices.ContainsFunc(t.members, func(m *Member) bool { return t.Silence(m) > 2*member.ReportInterval })
}

// TimedOut returns the members that have been silent for the heartbeat timeout. A partitioned monitor blames nobody.
func (t *Table) TimedOut() (silent []*Member) {
	for _, m := range t.members {
		if t.Silence(m) >= t.HeartbeatTimeout && !t.Partitioned() {
			silent = append(silent, m)
		}
	}
	return silent
}

// AddPending keeps a departure that a standby has seen. If the leader goes before announcing it, the next leader does.
func (t *Table) AddPending(departure *pb.Departure) {
	t.pending.Add(departure.Member.Incarnation, pendingDeparture{departure, t.now()})
}

// ExecutorPending reports whether an executor is missing, and its departure has yet to be announced.
func (t *Table) ExecutorPending() bool {
	return slices.ContainsFunc(t.pending.Values(), func(p pendingDeparture) bool { return p.departure.Member.Tier == pb.Executor })
}

// TakeDeparture acts on a departure that a leader has announced.
func (t *Table) TakeDeparture(departure *pb.Departure) {
	incarnation := departure.GetMember().GetIncarnation()
	t.pending.Remove(incarnation)
	t.announced.Add(incarnation, departure)
	if m := t.byIncarnation(incarnation); m != nil {
		t.Remove(m)
		m.FailRequests()
	}
}

// LastDeparture returns the latest announced departure of a member with a name, or nil.
func (t *Table) LastDeparture(name string) *pb.Departure {
	for _, departure := range slices.Backward(t.announced.Values()) {
		if departure.Member.Name == name {
			return departure
		}
	}
	return nil
}

// Losses counts the members of a tier that this monitor has announced as lost, in all its terms as leader.
func (t *Table) Losses(tier pb.Tier) int { return t.losses[tier] }

// BeginTerm makes every later message carry the epoch in which this monitor now leads.
func (t *Table) BeginTerm(epoch uint64) {
	t.sender.epoch = epoch
	t.pending.Remove(t.Self.Incarnation)
}

// EndTerm drops the unanswered requests of a monitor that no longer leads.
// It also forgets all departures, because the members may have ignored the last announcements.
func (t *Table) EndTerm() {
	t.sender.epoch = 0
	for _, m := range t.members {
		m.requests = nil
	}
	t.announced.Purge()
	t.pending.Purge()
}
