package state

import (
	"context"
	"crypto/rand"
	"slices"

	"github.com/hotpin/hotpin/internal/base/limit"
	"github.com/hotpin/hotpin/internal/cluster/idempotency"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/records"
)

// CreateAccessKey stores an access key. It is safe to repeat, and a late repeat does not bring back a key that has been revoked.
func (s *Store) CreateAccessKey(ctx context.Context, key *pb.AccessKey) error {
	return s.transact(ctx, func(t txn) error {
		t.Confirm()
		if t.Has(revokedKeys + key.GetSha256()) {
			return pb.Errorf(pb.ErrConflict, "that key has been revoked; create another")
		}
		return t.addAccessKey(key)
	})
}

func (t txn) importAccessKey(key *pb.AccessKey) error {
	if t.Has(revokedKeys + key.GetSha256()) {
		return nil
	}
	return t.addAccessKey(key)
}

func (t txn) addAccessKey(key *pb.AccessKey) error {
	if err := key.Validate(); err != nil {
		return err
	}
	t.Fetch(accessRevisionKey, accessKeys+key.Name) // The revision makes the change depend on the count below.
	switch stored := records.Load[pb.AccessKey](t.Txn, accessKeys+key.Name); {
	case stored.GetSha256() == key.Sha256:
		return nil
	case stored != nil:
		return pb.Errorf(pb.ErrConflict, "another key is named %s; remove that one with `hotpin keys revoke %[1]s`, or use another name", key.Name)
	case len(t.First(accessKeys, limit.AccessKeys)) == limit.AccessKeys:
		return pb.Errorf(pb.ErrInvalid, "the cluster has %d keys, which is the limit; revoke those that are not in use", limit.AccessKeys)
	}
	t.Put(accessKeys+key.Name, key)
	t.changeAccessRevision()
	return nil
}

// RevokeAccessKey removes an access key, even from a full store. It keeps the key's hash, so that no restore brings the key back.
func (s *Store) RevokeAccessKey(ctx context.Context, token *pb.Sending, name string) error {
	return s.transact(ctx, func(t txn) error {
		t.MarkUrgent()
		switch applied, exists := alreadyApplied(t.Txn, token), t.Has(accessKeys+name); {
		case applied, !exists && idempotency.MayBeDone(token):
			return nil
		case !exists:
			return pb.Errorf(pb.ErrNotFound, "no key is named %.200q; `hotpin keys list` shows them", name)
		}
		if key := records.Load[pb.AccessKey](t.Txn, accessKeys+name); key != nil {
			t.Put(revokedKeys+key.Sha256, records.Raw{})
		}
		t.Remove(accessKeys + name)
		t.changeAccessRevision()
		return nil
	})
}

// changeAccessRevision makes the schedulers read the access keys again.
func (t txn) changeAccessRevision() { t.Put(accessRevisionKey, records.Raw(rand.Text())) }

// AccessKeys returns every access key, except any whose record is damaged.
func (s *Store) AccessKeys(ctx context.Context, ask *pb.ListAccessKeys) (list *pb.AccessKeyList, err error) {
	err = s.transact(ctx, func(t txn) error {
		// The revision is read first, so a change during the listing is seen by the next one.
		list = &pb.AccessKeyList{Revision: string(t.Get(accessRevisionKey))}
		if list.Unchanged = list.Revision != "" && list.Revision == ask.GetKnownRevision(); list.Unchanged {
			return nil
		}
		keys := slices.Collect(t.Under(accessKeys))
		for i, value := range t.Peek(keys...) {
			if key := records.Decode[pb.AccessKey](t.Txn, keys[i], value); key != nil {
				list.Keys = append(list.Keys, key)
			}
		}
		return nil
	})
	return list, err
}

func (t txn) backUpAccessKey(name string) (_ *pb.BackupEntry, damage string) {
	if key := records.Load[pb.AccessKey](t.Txn, accessKeys+name); key != nil {
		return &pb.BackupEntry{Kind: &pb.BackupEntry_AccessKey{AccessKey: key}}, ""
	} else if t.Damaged(accessKeys + name) {
		return nil, describeDamage(accessKeys + name)
	}
	return nil, ""
}
