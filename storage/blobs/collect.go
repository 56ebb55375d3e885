package blobs

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/records"
)

// Collect removes some of the blobs that are unused, and of the objects whose uploads were given up. It reports whether there may be more.
func (s *Store) Collect(ctx context.Context) (more bool, err error) {
	moreBlobs, blobsErr := s.db.Clean(ctx, collectUnused)
	_, draftsErr := s.db.Clean(ctx, collectDrafts)
	moreObjects, objectsErr := s.removeDiscarded(ctx)
	return moreBlobs || moreObjects, errors.Join(blobsErr, draftsErr, objectsErr)
}

// schedule has a blob looked at when it is no longer kept. Every blob that has no holder is scheduled.
func schedule(t *records.Txn, sum string, record *pb.StoredBlob) {
	t.Put(unusedKeys+records.Stamp(time.UnixMicro(record.KeptUntil))+"/"+sum, records.Raw{})
}

func isKept(t *records.Txn, record *pb.StoredBlob) bool {
	return record.KeptUntil >= t.Now().UnixMicro()
}

// collectUnused depends on each blob's record, which a put, a find, a hold or a long read would change.
func collectUnused(t *records.Txn, limit int) int {
	keys := t.Between(unusedKeys, unusedKeys+records.Stamp(t.Now()), limit)
	sums := make([]string, len(keys))
	for i, key := range keys {
		sums[i] = records.LastPart(key)
	}
	t.Remove(keys...)
	t.Fetch(prefixed(blobKeys, sums)...)
	for _, sum := range sums {
		switch record := load(t, blobKeys+sum); {
		case !t.Has(blobKeys + sum), len(t.First(holdKeys+sum+"/", 1)) > 0:
		case record != nil && isKept(t, record):
			schedule(t, sum, record)
		default:
			t.Remove(blobKeys+sum, smallKeys+sum)
			discard(t, record)
		}
	}
	return len(keys)
}

// collectDrafts discards the objects whose writers have died.
func collectDrafts(t *records.Txn, limit int) (taken int) {
	for key := range t.Under(draftKeys) {
		if draft := load(t, key); t.Has(key) && (draft == nil || !isKept(t, draft)) {
			t.Remove(key)
			discard(t, draft)
			if taken++; taken == limit {
				break
			}
		}
	}
	return taken
}

// discard has a record's object removed, if it has one.
func discard(t *records.Txn, record *pb.StoredBlob) {
	if record.GetObject() != "" {
		t.Put(discardKeys+record.Object, record)
	}
}

func (s *Store) removeDiscarded(ctx context.Context) (more bool, err error) {
	var keys []string
	err = s.db.Transact(ctx, func(t *records.Txn) error {
		if keys = t.First(discardKeys, records.PageSize); len(keys) > 0 {
			t.Confirm() // A failover must not bring back a blob whose object has gone.
		}
		return nil
	})
	if err != nil {
		return false, err
	}
	var removals errgroup.Group
	removals.SetLimit(concurrency)
	for _, key := range keys {
		removals.Go(func() error { return s.remove(ctx, key) })
	}
	err = removals.Wait()
	return len(keys) == records.PageSize && err == nil, err
}

// remove removes an object, and then the key that discarded it.
func (s *Store) remove(ctx context.Context, key string) error {
	var record *pb.StoredBlob
	err := s.db.Transact(ctx, func(t *records.Txn) error {
		record = load(t, key)
		return nil
	})
	if err != nil {
		return err
	}
	if record != nil {
		backend, err := s.backendOf(ctx, record)
		if err != nil {
			return err
		}
		if err := backend.Remove(ctx, record.Object); err != nil {
			return explain(backend, err)
		}
	}
	return s.db.Transact(ctx, func(t *records.Txn) error {
		if t.MarkUrgent(); t.Has(key) {
			t.Remove(key)
			t.Add(sizeKey, -externalKibibytes(record))
		}
		return nil
	})
}
