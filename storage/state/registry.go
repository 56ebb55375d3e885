package state

import (
	"cmp"
	"context"
	"errors"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/records"
)

// Registry returns the node manager's registry, which is empty at first.
func (s *Store) Registry(ctx context.Context) (registry *pb.Registry, err error) {
	err = s.transact(ctx, func(t txn) error {
		registry = cmp.Or(records.Load[pb.Registry](t.Txn, registryKey), &pb.Registry{})
		if t.Damaged(registryKey) { // To start afresh would leave its machines running, and unknown.
			return errors.New(describeDamage(registryKey))
		}
		return nil
	})
	return registry, err
}

// PutRegistry stores the registry, unless the store already has a later revision.
func (s *Store) PutRegistry(ctx context.Context, epoch uint64, registry *pb.Registry) error {
	return s.transact(ctx, func(t txn) error {
		t.MarkUrgent()
		if registry.Revision > records.Load[pb.Registry](t.Txn, registryKey).GetRevision() {
			t.Put(registryKey, registry)
		}
		return t.fence(epoch)
	})
}
