package state

import (
	"context"
	"strconv"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/records"
)

// TakeLease gives a monitor the lease, or renews it, unless another monitor has it. It returns who
// has it then. The engine decides who that is; the stored record gives each new leader its epoch.
func (s *Store) TakeLease(ctx context.Context, ask *pb.TakeLease) (lease *pb.Lease, err error) {
	err = s.transact(ctx, func(t txn) error {
		t.MarkUrgent()
		t.MarkProvisional() // A monitor asks for an epoch above any that it has seen.
		t.Fetch(leaseKey, catalogKey)
		last, asker := records.Load[pb.Lease](t.Txn, leaseKey), incarnation(ask.Monitor)
		var holder, evicted string
		if last != nil && last.Epoch == ask.VacatedEpoch {
			evicted = incarnation(last.Leader)
		}
		if !t.Failed() {
			var err error
			holder, err = s.engine.Lease(ctx, asker, evicted, ask.Ttl.AsDuration())
			t.Fail(err)
		}
		if t.Get(catalogKey) == nil && t.Damaged(catalogKey) {
			t.changeCatalog()
		}
		lease = &pb.Lease{Leader: last.GetLeader(), Epoch: last.GetEpoch()}
		if holder == asker && (incarnation(lease.Leader) != asker || lease.Epoch <= ask.HighestOtherEpoch) {
			lease.Leader, lease.Epoch = ask.Monitor, max(lease.Epoch, ask.HighestOtherEpoch)+1
			t.Put(leaseKey, lease)
		}
		lease.Live, lease.CatalogRevision = holder == incarnation(lease.Leader), string(t.Get(catalogKey))
		return nil
	})
	return lease, err
}

// fence fails a change that a deposed leader asked for.
func (t txn) fence(epoch uint64) error {
	if current := records.Load[pb.Lease](t.Txn, leaseKey).GetEpoch(); epoch < current {
		return pb.Deposed(epoch, current)
	}
	return nil
}

func incarnation(m *pb.Member) string { return strconv.FormatUint(m.GetIncarnation(), 16) }
