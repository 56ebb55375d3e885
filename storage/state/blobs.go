package state

import (
	"context"

	pb "github.com/hotpin/hotpin/messages"
)

// FindBlobs returns those of some blobs that the store lacks, and keeps the others for a while.
func (s *Store) FindBlobs(ctx context.Context, find *pb.FindBlobs) (missing []*pb.Blob, err error) {
	if find.Verify {
		if err := s.Blobs.Verify(ctx, find.Blobs); err != nil {
			return nil, err
		}
	}
	return s.Blobs.Find(ctx, find.Blobs)
}

// PutBlobs stores one value for each blob.
func (s *Store) PutBlobs(ctx context.Context, blobs []*pb.Blob, values []*pb.Value) error {
	return s.Blobs.Put(ctx, blobs, values)
}

// GetBlobs returns a value for each blob, which the caller must release.
func (s *Store) GetBlobs(ctx context.Context, blobs []*pb.Blob) ([]*pb.Value, error) {
	return s.Blobs.Get(ctx, blobs)
}
