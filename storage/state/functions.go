package state

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/hotpin/hotpin/internal/bundle"
	pb "github.com/hotpin/hotpin/messages"
)

var errNoBundle = pb.Errorf(pb.ErrNotFound, "the bundle is missing from storage or damaged; deploy again")

// PutFunctions stores functions in place of their earlier versions, all or none. Their bundles must be there.
func (s *Store) PutFunctions(ctx context.Context, epoch uint64, sending *pb.Sending, put *pb.PutFunctions) error {
	return s.transact(ctx, func(t *txn) error {
		overtaken := t.isOvertaken(sending)
		for _, f := range put.Functions {
			if err := t.mayChange(epoch, overtaken, f.Name, put.Replaces[f.Name], f.DeployId); err != nil {
				return err
			}
			if f.Dag == nil && t.get(uploadKeys+f.Bundle) == nil {
				return errNoBundle
			}
			t.putFunction(f)
		}
		return nil
	})
}

// DeleteFunction removes a function, if it is there.
func (s *Store) DeleteFunction(ctx context.Context, epoch uint64, sending *pb.Sending, del *pb.DeleteFunction) error {
	return s.transact(ctx, func(t *txn) error {
		if err := t.mayChange(epoch, t.isOvertaken(sending), del.Name, del.DeployId, 0); err != nil {
			return err
		}
		t.put(catalogKey, raw(rand.Text()))
		t.remove(functionKeys + del.Name)
		t.remove(learnedKeys + del.Name)
		return nil
	})
}

// mayChange checks that a function is at one deploy or, if the change is a repeat, at the one that it leads to.
func (t *txn) mayChange(epoch uint64, overtaken bool, name string, from, to uint64) error {
	if err := t.fence(epoch); err != nil {
		return err
	}
	switch stored := load[pb.Function](t, functionKeys+name).GetDeployId(); {
	case stored == to:
	case overtaken:
		return pb.Errorf(pb.ErrConflict, "another sending of this request has already changed %s; `hotpin events` shows how", name)
	case stored != from:
		return pb.Errorf(pb.ErrConflict, "%s has just been changed in the store; try again", name)
	}
	return nil
}

func (t *txn) putFunction(f *pb.Function) {
	t.put(functionKeys+f.Name, f)
	t.put(catalogKey, raw(rand.Text()))
}

// Functions returns every function, by name.
func (s *Store) Functions(ctx context.Context) (all []*pb.Function, err error) {
	err = s.transact(ctx, func(t *txn) error {
		all = t.functions()
		return nil
	})
	return all, err
}

func (t *txn) functions() (all []*pb.Function) {
	keys := t.under(functionKeys)
	for i, sealed := range t.peek(keys...) {
		if sealed != nil {
			all = append(all, decode[pb.Function](t, keys[i], t.unseal(keys[i], sealed)))
		}
	}
	return all
}

// PutBundle stores an archive under its digest.
func (s *Store) PutBundle(ctx context.Context, archive []byte) error {
	return s.transact(ctx, func(t *txn) error {
		t.putBundle(archive)
		return nil
	})
}

// putBundle writes even an archive that is there, so that deploying again mends a damaged one.
func (t *txn) putBundle(archive []byte) {
	digest := bundle.Digest(archive)
	t.put(bundleKeys+digest, raw(archive))
	t.put(uploadKeys+digest, raw(stamp(t.now())))
}

// Bundle returns an archive, or an error that is [pb.ErrNotFound].
func (s *Store) Bundle(ctx context.Context, digest string) (archive []byte, err error) {
	err = s.transact(ctx, func(t *txn) error {
		if archive = t.bundle(digest); archive == nil {
			return errNoBundle
		}
		return nil
	})
	return archive, err
}

// bundle returns nil for one that is missing or damaged, since the remedy is the same.
func (t *txn) bundle(digest string) []byte {
	archive, _ := unseal(bundleKeys+digest, t.peek(bundleKeys + digest)[0])
	return archive
}

// PruneBundles drops the bundles that no function uses, that keep does not name, and that were last put over grace ago.
func (s *Store) PruneBundles(ctx context.Context, keep []string, grace time.Duration) error {
	return s.transact(ctx, func(t *txn) error {
		t.fetch(catalogKey) // So that a function stored meanwhile makes this start again.
		used := map[string]bool{}
		for _, digest := range keep {
			used[digest] = true
		}
		for _, f := range t.functions() {
			used[f.GetBundle()], used[f.GetPrevious().GetBundle()] = true, true
		}
		for _, key := range t.under(uploadKeys) {
			if digest := lastPart(key); !used[digest] && string(t.get(key)) < stamp(t.now().Add(-grace)) {
				t.remove(key)
				t.remove(bundleKeys + digest)
			}
		}
		return nil
	})
}
