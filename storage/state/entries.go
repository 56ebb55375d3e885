package state

import (
	"context"
	"crypto/rand"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/hotpin/hotpin/messages"
)

// Put stores a value under a key.
func (s *Store) Put(ctx context.Context, sending *pb.Sending, put *pb.Put, values []*pb.Value) error {
	if err := put.Validate(values); err != nil {
		return err
	}
	return s.transact(ctx, func(t *txn) error {
		if t.isOvertaken(sending) {
			return nil
		}
		entry := &pb.Entry{Key: put.Key, Version: rand.Text()}
		if ttl := put.TTLOrDefault(); ttl > 0 {
			entry.Expires = timestamppb.New(t.now().Add(ttl))
		}
		t.putEntry(entry, &pb.Message{Values: values})
		return nil
	})
}

// Get returns an entry and, unless the asker has that version, its value.
func (s *Store) Get(ctx context.Context, get *pb.Get) (entry *pb.Entry, values []*pb.Value, err error) {
	if err := pb.ValidateKey(get.Key); err != nil {
		return nil, nil, err
	}
	err = s.transact(ctx, func(t *txn) error {
		if entry = t.entry(get.Key); entry != nil && entry.Version != get.UnlessVersion {
			var payload []byte
			entry, payload = loadWithPayload[pb.Entry](t, entryKeys+get.Key, valueKeys+get.Key)
			values = decode[pb.Message](t, valueKeys+get.Key, payload).GetValues()
		}
		if !t.isLive(entry) {
			return pb.NoEntry(get.Key)
		}
		t.toWall(entry.Expires)
		return nil
	})
	return entry, values, err
}

// Delete removes an entry, if it is there.
func (s *Store) Delete(ctx context.Context, sending *pb.Sending, key string) error {
	if err := pb.ValidateKey(key); err != nil {
		return err
	}
	return s.transact(ctx, func(t *txn) error {
		if !t.isOvertaken(sending) {
			t.removeEntry(key)
		}
		return nil
	})
}

// ListKeys returns a page of keys, which may be empty without being the last.
func (s *Store) ListKeys(ctx context.Context, list *pb.ListKeys) (page *pb.KeyPage, err error) {
	err = s.transact(ctx, func(t *txn) error {
		page = &pb.KeyPage{}
		keys := t.between(entryKeys+max(list.Prefix, list.Cursor), pastAll(entryKeys+list.Prefix), pageSize+1)
		if len(keys) > pageSize {
			keys, page.Cursor = keys[:pageSize], strings.TrimPrefix(keys[pageSize], entryKeys)
		}
		t.fetch(keys...)
		for _, key := range keys {
			if entry := load[pb.Entry](t, key); t.isLive(entry) && !pb.IsObject(entry.Key) {
				page.Keys = append(page.Keys, entry.Key)
			}
		}
		return nil
	})
	return page, err
}

func (t *txn) entry(key string) *pb.Entry { return load[pb.Entry](t, entryKeys+key) }

func (t *txn) isLive(entry *pb.Entry) bool {
	return entry != nil && (entry.Expires == nil || t.now().Before(entry.Expires.AsTime()))
}

func lapseKey(entry *pb.Entry) string {
	return lapseKeys + stamp(entry.Expires.AsTime()) + "/" + entry.Key
}

func (t *txn) putEntry(entry *pb.Entry, payload encoder) {
	t.removeEntry(entry.Key)
	t.put(entryKeys+entry.Key, entry)
	t.put(valueKeys+entry.Key, payload)
	if entry.Expires != nil {
		t.put(lapseKey(entry), raw{})
	}
}

func (t *txn) removeEntry(key string) {
	entry := t.entry(key)
	if entry == nil {
		return
	}
	t.remove(entryKeys + key)
	t.remove(valueKeys + key)
	if entry.Expires != nil {
		t.remove(lapseKey(entry))
	}
}

// forgetLapsed removes some of the entries that have expired, and returns how many.
func (t *txn) forgetLapsed() (removed int) {
	for _, lapse := range t.between(lapseKeys, lapseKeys+stamp(t.now()), pageSize) {
		if _, key, _ := strings.Cut(strings.TrimPrefix(lapse, lapseKeys), "/"); !t.isLive(t.entry(key)) {
			t.removeEntry(key)
			removed++
		}
	}
	return removed
}
