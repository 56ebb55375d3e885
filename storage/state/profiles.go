package state

import (
	"context"
	"slices"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/records"
)

// PutProfiles stores what has been learned of functions.
func (s *Store) PutProfiles(ctx context.Context, epoch uint64, put *pb.PutProfiles) error {
	return s.transact(ctx, func(t txn) error {
		t.Fetch(catalogKey) // The change depends on this one key in place of every function's, since Redis takes quadratic time to watch many keys.
		var keys []string
		for name := range put.Profiles {
			keys = append(keys, functionKey(name))
		}
		for i, function := range t.Peek(keys...) {
			if name := records.LastPart(keys[i]); function != nil {
				t.Put(learnedKeys+name, put.Profiles[name])
			}
		}
		return t.fence(epoch)
	})
}

// Profiles returns what has been learned of each function, by name. One that is damaged is left out, to be learned again.
func (s *Store) Profiles(ctx context.Context) (all map[string]*pb.LearnedProfile, err error) {
	err = s.transact(ctx, func(t txn) error {
		keys := slices.Collect(t.Under(learnedKeys))
		all = map[string]*pb.LearnedProfile{}
		for i, value := range t.Peek(keys...) {
			if profile := records.Decode[pb.LearnedProfile](t.Txn, keys[i], value); profile != nil {
				all[records.LastPart(keys[i])] = profile
			}
		}
		return nil
	})
	return all, err
}
