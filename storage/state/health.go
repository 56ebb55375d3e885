package state

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/engine"
)

// Health is a store's free space and its known damage.
type Health struct {
	Summary *pb.StoreSummary
	// Damage describes each damaged record that needs a person, with the remedy.
	Damage []string
	// BlobsFull is true if the summary says full because of the folder or the bucket.
	BlobsFull bool
}

// Health reports the damage that requests have met. [Store.Check] looks for more.
func (s *Store) Health(ctx context.Context) (Health, error) {
	space, err := s.engine.Space(ctx)
	if err != nil {
		return Health{}, s.db.Explain(err)
	}
	damage, err := s.knownDamage(ctx)
	summary := &pb.StoreSummary{Location: s.String(), UsedBytes: float64(space.Used), Full: space.Full, Damaged: uint32(len(damage))}
	if space.Free >= 0 {
		summary.FreeBytes = new(float64(space.Free))
	}
	summary.LacksReplica = errors.Is(s.engine.Commit(ctx, engine.Change{}), engine.ErrNoReplica)
	health := Health{Summary: summary, Damage: damage}
	if backend := s.Blobs.Backend(); backend != nil && err == nil {
		var used int64
		used, health.BlobsFull, err = s.Blobs.Space(ctx)
		summary.BlobsLocation, summary.BlobsUsedBytes, summary.Full = backend.String(), float64(used), summary.Full || health.BlobsFull
	}
	return health, err
}

func (s *Store) knownDamage(ctx context.Context) ([]string, error) {
	damage, err := s.Jobs.Damaged(ctx)
	for _, key := range s.db.Damaged() {
		if description := describeDamage(key); description != "" {
			damage = append(damage, description)
		}
	}
	slices.Sort(damage)
	return slices.Compact(damage), err
}

// Check reads the part of the store that follows a cursor, as a backup would, and says what is damaged there.
// The first part also has the damage that is known already, so a record may be named twice.
func (s *Store) Check(ctx context.Context, cursor string) (*pb.StoreChecked, error) {
	part, next, err := s.Export(ctx, cursor)
	if err != nil {
		return nil, err
	}
	checked := &pb.StoreChecked{Damaged: part.LeftOut, Records: uint32(len(part.Entries) + len(part.LeftOut)), Cursor: next}
	if cursor != "" {
		return checked, nil
	}
	_, _ = s.Registry(ctx) // A backup leaves these out, and to read them is enough to note any damage.
	_, _ = s.Jobs.Count(ctx, "")
	_, _ = s.Secrets.All(ctx)
	known, err := s.knownDamage(ctx)
	checked.Damaged = slices.Compact(slices.Sorted(slices.Values(append(known, checked.Damaged...))))
	return checked, err
}

// describeDamage names a damaged record and the remedy. It returns "" for a record that the store repairs or rewrites by itself.
func describeDamage(key string) string {
	switch kind, name, _ := strings.Cut(key, "/"); {
	case kind+"/" == functionKeys:
		return fmt.Sprintf("the record of the function %s is damaged; deploy it again, and its jobs will run", name)
	case kind+"/" == secretKeys:
		return fmt.Sprintf("the secret %s is damaged; set it again with `hotpin secret set %[1]s`", name)
	case kind+"/" == entryKeys, kind+"/" == valueKeys:
		return fmt.Sprintf("the stored value %q is damaged; set it again, or delete it", name)
	case kind+"/" == accessKeys:
		return fmt.Sprintf("the record of the access key %s is damaged; revoke it, and create another", name)
	case key == registryKey:
		return "the registry of the pools' machines is damaged; end those machines by hand, and restore a backup into a new store"
	}
	return ""
}
