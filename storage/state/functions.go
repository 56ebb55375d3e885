package state

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/jobs"
	"github.com/hotpin/hotpin/storage/records"
)

// PutFunctions stores functions in place of their earlier versions, all or none. Their bundles must have been put.
func (s *Store) PutFunctions(ctx context.Context, epoch uint64, token *pb.Sending, put *pb.PutFunctions) error {
	return s.transact(ctx, func(t txn) error {
		applied := alreadyApplied(t.Txn, token)
		for _, f := range put.Functions {
			if err := t.mayChange(epoch, applied, f.Name, put.Replaces[f.Name], f.RecordID()); err != nil {
				return err
			}
			if newest := cmp.Or(f.Canary, f); f.Dag == nil && !t.Has(uploadKeys+newest.Bundle) {
				return errNoBundle
			}
			t.putFunction(f)
		}
		return nil
	})
}

// DeleteFunction removes a function, if it is there, and cancels its waiting jobs in the same write.
func (s *Store) DeleteFunction(ctx context.Context, epoch uint64, token *pb.Sending, del *pb.DeleteFunction) (*pb.JobsChanged, error) {
	var purged jobs.Purged
	err := s.transact(ctx, func(t txn) error {
		if err := t.mayChange(epoch, alreadyApplied(t.Txn, token), del.Name, del.DeployId, 0); err != nil {
			return err
		}
		t.MarkUrgent()
		t.changeCatalog()
		t.Remove(functionKey(del.Name), learnedKeys+del.Name)
		purged = s.Jobs.Purge(t.Txn, del.Name, true)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return s.Jobs.CountPurged(ctx, purged)
}

// PurgeJobs cancels a function's waiting jobs.
func (s *Store) PurgeJobs(ctx context.Context, token *pb.Sending, function string) (*pb.JobsChanged, error) {
	var purged jobs.Purged
	err := s.transact(ctx, func(t txn) (err error) {
		t.MarkUrgent()
		if purged = nil; alreadyApplied(t.Txn, token) {
			return nil
		}
		if purged = s.Jobs.Purge(t.Txn, function, false); purged == nil {
			_, err = deployed(t.Txn, function)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return s.Jobs.CountPurged(ctx, purged)
}

func functionKey(name string) string { return functionKeys + name }

// deployed returns a function, or an error that says why there is none.
func deployed(t *records.Txn, name string) (*pb.Function, error) {
	if f := records.Load[pb.Function](t, functionKey(name)); f != nil {
		return f, nil
	} else if t.Damaged(functionKey(name)) {
		return nil, errors.New(describeDamage(functionKey(name)))
	}
	var known []string
	for key := range t.Under(functionKeys) {
		known = append(known, records.LastPart(key))
	}
	return nil, pb.NotFound(name, known)
}

// mayChange checks that the stored function has the record id from. It may also have the id to, since
// an earlier attempt may have made this change. applied is true if the store has a record of such an attempt.
func (t txn) mayChange(epoch uint64, applied bool, name string, from, to uint64) error {
	if err := t.fence(epoch); err != nil {
		return err
	}
	switch stored := records.Load[pb.Function](t.Txn, functionKey(name)).RecordID(); {
	case stored == to, t.Damaged(functionKey(name)):
	case applied:
		return pb.Errorf(pb.ErrConflict, "this request was sent more than once, and has already changed %s; `hotpin events` shows how", name)
	case stored != from:
		return pb.Errorf(pb.ErrConflict, "%s has just been changed in the store; try again", name)
	}
	return nil
}

func (t txn) putFunction(f *pb.Function) {
	t.Put(functionKey(f.Name), f)
	t.changeCatalog()
}

// changeCatalog makes the leader read the functions again.
func (t txn) changeCatalog() { t.Put(catalogKey, records.Raw(rand.Text())) }

// Functions returns every function, in order of name, except any whose record is damaged.
func (s *Store) Functions(ctx context.Context) (all []*pb.Function, err error) {
	err = s.transact(ctx, func(t txn) error {
		all = t.functions()
		return nil
	})
	return all, err
}

func (t txn) functions() (all []*pb.Function) {
	keys := slices.Collect(t.Under(functionKeys))
	for i, value := range t.Peek(keys...) {
		if f := records.Decode[pb.Function](t.Txn, keys[i], value); f != nil {
			all = append(all, f)
		}
	}
	return all
}
