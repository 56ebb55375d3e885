package state

import (
	"context"
	"slices"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/records"
)

// secretKeys are apart from the entries, so no key of the key-value store names a secret.
const secretKeys = pb.SecretsCursor

// Secrets keeps the values that functions get as variables.
type Secrets struct{ store *Store }

// Put stores a secret in place of its earlier value, or removes it.
func (s Secrets) Put(ctx context.Context, epoch uint64, token *pb.Sending, put *pb.PutSecret) error {
	name, revision := put.Secret.GetName(), put.Secret.GetRevision()
	return s.store.transact(ctx, func(t txn) error {
		t.MarkUrgent() // A password that has leaked must be replaced even in a full store.
		applied := alreadyApplied(t.Txn, token)
		switch stored := records.Load[pb.Secret](t.Txn, secretKeys+name).GetRevision(); {
		case stored == revision, t.Damaged(secretKeys + name):
		case applied:
			return pb.Errorf(pb.ErrConflict, "this request was sent more than once, and the secret %s has been changed again since; see `hotpin secret list`", name)
		case stored != put.Replaces:
			return pb.Errorf(pb.ErrConflict, "the secret %s has just been changed in the store; try again", name)
		}
		if t.changeCatalog(); revision == 0 {
			t.Remove(secretKeys + name)
		} else {
			t.Put(secretKeys+name, put.Secret)
		}
		return t.fence(epoch)
	})
}

// All returns every secret with its value, in order of name, except any whose record is damaged.
func (s Secrets) All(ctx context.Context) (all []*pb.Secret, err error) {
	err = s.store.transact(ctx, func(t txn) error {
		all = nil
		keys := slices.Collect(t.Under(secretKeys))
		for i, value := range t.Peek(keys...) {
			if secret := records.Decode[pb.Secret](t.Txn, keys[i], value); secret != nil {
				all = append(all, secret)
			}
		}
		return nil
	})
	return all, err
}

func (t txn) backUpSecret(name string) (_ *pb.BackupEntry, damage string) {
	if secret := records.Load[pb.Secret](t.Txn, secretKeys+name); secret != nil {
		return &pb.BackupEntry{Kind: &pb.BackupEntry_Secret{Secret: secret}}, ""
	} else if t.Damaged(secretKeys + name) {
		return nil, describeDamage(secretKeys + name)
	}
	return nil, ""
}

// importSecret keeps a value that the store has already, so that a restore does not bring back a password that was rotated.
func (t txn) importSecret(secret *pb.Secret) error {
	if (&pb.SetSecret{Name: secret.GetName(), Value: secret.GetValue()}).Validate() != nil || secret.Revision == 0 {
		return pb.Errorf(pb.ErrInvalid, "the secret %.128q in the backup is damaged; use another backup", secret.GetName())
	}
	if records.Load[pb.Secret](t.Txn, secretKeys+secret.Name) == nil {
		t.Put(secretKeys+secret.Name, secret)
		t.changeCatalog()
	}
	return nil
}
