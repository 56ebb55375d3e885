package blobs

import (
	"context"

	pb "github.com/hotpin/hotpin/messages"
)

// recordsSize is about how much of an engine the records of a blob and of one hold take.
const recordsSize = 2 << 10

// Needs returns about how many bytes a blob would take in the engine, and in the backend outside it.
func (s *Store) Needs(blob *pb.Blob) (inEngine, outside int64) {
	size := int64(blob.Size)
	if size > maxSmallSize && s.external.backend != nil {
		return recordsSize, size + blockSize
	}
	return recordsSize + size + size/4, 0 // Engines round a value up to their pages or their allocator's sizes.
}

// CheckRoom returns an error if this member's backend cannot be used, or is known to have no room for so many bytes.
func (s *Store) CheckRoom(ctx context.Context, size int64) error {
	backend := s.external.backend
	if backend == nil {
		return nil
	}
	if _, err := s.external.claim(ctx); err != nil {
		return err
	}
	if folder, ok := backend.(Folder); ok && size > 0 {
		return explain(backend, folder.checkRoom(size))
	}
	return nil
}
