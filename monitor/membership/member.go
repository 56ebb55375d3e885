// Package membership knows which members a cluster has, and sends them the monitor's messages.
//
// Every monitor keeps a [Table] of the members that report to it. The leader also has an [Announcer], which tells
// members of each other, and [Drains], which asks members to leave. All three belong to the monitor's event loop.
package membership

import (
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// Peer is a connection to a member. Send encodes its message before it returns.
type Peer interface{ Send(*pb.Message) }

// Member is one incarnation of a member.
type Member struct {
	Name     string
	Tier     pb.Tier
	Identity *pb.Member
	Joined   time.Time
	// Report is the member's latest report.
	Report *pb.Report
	// StoreFailing is true if this is a storage member, and the latest request to it for the lease failed.
	StoreFailing bool

	peer       Peer
	lastReport time.Time
	gone       bool
	sender     *sender
	requests   []*request // Unanswered, oldest first.
}

// Up reports whether the member is in service, and not draining.
func (m *Member) Up() bool { return m.Report.State == pb.MemberUp }

// Gone reports whether the member has been removed from its table.
func (m *Member) Gone() bool { return m.gone }

// LeaderEpoch returns the epoch in which a monitor says that it leads, or zero if it does not lead.
func (m *Member) LeaderEpoch() uint64 {
	if !m.Report.Leading {
		return 0
	}
	return m.Report.Epoch
}

// beganDraining reports whether the latest report is the first to show the member draining.
func (m *Member) beganDraining(previous *pb.Report) bool {
	return previous != nil && previous.State == pb.MemberUp && m.Report.State == pb.MemberDraining
}

// inDirectory reports whether the member takes requests from other members. Such a member also keeps a list of the others.
func (m *Member) inDirectory() bool { return m.Tier == pb.Scheduler || m.Tier == pb.Storage }
