package state

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/blobs"
	"github.com/hotpin/hotpin/storage/records"
)

// Put stores a value under a key. It reads a large value in parts, and does not release it.
func (s *Store) Put(ctx context.Context, token *pb.Sending, put *pb.Put, values []*pb.Value) error {
	if err := put.Validate(values); err != nil {
		return err
	}
	stored, err := s.Blobs.PutValues(ctx, values)
	if err != nil {
		return err
	}
	return s.transact(ctx, func(t txn) error {
		if alreadyApplied(t.Txn, token) {
			return nil
		}
		entry := &pb.Entry{Key: put.Key, Version: rand.Text()}
		if ttl := put.TTLOrDefault(); ttl > 0 {
			entry.Expires = timestamppb.New(t.Now().Add(ttl))
		}
		t.putEntry(entry, &pb.Message{Values: stored})
		return blobs.HoldValues(t.Txn, valueKeys+put.Key, stored)
	})
}

// Get returns an entry and, unless the caller has that version, its value. The caller must release the value.
func (s *Store) Get(ctx context.Context, get *pb.Get) (*pb.Entry, []*pb.Value, error) {
	if err := pb.ValidateKey(get.Key); err != nil {
		return nil, nil, err
	}
	for lostVersion := ""; ; {
		entry, stored, err := s.getStored(ctx, get)
		if err != nil {
			return nil, nil, err
		}
		values, err := s.Blobs.GetValues(ctx, stored)
		if !errors.Is(err, pb.ErrLost) {
			return entry, values, err
		} else if entry.Version == lostVersion {
			return nil, nil, pb.Errorf(pb.ErrLost, "%s", describeDamage(entryKeys+get.Key))
		}
		lostVersion = entry.Version // It may just have been replaced, and its blob collected.
	}
}

// getStored is Get with large values in the form that is stored.
func (s *Store) getStored(ctx context.Context, get *pb.Get) (entry *pb.Entry, values []*pb.Value, err error) {
	err = s.transact(ctx, func(t txn) error {
		if entry = t.entry(get.Key); entry != nil && entry.Version != get.UnlessVersion {
			var payload []byte
			entry, payload = t.entryWithValue(get.Key)
			values = records.Decode[pb.Message](t.Txn, valueKeys+get.Key, payload).GetValues()
		}
		switch {
		case t.Damaged(entryKeys+get.Key, valueKeys+get.Key):
			return pb.Errorf(pb.ErrLost, "%s", describeDamage(entryKeys+get.Key))
		case !t.isLive(entry):
			return pb.NoEntry(get.Key)
		case t.hasExpired(entry):
			entry.Expires = timestamppb.New(t.Now().Add(overdueCopyTTL))
		}
		t.ToWall(entry.Expires)
		return nil
	})
	return entry, values, err
}

// Delete removes an entry, if it is there. An object that a job needs is removed once none does.
func (s *Store) Delete(ctx context.Context, token *pb.Sending, key string) error {
	if err := pb.ValidateKey(key); err != nil {
		return err
	}
	return s.transact(ctx, func(t txn) error {
		t.MarkUrgent()
		switch {
		case alreadyApplied(t.Txn, token):
		case t.neededByJob(key) && t.entry(key) != nil:
			t.expire(t.entry(key))
		default:
			t.removeEntry(key)
		}
		return nil
	})
}

// ListKeys returns a page of keys, which may be empty without being the last.
func (s *Store) ListKeys(ctx context.Context, list *pb.ListKeys) (page *pb.KeyPage, err error) {
	err = s.transact(ctx, func(t txn) error {
		page = &pb.KeyPage{}
		keys := t.Between(entryKeys+max(list.Prefix, list.Cursor), records.PastAll(entryKeys+list.Prefix), records.PageSize+1)
		if len(keys) > records.PageSize {
			keys, page.Cursor = keys[:records.PageSize], strings.TrimPrefix(keys[records.PageSize], entryKeys)
		}
		t.Fetch(keys...)
		for _, key := range keys {
			if name := strings.TrimPrefix(key, entryKeys); !pb.IsObject(name) && (t.isLive(t.entry(name)) || t.Damaged(key)) {
				page.Keys = append(page.Keys, name)
			}
		}
		return nil
	})
	return page, err
}

func (t txn) entry(key string) *pb.Entry { return records.Load[pb.Entry](t.Txn, entryKeys+key) }

// entryWithValue reads an entry and its value at one moment, since they change together.
func (t txn) entryWithValue(key string) (*pb.Entry, []byte) {
	values := t.Peek(entryKeys+key, valueKeys+key)
	if values[0] != nil && values[1] == nil {
		t.NoteDamage(valueKeys + key)
	}
	return records.Decode[pb.Entry](t.Txn, entryKeys+key, values[0]), values[1]
}

func (t txn) isLive(entry *pb.Entry) bool {
	return entry != nil && (!t.hasExpired(entry) || t.neededByJob(entry.Key))
}

func (t txn) hasExpired(entry *pb.Entry) bool {
	return entry.Expires != nil && !t.Now().Before(entry.Expires.AsTime())
}

func expiryKey(entry *pb.Entry) string {
	return expiryKeys + records.Stamp(entry.Expires.AsTime()) + "/" + entry.Key
}

func (t txn) putEntry(entry *pb.Entry, payload records.Encoder) {
	t.removeEntry(entry.Key)
	t.Put(entryKeys+entry.Key, entry)
	t.Put(valueKeys+entry.Key, payload)
	if entry.Expires != nil {
		t.Put(expiryKey(entry), records.Raw{})
	}
}

func (t txn) removeEntry(key string) {
	t.Fetch(entryKeys+key, blobs.HolderKey(valueKeys+key))
	blobs.Release(t.Txn, valueKeys+key)
	if entry := t.entry(key); entry.GetExpires() != nil {
		t.Remove(expiryKey(entry))
	}
	if t.Has(entryKeys + key) {
		t.Remove(entryKeys+key, valueKeys+key, claimedKeys+key)
	}
}

// removeExpired removes some of the entries that have expired, and reports whether there may be more.
func (s *Store) removeExpired(ctx context.Context) (more bool, err error) {
	return s.db.Clean(ctx, func(within *records.Txn, limit int) int {
		t := txn{within}
		keys := t.Between(expiryKeys, expiryKeys+records.Stamp(t.Now()), limit)
		for _, expiry := range keys {
			if _, key, _ := strings.Cut(strings.TrimPrefix(expiry, expiryKeys), "/"); !t.isLive(t.entry(key)) {
				t.removeEntry(key)
			}
			t.Remove(expiry) // The entry may be live, or a damaged one may have left this key behind.
		}
		return len(keys)
	})
}
