// Package election decides whether this monitor leads. A monitor leads while it holds the lease in storage, and each
// new leader has a higher epoch than any before it.
package election

import (
	"slices"

	"github.com/sirupsen/logrus"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/membership"
)

// freeLeaseChecks is how many times in a row a standby must find the lease free before it takes it from a leader that it
// can hear. A restart of storage frees the lease, and that is no reason to change leaders.
const freeLeaseChecks = 3

// Candidate is the monitor that stands in an election.
type Candidate interface {
	// TakeOver begins a term as leader, and StepDown ends it.
	TakeOver()
	StepDown()
	// LeaseRenewed is called whenever storage confirms that the candidate leads. Mark changes when the stored functions do.
	LeaseRenewed(storage *membership.Member, mark string)
	// StoreRecovered is called when a storage member whose store was failing answers again.
	StoreRecovered()
}

// Status is what a monitor tells the others about leadership.
type Status struct {
	// Epoch is the highest epoch that the monitor knows of.
	Epoch   uint64
	Leading bool
}

// Election is one monitor's part in choosing the leader. It belongs to the monitor's event loop.
type Election struct {
	members   *membership.Table
	candidate Candidate
	log       logrus.FieldLogger

	epoch             uint64 // The epoch in which this monitor leads, or zero on a standby.
	highestOtherEpoch uint64
	vacatedEpoch      uint64 // An epoch whose leader is known to be gone.
	timesFoundFree    int
}

// New returns the election of a standby.
func New(members *membership.Table, candidate Candidate, log logrus.FieldLogger) *Election {
	return &Election{members: members, candidate: candidate, log: log}
}

// Status returns what this monitor should report.
func (e *Election) Status() Status { return Status{max(e.epoch, e.highestOtherEpoch), e.leading()} }

func (e *Election) leading() bool { return e.epoch != 0 }

// RequestLease asks a storage member to grant or renew the lease, or only to say who holds it.
//
// A leader that gets no answer goes on leading. Nobody can take over without storage, and if somebody has, the members
// refuse the old epoch and their reports show the new one.
func (e *Election) RequestLease(storage *membership.Member) {
	request := &pb.TakeLease{Monitor: e.members.Self, HighestOtherEpoch: e.highestOtherEpoch, VacatedEpoch: e.vacatedEpoch}
	hearsLeader := slices.ContainsFunc(e.members.All(), func(m *membership.Member) bool { return m.LeaderEpoch() != 0 })
	if e.leading() || !hearsLeader || e.timesFoundFree >= freeLeaseChecks {
		request.Ttl = durationpb.New(e.members.HeartbeatTimeout)
	}
	storage.Poll(&pb.Message{Body: &pb.Message_TakeLease{TakeLease: request}}, func(response *pb.Message) {
		err, wasFailing := response.Err(), storage.StoreFailing
		if storage.StoreFailing = err != nil; err != nil {
			if !wasFailing {
				e.log.WithError(err).Warn("cannot take or renew the lease")
			}
			return
		}
		if wasFailing {
			e.candidate.StoreRecovered()
		}
		e.observeLease(storage, response.GetResponse().GetLease())
	})
}

func (e *Election) observeLease(storage *membership.Member, lease *pb.Lease) {
	if !lease.GetLive() {
		e.timesFoundFree++
		return
	}
	e.timesFoundFree = 0
	if holder := lease.GetLeader(); holder.GetIncarnation() != e.members.Self.Incarnation {
		if e.highestOtherEpoch = max(e.highestOtherEpoch, lease.Epoch); e.highestOtherEpoch >= e.epoch {
			e.Resign()
		}
		// An earlier incarnation of this monitor must be gone, because this one listens at its address.
		if e.vacatedEpoch == 0 && e.members.IsSelf(holder) {
			e.Vacate(lease.Epoch)
		}
		return
	}
	if lease.Epoch > max(e.epoch, e.highestOtherEpoch) {
		e.Resign()
		e.epoch = lease.Epoch
		e.members.BeginTerm(e.epoch)
		e.candidate.TakeOver()
	}
	if e.leading() {
		e.candidate.LeaseRenewed(storage, lease.CatalogRevision)
	}
}

// Vacate asks for the lease of a leader that is known to be gone, without waiting for the lease to run out.
func (e *Election) Vacate(epoch uint64) {
	e.vacatedEpoch = epoch
	for _, storage := range e.members.OfTier(pb.Storage) {
		e.RequestLease(storage)
	}
}

// ObserveEpoch takes the epoch in a member's report. A leader resigns on hearing of a later one.
func (e *Election) ObserveEpoch(epoch uint64) {
	if epoch != e.epoch {
		e.highestOtherEpoch = max(e.highestOtherEpoch, epoch)
	}
	if epoch > e.epoch {
		e.Resign()
	}
}

// Resign ends this monitor's term, if it leads.
func (e *Election) Resign() {
	if !e.leading() {
		return
	}
	e.log.WithField("epoch", e.epoch).Warn("no longer the leader")
	e.candidate.StepDown()
	e.members.EndTerm()
	e.highestOtherEpoch, e.epoch = max(e.highestOtherEpoch, e.epoch), 0
}
