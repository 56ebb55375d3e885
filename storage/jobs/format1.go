package jobs

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/engine"
	"github.com/hotpin/hotpin/storage/records"
)

// Format 1 kept jobs under these keys, none of which format 2 uses. Its payload/ID
// held a job's arguments until the job ended, and then its response.
const (
	oldJobKeys    = "call/"   // call/ID, a hotpin.v1.DurableCall
	oldQueueKeys  = "queue/"  // queue/FUNCTION/TIME/ID
	oldClaimKeys  = "claim/"  // claim/INCARNATION/ID
	oldExpiryKeys = "expiry/" // expiry/TIME/ID
)

// migrationGrowth is about how many more bytes a job takes in format 2, on either engine.
const migrationGrowth = 1024

// PrepareMigration removes the jobs that have expired from a store of format 1, and leaves
// it in that format. It returns about how much more room the others will take.
func (s *Store) PrepareMigration(ctx context.Context) (bytes int64, err error) {
	for more := true; more; {
		if more, err = s.clean(ctx, txn.removeOldExpired); err != nil {
			return 0, err
		}
	}
	err = s.transact(ctx, func(t txn) error {
		for range t.Under(oldJobKeys) {
			bytes += migrationGrowth
		}
		return nil
	})
	return bytes, err
}

// Migrate takes the next step in converting jobs from format 1. It returns how many it converted,
// and reports whether there may be more steps. A step is one transaction, and the keys that
// are left say what remains to be done, so any storage member can go on after an interruption.
func (s *Store) Migrate(ctx context.Context, pageSize int) (converted int, more bool, err error) {
	for _, limit := range []int{pageSize, 16} { // A small step needs little spare room.
		err = s.transact(ctx, func(t txn) error {
			converted = t.convertPage(limit)
			more = converted > 0 || t.index.removeOldIndexes(limit)
			return nil
		})
		if !errors.Is(err, engine.ErrFull) {
			break
		}
	}
	return converted, more && err == nil, err
}

// removeOldIndexes removes some keys of format 1's indexes, and reports whether there may be more.
func (x index) removeOldIndexes(limit int) (more bool) {
	x.txn.MarkUrgent()
	for _, prefix := range []string{oldQueueKeys, oldClaimKeys, oldExpiryKeys} {
		keys := x.txn.First(prefix, limit)
		x.txn.Remove(keys...)
		more = more || len(keys) == limit
	}
	return more
}

func (t txn) removeOldExpired(limit int) int {
	keys := t.index.untilNow(oldExpiryKeys, limit)
	for _, key := range keys {
		if id := idIn(key); records.Load[pb.DurableCall](t.Txn, oldJobKeys+id).GetState() == pb.DurableEnded && t.Has(key) {
			t.Remove(oldJobKeys+id, payloadKeys+id)
		}
		t.Remove(key)
	}
	return len(keys)
}

// convertPage converts some jobs, and returns how many.
func (t txn) convertPage(limit int) int {
	keys := t.First(oldJobKeys, limit)
	var ids, payloadsOf []string
	var page []*pb.DurableCall
	var size uint64
	t.Fetch(keys...)
	for _, key := range keys {
		if size >= pb.BatchSize {
			break
		}
		job := records.Load[pb.DurableCall](t.Txn, key)
		ids, page = append(ids, idIn(key)), append(page, job)
		payloadsOf, size = append(payloadsOf, payloadKeys+idIn(key)), size+job.GetSize()
	}
	t.fetch(ids)
	payloads := t.Peek(payloadsOf...)
	for i, job := range page {
		if job != nil {
			t.insert(job, t.upgrade(job, payloads[i]))
		} else if t.Damaged(keys[i]) {
			t.salvageOld(ids[i])
		}
		t.Remove(keys[i])
	}
	return len(page)
}

// upgrade fills in what a record of format 1 lacks. If the job has ended, it returns the job's response, which was its payload.
func (t txn) upgrade(job *pb.DurableCall, payload []byte) (response []byte) {
	submitted := job.Due.AsTime() // Format 1 did not keep the time of the submit, and this is the nearest.
	if submitted.After(t.Now()) {
		submitted = t.Now()
	}
	job.Submitted, job.Changed = timestamppb.New(submitted), timestamppb.New(submitted)
	ended := job.Expires.AsTime().Add(-job.ResultTtl.AsDuration())
	if job.ResultTtl.AsDuration() == pb.DefaultResultTTL { // Format 1 does not tell the default from the same value given.
		job.ResultTtl = nil
	}
	if job.State != pb.DurableEnded {
		job.Delayed, job.Objects = job.Due.AsTime().After(t.Now()), objectsIn(payload)
		if _, err := t.function(job.Function); errors.Is(err, pb.ErrNotFound) {
			job.Cancelled = true
			markEnded(job, t.Now(), &pb.Error{Code: pb.ErrNotFound})
		}
		return nil
	}

	job.Size, job.ArgumentsDropped = 0, true
	var outcome pb.Message
	if outcome.UnmarshalVT(payload) != nil || outcome.GetResponse() == nil {
		job.Damaged = true
		markEnded(job, ended, pb.Errorf(pb.ErrInvalid, "the job's outcome was damaged in the store"))
		return nil
	}
	failure := outcome.GetResponse().GetError()
	job.Cancelled = failure.GetCode() == pb.ErrCancelled || failure.GetCode() == pb.ErrNotFound
	if !job.Cancelled && failure.GetCode() != pb.ErrCrashed && failure.GetCode() != pb.ErrLoadFailed {
		job.Attempt++ // Format 1 did not count the attempt that gave the outcome.
	}
	markEnded(job, ended, failure)
	job.ResponseSize = uint64(len(payload))
	return payload
}

// salvageOld puts a failed job in the place of a damaged record of format 1. Only a waiting job's function is known, from its queue.
func (t txn) salvageOld(id string) {
	job, group := t.unknownJob(id), ""
	for key := range t.Under(oldQueueKeys) {
		if strings.HasSuffix(key, "/"+id) {
			job.Function, group = part(key, 1), groupOpen
		}
	}
	t.failWithoutRecord(job, group)
}
