package blobs

import (
	"context"
	"errors"
	"slices"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
	"github.com/hotpin/hotpin/storage/records"
)

// In a stored message, a large value keeps its codec, and has a handle that only names a blob by its size and SHA-256.
// The functions here turn the values of a request into that form, and back.

// PutValues makes blobs of the large values, and returns the values in the form that is stored. The caller must then hold them at once, with [HoldValues].
func (s *Store) PutValues(ctx context.Context, values []*pb.Value) (stored []*pb.Value, err error) {
	stored = slices.Clone(values)
	var uploads []*upload
	for i, v := range values {
		if v.Handle != nil && v.Len() == 0 { // A job knows that it has blobs by their total size, so none may be empty.
			stored[i] = &pb.Value{Codec: v.Codec}
		} else if bulk.NeedsHandle(v) {
			uploads = append(uploads, &upload{value: v})
		}
	}
	if uploads == nil {
		return stored, nil
	} else if err := s.store(ctx, uploads, shortGrace); err != nil {
		return nil, err
	}
	for i, v := range stored {
		if bulk.NeedsHandle(v) {
			stored[i] = &pb.Value{Codec: v.Codec, Handle: &pb.Handle{Size: uploads[0].record.Size, Sha256: uploads[0].sum}}
			uploads = uploads[1:]
		}
	}
	return stored, nil
}

// HoldValues is [Hold] for the values that [Store.PutValues] has just returned. If they have been collected, its error asks for the request to be sent again.
func HoldValues(t *records.Txn, holder string, stored []*pb.Value) error {
	if used := UsedBy(stored); used != nil && Hold(t, holder, used) != nil {
		return errHeldUp
	}
	return nil
}

// UsedBy returns the blobs that stored values name.
func UsedBy(stored []*pb.Value) (used []*pb.Blob) {
	for _, v := range stored {
		if h := v.Handle; h != nil {
			used = append(used, &pb.Blob{Sha256: h.Sha256, Size: h.Size})
		}
	}
	return used
}

// UsedByMessage returns the blobs that the values of an encoded message name.
func UsedByMessage(encoded []byte) []*pb.Blob {
	var m pb.Message
	if m.UnmarshalVT(encoded) != nil { // Whoever reads the message reports that.
		return nil
	}
	return UsedBy(m.Values)
}

// TotalSize adds up the sizes of some blobs.
func TotalSize(blobs []*pb.Blob) (size uint64) {
	for _, blob := range blobs {
		size += blob.Size
	}
	return size
}

// GetValues is the reverse of [Store.PutValues]. The caller must release the values. If a blob is missing, the error is [pb.ErrLost].
func (s *Store) GetValues(ctx context.Context, stored []*pb.Value) (values []*pb.Value, err error) {
	used := UsedBy(stored)
	if used == nil {
		return stored, nil
	}
	found, err := s.Get(ctx, used)
	if err != nil {
		return nil, asLost(err)
	}
	values = slices.Clone(stored)
	for i, v := range stored {
		if v.Handle != nil {
			values[i], found = found[0], found[1:]
			values[i].Codec = v.Codec
		}
	}
	return values, nil
}

// asLost changes the code of a missing blob's error. For a call or a job, [pb.ErrNotFound] would mean that its function is missing.
func asLost(err error) error {
	if errors.Is(err, pb.ErrNotFound) {
		return pb.Errorf(pb.ErrLost, "%v", err)
	}
	return err
}
