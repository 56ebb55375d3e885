package state

import (
	"context"

	pb "github.com/hotpin/hotpin/messages"
)

// PutExperiences stores what has been learned of functions.
func (s *Store) PutExperiences(ctx context.Context, epoch uint64, put *pb.PutExperiences) error {
	return s.transact(ctx, func(t *txn) error {
		t.fetch(catalogKey) // It stands for every function: Redis takes quadratic time to watch many keys.
		var keys []string
		for name := range put.Experiences {
			keys = append(keys, functionKeys+name)
		}
		for i, function := range t.peek(keys...) {
			if name := lastPart(keys[i]); function != nil {
				t.put(learnedKeys+name, put.Experiences[name])
			}
		}
		return t.fence(epoch)
	})
}

// Experiences returns them all, by name. One that is damaged is left out, to be learned again.
func (s *Store) Experiences(ctx context.Context) (all map[string]*pb.Experience, err error) {
	err = s.transact(ctx, func(t *txn) error {
		keys := t.under(learnedKeys)
		all = map[string]*pb.Experience{}
		for i, sealed := range t.peek(keys...) {
			encoded, whole := unseal(keys[i], sealed)
			if experience := (&pb.Experience{}); whole && experience.UnmarshalVT(encoded) == nil {
				all[lastPart(keys[i])] = experience
			}
		}
		return nil
	})
	return all, err
}
