package jobs

import (
	"cmp"
	"context"
	"errors"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/engine"
	"github.com/hotpin/hotpin/storage/records"
)

// A purge takes effect in one small write, however many jobs wait. It marks the
// function's queue as purged, and new jobs join another. From then on a waiting job
// of the old queue reads as cancelled, and so do that queue's counters of waiting
// jobs, which no longer change. [Store.SweepPurged] rewrites the records later.

// Purged is the queues that a purge cancelled.
type Purged []queue

// Purge cancels all of a function's waiting jobs, as part of another transaction.
func (s *Store) Purge(within *records.Txn, function string, deleted bool) (purged Purged) {
	t := s.within(within)
	names := []string{string(t.Get(currentKeys + function))}
	for key := range t.Under(scope(countKeys, function)) { // There is a second queue if the name of the first was damaged.
		names = append(names, part(key, 3))
	}
	for _, name := range names {
		if q := (queue{function, name}); name != "" && !t.Has(q.purgeKey()) {
			t.Put(q.purgeKey(), &pb.Purge{Time: timestamppb.New(t.Now()), Deleted: deleted})
			purged = append(purged, q)
		}
	}
	t.Remove(currentKeys + function)
	return purged
}

// CountPurged says how many jobs a purge cancelled, once its transaction has been committed.
func (s *Store) CountPurged(ctx context.Context, purged Purged) (changed *pb.JobsChanged, err error) {
	err = s.transact(ctx, func(t txn) error {
		changed = &pb.JobsChanged{}
		for _, q := range purged {
			counts := t.Counts(q.counter(countReady), q.counter(countDelayed), q.counter(countRunning))
			changed.Changed += uint32(counts[0] + counts[1])
			changed.Running += uint32(counts[2])
		}
		return nil
	})
	return changed, err
}

// afterPurge returns a cancelled copy of a job that waits in a purged queue. It returns any other job as it is.
func (t txn) afterPurge(job *pb.DurableCall) *pb.DurableCall {
	if job.GetState() != pb.DurableWaiting || !t.Has(queueOf(job).purgeKey()) {
		return job
	}
	purge := cmp.Or(records.Load[pb.Purge](t.Txn, queueOf(job).purgeKey()), &pb.Purge{Time: timestamppb.New(t.Now())})
	failure := &pb.Error{Code: pb.ErrCancelled}
	if purge.Deleted {
		failure.Code = pb.ErrNotFound
	}
	job = proto.CloneOf(job)
	job.Cancelled = true
	markEnded(job, purge.Time.AsTime(), failure)
	return job
}

// errorOf returns the error in a job's record, or nil. That of a purged job is stored with
// no message, so that rewriting a million of them in a full store does not take more room.
func errorOf(job *pb.DurableCall) *pb.Error {
	switch {
	case !job.Cancelled || job.Error.GetMessage() != "":
		return job.Error
	case job.Error.GetCode() == pb.ErrNotFound:
		return pb.Errorf(pb.ErrNotFound, "%s was deleted while this job waited", job.Function)
	default:
		return pb.Errorf(pb.ErrCancelled, "the waiting jobs of %s were purged", job.Function)
	}
}

// SweepPurged rewrites some of the records of purged jobs, and reports whether there may be more.
// In a full store it drops their arguments too, since a purge is how a user makes room.
func (s *Store) SweepPurged(ctx context.Context) (more bool, err error) {
	err = s.transact(ctx, func(t txn) error {
		more = t.sweep(records.PageSize, false) == records.PageSize
		return nil
	})
	if errors.Is(err, engine.ErrFull) {
		return s.clean(ctx, func(t txn, limit int) int { return t.sweep(limit, true) })
	}
	return more && err == nil, err
}

// sweep rewrites up to limit records, of jobs or of purges that have no jobs left, and returns how many.
func (t txn) sweep(limit int, dropArguments bool) (swept int) {
	for key := range t.Under(purgeKeys) {
		q := parseQueue(key)
		keys := t.First(q.prefix(), limit-swept)
		if !t.Has(key) { // Another storage member has just finished it.
			continue
		}
		for _, record := range t.records(keys) {
			job := t.afterPurge(record)
			job.ArgumentsDropped = job.ArgumentsDropped || dropArguments
			t.save(job)
			swept++
		}
		if len(keys) == 0 && t.index.closePurge(q) {
			swept++
		}
		if swept == limit {
			break
		}
	}
	return swept
}
