package blobs

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
	"github.com/hotpin/hotpin/storage/engine"
	"github.com/hotpin/hotpin/storage/records"
)

// smallAtOnce is about how many bytes of small blobs one transaction writes.
const smallAtOnce = 4 << 20

var errHeldUp = pb.CutOff(errors.New("storage was held up for too long while it stored a large value; try again"), pb.FailoverSafe)

// upload is a value on its way into the store.
type upload struct {
	value *pb.Value
	// sum is the value's SHA-256. If it is not known beforehand, it is empty until the value has been read.
	sum    string
	record *pb.StoredBlob
	data   []byte // All of a small blob.
}

// Put stores one value for each blob, and returns once all are on disk. It reads large values in parts, and does not release them.
// A blob that is there already is replaced, so to put it again repairs it.
func (s *Store) Put(ctx context.Context, blobs []*pb.Blob, values []*pb.Value) error {
	if err := validate(blobs); err != nil {
		return err
	} else if len(values) != len(blobs) {
		return pb.Errorf(pb.ErrInvalid, "the request names %d blobs, and has %d values; send one for each", len(blobs), len(values))
	}
	uploads := make([]*upload, len(blobs))
	for i, blob := range blobs {
		if uint64(values[i].Len()) != blob.Size {
			return errMismatch(blob.Sha256)
		}
		uploads[i] = &upload{value: values[i], sum: blob.Sha256}
	}
	for len(uploads) > 0 {
		count := 0
		for size := 0; count < min(len(uploads), pageSize) && size < smallAtOnce; count++ {
			size += min(uploads[count].value.Len(), maxSmallSize)
		}
		if err := s.store(ctx, uploads[:count], uploadGrace); err != nil {
			return err
		}
		clear(uploads[:count])
		uploads = uploads[count:]
	}
	return nil
}

func errMismatch(sum string) error {
	return pb.Errorf(pb.ErrInvalid, "the value for the blob %.12s… does not have that blob's size and SHA-256; it may have changed while it was sent", sum)
}

// store makes blobs of some uploads, all or none, and keeps them for a period.
func (s *Store) store(ctx context.Context, uploads []*upload, period time.Duration) (err error) {
	var drafts []*pb.StoredBlob
	for _, u := range uploads {
		if u.record = (&pb.StoredBlob{Size: uint64(u.value.Len())}); u.record.Size > maxSmallSize {
			u.record.Object, u.record.External = rand.Text(), s.external.backend != nil
			drafts = append(drafts, u.record)
			defer s.leases.take(draftKeys + u.record.Object)()
		}
	}
	if err := s.begin(ctx, drafts); err != nil {
		return err
	}
	writes, writing := errgroup.WithContext(ctx)
	writes.SetLimit(concurrency)
	for _, u := range uploads {
		writes.Go(func() error { return s.write(writing, u) })
	}
	if err = writes.Wait(); err == nil {
		err = s.commit(ctx, uploads, period)
	}
	if errors.Is(err, errHeldUp) { // The collector may have removed an object before this member had written it.
		for _, draft := range drafts {
			if backend, err := s.backendOf(ctx, draft); err == nil {
				_ = backend.Remove(ctx, draft.Object)
			}
		}
	}
	if err != nil {
		s.abandon(ctx, drafts)
	}
	return err
}

// begin records the objects that are about to be written, so that they are collected if this member dies.
func (s *Store) begin(ctx context.Context, drafts []*pb.StoredBlob) (err error) {
	for stale := len(drafts) > 0; stale && err == nil; {
		var binding string
		if drafts[0].External {
			if binding, err = s.external.claim(ctx); err != nil {
				return err
			}
		}
		err = s.db.Transact(ctx, func(t *records.Txn) error {
			if stale = drafts[0].External && string(t.Get(backendKey)) != binding; !stale {
				for _, draft := range drafts {
					keep(t, draftKeys+draft.Object, draft, 2*leaseTTL)
					t.Add(sizeKey, externalKibibytes(draft))
				}
			}
			return nil
		})
	}
	return err
}

// write reads an upload's value into its object, or into memory if it is small.
func (s *Store) write(ctx context.Context, u *upload) error {
	if u.record.Object == "" {
		var data bytes.Buffer
		err := u.copy(ctx, &data)
		u.data = data.Bytes()
		return err
	}
	backend, err := s.backendOf(ctx, u.record)
	if err != nil {
		return err
	}
	var unread error // The fault of the value, and not of the backend.
	err = backend.Write(ctx, u.record.Object, int64(u.record.Size), func(w io.Writer) (failure error) {
		err := u.copy(ctx, writerFunc(func(data []byte) (n int, _ error) {
			n, failure = w.Write(data)
			return n, failure
		}))
		if failure == nil {
			unread, failure = err, err
		}
		return failure
	})
	if unread != nil {
		return unread
	} else if u.record.External && errors.Is(err, engine.ErrFull) && !errors.Is(err, errOverCapacity) {
		s.external.refusedAt.Store(new(time.Now()))
	}
	return explain(backend, err)
}

// copy writes the value's data to w, and checks or learns its SHA-256.
func (u *upload) copy(ctx context.Context, w io.Writer) error {
	hash := sha256.New()
	if err := bulk.Copy(ctx, io.MultiWriter(w, hash), u.value); err != nil {
		return pb.CutOff(err, pb.FailoverSafe)
	}
	sum := hex.EncodeToString(hash.Sum(nil))
	if u.sum != "" && u.sum != sum {
		return errMismatch(u.sum)
	}
	u.sum = sum
	return nil
}

// commit makes blobs of the uploads that have been written.
func (s *Store) commit(ctx context.Context, uploads []*upload, period time.Duration) error {
	var keys []string
	for _, u := range uploads {
		if keys = append(keys, blobKeys+u.sum); u.record.Object != "" {
			keys = append(keys, draftKeys+u.record.Object)
		}
	}
	return s.db.Transact(ctx, func(t *records.Txn) error {
		t.Fetch(keys...)
		for _, u := range uploads {
			switch {
			case u.record.Object == "":
				t.Put(smallKeys+u.sum, records.Raw(u.data))
			case t.Has(draftKeys + u.record.Object):
				t.Remove(draftKeys + u.record.Object)
			default:
				return errHeldUp
			}
			earlier := load(t, blobKeys+u.sum)
			discard(t, earlier)
			u.record.KeptUntil = earlier.GetKeptUntil()
			keep(t, blobKeys+u.sum, u.record, period)
			schedule(t, u.sum, u.record)
		}
		return nil
	})
}

// abandon removes the objects of drafts that will not become blobs. What it cannot remove is collected later.
func (s *Store) abandon(ctx context.Context, drafts []*pb.StoredBlob) {
	var keys []string
	err := s.db.Transact(ctx, func(t *records.Txn) error {
		t.MarkUrgent()
		keys = nil
		for _, draft := range drafts {
			if t.Has(draftKeys + draft.Object) { // Otherwise it has been collected, or a commit that seemed to fail has taken it.
				t.Remove(draftKeys + draft.Object)
				discard(t, draft)
				keys = append(keys, discardKeys+draft.Object)
			}
		}
		return nil
	})
	for i := 0; i < len(keys) && err == nil; i++ {
		err = s.remove(ctx, keys[i])
	}
}
