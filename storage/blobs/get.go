package blobs

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync/atomic"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
	"github.com/hotpin/hotpin/storage/records"
)

// Get returns a value for each blob, which the caller must release, or an error that is [pb.ErrNotFound].
// Small blobs come with their data, up to [pb.BatchSize] of it. Any other has a handle that names its SHA-256.
func (s *Store) Get(ctx context.Context, blobs []*pb.Blob) (values []*pb.Value, err error) {
	if err := validate(blobs); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			bulk.Release(values)
			values = nil
		}
	}()
	room := uint64(pb.BatchSize)
	for page := range slices.Chunk(blobs, pageSize) {
		found, err := s.lookUp(ctx, page)
		if err != nil {
			return values, err
		}
		var inline []string
		for i, record := range found {
			if record == nil || record.Damaged {
				return values, errMissing(page[i].Sha256)
			} else if record.Object == "" && record.Size <= room {
				inline, room = append(inline, page[i].Sha256), room-record.Size
			}
		}
		small, err := s.readSmall(ctx, inline)
		if err != nil {
			return values, err
		}
		for i, record := range found {
			v := &pb.Value{Codec: pb.Bytes, Data: small[page[i].Sha256]}
			if v.Data == nil {
				if v, err = s.open(ctx, page[i].Sha256, record); err != nil {
					return values, err
				}
			}
			values = append(values, v)
		}
	}
	return values, nil
}

// lookUp returns each blob's record, or nil if the store has no such blob.
func (s *Store) lookUp(ctx context.Context, blobs []*pb.Blob) (found []*pb.StoredBlob, err error) {
	keys := prefixed(blobKeys, sumsOf(blobs))
	err = s.db.Transact(ctx, func(t *records.Txn) error {
		found = make([]*pb.StoredBlob, len(keys))
		for i, value := range t.Peek(keys...) {
			found[i] = records.Decode[pb.StoredBlob](t, keys[i], value)
		}
		return nil
	})
	return found, err
}

// readSmall returns the data of some small blobs by their SHA-256. It marks one as damaged if its data is, so that a deploy sends it again.
func (s *Store) readSmall(ctx context.Context, sums []string) (data map[string][]byte, err error) {
	var lost string
	err = s.db.Transact(ctx, func(t *records.Txn) error {
		t.MarkUrgent()
		data, lost = map[string][]byte{}, ""
		for i, value := range t.Peek(prefixed(smallKeys, sums)...) {
			if data[sums[i]] = value; value != nil {
				continue
			}
			lost = sums[i]
			if record := load(t, blobKeys+lost); record != nil && t.Get(smallKeys+lost) == nil {
				record.Damaged = true
				t.Put(blobKeys+lost, record)
			}
		}
		return nil
	})
	if err == nil && lost != "" {
		return nil, errMissing(lost)
	}
	return data, err
}

// open returns a value with a handle to a blob. One in a folder is that very file, which a reader on this machine can map.
// Any other is not touched until it is read, so a slow backend holds up no claim of jobs.
func (s *Store) open(ctx context.Context, sum string, record *pb.StoredBlob) (*pb.Value, error) {
	if folder, ok := s.external.backend.(Folder); ok && record.External {
		file, err := folder.open(record.Object, int64(record.Size))
		if err == nil {
			v := bulk.New(pb.Bytes, file, int64(record.Size))
			v.Handle.Sha256 = sum
			return v, nil
		} else if record, err = s.relocate(ctx, sum, record, explain(folder, err)); err != nil {
			return nil, err
		}
		return s.open(ctx, sum, record)
	}
	source := &source{store: s, sum: sum, release: s.leases.take(blobKeys + sum)}
	source.record.Store(record)
	return bulk.Attach(&pb.Value{Codec: pb.Bytes, Handle: &pb.Handle{Size: record.Size, Sha256: sum}}, source), nil
}

// relocate is called when an object could not be read. It returns the blob's new record if the blob has been put again since.
func (s *Store) relocate(ctx context.Context, sum string, tried *pb.StoredBlob, cause error) (*pb.StoredBlob, error) {
	if !errors.Is(cause, fs.ErrNotExist) {
		return nil, cause
	}
	found, err := s.lookUp(ctx, []*pb.Blob{{Sha256: sum}})
	if err != nil {
		return nil, err
	} else if found[0] != nil && found[0].Object != tried.Object {
		return found[0], nil
	}
	if tried.External {
		if err := s.external.recheck(ctx); err != nil {
			return nil, err
		}
	}
	return nil, errMissing(sum)
}

// readAt fills a buffer from a blob. It returns the record that it used, which may be a newer one.
func (s *Store) readAt(ctx context.Context, sum string, record *pb.StoredBlob, buffer []byte, offset int64) (*pb.StoredBlob, error) {
	if record.Object == "" {
		small, err := s.readSmall(ctx, []string{sum})
		if err == nil {
			_, err = bytes.NewReader(small[sum]).ReadAt(buffer, offset)
		}
		return record, err
	}
	backend, err := s.backendOf(ctx, record)
	if err != nil {
		return nil, err
	}
	if err = backend.ReadAt(ctx, record.Object, buffer, offset); err == nil {
		return record, nil
	} else if record, err = s.relocate(ctx, sum, record, explain(backend, err)); err != nil {
		return nil, err
	}
	return s.readAt(ctx, sum, record, buffer, offset)
}

// source is the [bulk.Source] of a blob that is in no file. The blob is not collected until it is closed.
type source struct {
	store   *Store
	sum     string
	record  atomic.Pointer[pb.StoredBlob]
	release func()
}

func (s *source) ReadPart(ctx context.Context, offset int64, size int) (*pb.Value, error) {
	part := make([]byte, size)
	record, err := s.store.readAt(ctx, s.sum, s.record.Load(), part, offset)
	if err != nil {
		return nil, asLost(err)
	}
	s.record.Store(record)
	return &pb.Value{Codec: pb.Bytes, Data: part}, nil
}

func (s *source) Close() error {
	s.release()
	return nil
}
