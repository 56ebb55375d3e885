package state

import (
	"context"

	pb "github.com/hotpin/hotpin/messages"
)

// PutExperiences stores what has been learned of functions.
func (s *Store) PutExperiences(ctx context.Context, epoch uint64, put *pb.PutExperiences) error {
	return s.transact(ctx, func(t *txn) error {
		var keys []string
		for name := range put.Experiences {
			keys = append(keys, functionKeys+name)
		}
		t.fetch(keys...)
		for name, experience := range put.Experiences {
			if t.get(functionKeys+name) != nil {
				t.put(learnedKeys+name, pb.Pack(experience).Data)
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
		for i, encoded := range t.peek(keys...) {
			if experience := (&pb.Experience{}); experience.UnmarshalVT(encoded) == nil {
				all[lastPart(keys[i])] = experience
			}
		}
		return nil
	})
	return all, err
}
