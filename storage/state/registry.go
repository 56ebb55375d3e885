package state

import (
	"cmp"
	"context"

	pb "github.com/hotpin/hotpin/messages"
)

// Registry returns the node manager's, which is empty at first.
func (s *Store) Registry(ctx context.Context) (registry *pb.Registry, err error) {
	err = s.transact(ctx, func(t *txn) error {
		registry = cmp.Or(load[pb.Registry](t, registryKey), &pb.Registry{})
		return nil
	})
	return registry, err
}

// PutRegistry stores it, unless this is a write that a later one has overtaken.
func (s *Store) PutRegistry(ctx context.Context, epoch uint64, registry *pb.Registry) error {
	return s.transact(ctx, func(t *txn) error {
		if registry.Revision > load[pb.Registry](t, registryKey).GetRevision() {
			t.put(registryKey, registry)
		}
		return t.fence(epoch)
	})
}
