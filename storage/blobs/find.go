package blobs

import (
	"context"
	"errors"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
	"github.com/hotpin/hotpin/storage/records"
)

// Find is [Store.Missing] for a client that is about to use the blobs. It keeps the others as if they had just been put.
func (s *Store) Find(ctx context.Context, blobs []*pb.Blob) (missing []*pb.Blob, err error) {
	if err := validate(blobs); err != nil {
		return nil, err
	}
	for page := range slices.Chunk(prefixed(blobKeys, sumsOf(blobs)), pageSize) {
		err := s.db.Transact(ctx, func(t *records.Txn) error {
			t.MarkUrgent()
			t.Fetch(page...)
			for _, key := range page {
				prolong(t, key, uploadGrace)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return s.Missing(ctx, blobs)
}

// Missing returns the blobs that the store lacks, or knows to be damaged. It reads all of each small blob, and only the last byte of each object.
func (s *Store) Missing(ctx context.Context, blobs []*pb.Blob) ([]*pb.Blob, error) {
	for page := range slices.Chunk(blobs, records.PageSize) {
		if err := s.checkSmall(ctx, page); err != nil {
			return nil, err
		}
	}
	return s.failing(ctx, blobs, func(ctx context.Context, sum string, record *pb.StoredBlob) (err error) {
		if record.Damaged {
			return errMissing(sum)
		} else if record.Object != "" {
			_, err = s.readAt(ctx, sum, record, make([]byte, 1), int64(record.Size)-1)
		}
		return err
	})
}

// checkSmall marks those of some blobs as damaged that are small, and whose data fails the engine's checksum.
func (s *Store) checkSmall(ctx context.Context, blobs []*pb.Blob) error {
	found, err := s.lookUp(ctx, blobs)
	if err != nil {
		return err
	}
	var sums []string
	for i, record := range found {
		if record != nil && record.Object == "" && !record.Damaged {
			sums = append(sums, blobs[i].Sha256)
		}
	}
	if _, err := s.readSmall(ctx, sums); !errors.Is(err, pb.ErrNotFound) {
		return err
	}
	return nil
}

// Verify reads all of some blobs, and marks those that do not have their SHA-256 as damaged.
func (s *Store) Verify(ctx context.Context, blobs []*pb.Blob) error {
	if err := validate(blobs); err != nil {
		return err
	}
	_, err := s.failing(ctx, blobs, func(ctx context.Context, sum string, record *pb.StoredBlob) error {
		v, err := s.open(ctx, sum, record)
		if err != nil {
			return err
		}
		defer bulk.Release([]*pb.Value{v})
		err = bulk.Copy(ctx, io.Discard, v)
		if damaged := errors.Is(err, pb.ErrLost); err != nil && !damaged {
			return err
		} else if damaged != record.Damaged {
			return s.mark(ctx, sum, record.Object, damaged)
		}
		return nil
	})
	return err
}

// mark records whether a blob is damaged, unless it has since been given another object.
func (s *Store) mark(ctx context.Context, sum, object string, damaged bool) error {
	return s.db.Transact(ctx, func(t *records.Txn) error {
		t.MarkUrgent()
		if record := load(t, blobKeys+sum); record != nil && record.Object == object {
			record.Damaged = damaged
			t.Put(blobKeys+sum, record)
		}
		return nil
	})
}

// failing returns the blobs that have no record of their size, or for which a test returns [pb.ErrNotFound].
func (s *Store) failing(ctx context.Context, blobs []*pb.Blob, test func(ctx context.Context, sum string, record *pb.StoredBlob) error) (failed []*pb.Blob, err error) {
	for page := range slices.Chunk(blobs, pageSize) {
		found, err := s.lookUp(ctx, page)
		if err != nil {
			return nil, err
		}
		passed := make([]bool, len(page))
		tests, testing := errgroup.WithContext(ctx)
		tests.SetLimit(concurrency)
		for i, record := range found {
			if record != nil && record.Size == page[i].Size {
				tests.Go(func() error {
					err := test(testing, page[i].Sha256, record)
					if passed[i] = err == nil; errors.Is(err, pb.ErrNotFound) {
						return nil
					}
					return err
				})
			}
		}
		if err := tests.Wait(); err != nil {
			return nil, err
		}
		for i, blob := range page {
			if !passed[i] {
				failed = append(failed, blob)
			}
		}
	}
	return failed, nil
}
