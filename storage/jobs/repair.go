package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/blobs"
	"github.com/hotpin/hotpin/storage/records"
)

// unknownFunction stands for the function of a damaged job that no key names. No function can have this name.
const unknownFunction = "?"

// errDamaged ends a transaction that has met a damaged job.
var errDamaged = errors.New("the job is damaged in the store, and could not be set aside yet; try again")

// transactRepairing is transact for a request about particular jobs. If a job is damaged, it is repaired, and the request sees it as failed.
func (s *Store) transactRepairing(ctx context.Context, change func(txn) error) error {
	if err := s.transact(ctx, change); !errors.Is(err, errDamaged) {
		return err
	}
	if err := s.repairJobs(ctx); err != nil {
		return err
	}
	return s.transact(ctx, change)
}

// Repair deals with the damage that has been found. A damaged job becomes a failed one
// that says what happened, and stays marked until it is retried, is cancelled or expires. A damaged counter is counted afresh.
func (s *Store) Repair(ctx context.Context) error {
	if err := s.repairJobs(ctx); err != nil {
		return err
	}
	for _, function := range slices.Compact(s.damagedUnder(countKeys)) {
		err := s.transact(ctx, func(t txn) error {
			t.MarkUrgent()
			t.index.recount(function)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// damagedUnder returns the id or the function that follows a prefix in each damaged key with that prefix.
func (s *Store) damagedUnder(prefix string) (names []string) {
	for _, key := range s.db.Damaged() {
		if strings.HasPrefix(key, prefix) {
			names = append(names, part(key, 1))
		}
	}
	return names
}

func (s *Store) repairJobs(ctx context.Context) error {
	lost := s.damagedUnder(jobKeys)
	indexed, err := s.findIndexKeys(ctx, lost)
	if err != nil {
		return err
	}
	for _, id := range slices.Concat(lost, s.damagedUnder(payloadKeys), s.damagedUnder(responseKeys)) {
		err := s.transact(ctx, func(t txn) error {
			t.MarkUrgent()
			if job := t.job(id); job != nil {
				t.repairAttachments(job)
			} else if keys, isLost := indexed[id]; isLost && t.record(id) == nil {
				t.salvage(id, keys)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// findIndexKeys reads every index for the keys of some jobs, since their records no longer say which those are.
func (s *Store) findIndexKeys(ctx context.Context, ids []string) (found map[string][]string, err error) {
	if len(ids) == 0 {
		return nil, nil
	}
	err = s.transact(ctx, func(t txn) error {
		found = map[string][]string{}
		for _, id := range ids {
			found[id] = nil
		}
		for _, prefix := range []string{listKeys, waitingKeys, delayedKeys, runningKeys, endedKeys, damagedKeys, useKeys} {
			for key := range t.Under(prefix) {
				if keys, wanted := found[idIn(key)]; wanted {
					found[idIn(key)] = append(keys, key)
				}
			}
		}
		return nil
	})
	return found, err
}

// salvage puts a failed job in the place of a record that is damaged or missing. It learns what it can from the job's index keys.
func (t txn) salvage(id string, keys []string) {
	keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !t.Has(key) })
	if len(keys) == 0 && !t.Has(jobKeys+id) {
		return
	}
	job, group := t.infer(id, keys)
	t.Remove(keys...)
	for _, key := range keys {
		if strings.HasPrefix(key, useKeys) {
			t.uses.end(key)
		}
	}
	if group != "" {
		t.Add(counterOf(job), -1)
	}
	t.failWithoutRecord(job, group)
}

// infer returns a job's function, state and queue as its index keys show them, and its group in the listings.
func (t txn) infer(id string, keys []string) (job *pb.DurableCall, group string) {
	job = t.unknownJob(id)
	for _, key := range keys {
		switch part(key, 0) + "/" {
		case listKeys:
			job.Function, group = cmp.Or(part(key, 1), job.Function), part(key, 2)
			job.Submitted = timestamppb.New(reverseTime(records.ParseStamp(part(key, 3))))
		case waitingKeys:
			job.State, job.Queue = pb.DurableWaiting, parseQueue(key).name
		case delayedKeys:
			job.Delayed = true
		case runningKeys:
			job.State = pb.DurableRunning
		case endedKeys:
			job.State = pb.DurableEnded
		}
	}
	if job.State == pb.DurableRunning { // Only just after a purge do a function's jobs run from two queues.
		for i, key := range t.First(queue{function: job.Function}.counter(countRunning), 2) {
			if job.Queue = records.LastPart(key); i > 0 {
				t.NoteDamage(key) // The job may be the other queue's, so both are counted afresh.
			}
		}
	}
	if job.Cancelled = group == pb.JobCancelled; group == pb.JobFailed {
		job.Error = &pb.Error{}
	}
	return t.afterPurge(job), group
}

func (t txn) unknownJob(id string) *pb.DurableCall {
	return &pb.DurableCall{Id: id, Function: unknownFunction, Submitted: timestamppb.New(t.Now())}
}

// failWithoutRecord stores a new record for a job whose record is lost, and that was listed in a group. The job can be retried only if it had not succeeded.
func (t txn) failWithoutRecord(job *pb.DurableCall, group string) {
	payload := t.Peek(payloadKeys + job.Id)[0]
	job.Damaged, job.Size, job.ArgumentsDropped = true, uint64(len(payload)), payload == nil || group == pb.JobSucceeded || group == ""
	job.Objects = objectsIn(payload)
	if job.ArgumentBlobSize = blobs.TotalSize(blobs.UsedByMessage(payload)); job.ArgumentsDropped {
		blobs.Release(t.Txn, payloadKeys+job.Id)
	}
	blobs.Release(t.Txn, responseKeys+job.Id)
	when := ""
	if group == groupOpen {
		when = " before it ended"
	} else if group != "" {
		when = " when its state was " + group
	}
	t.Remove(responseKeys + job.Id)
	t.fail(job, pb.Errorf(pb.ErrInvalid, "the job's record was damaged in the store%s", when))
}

func (t txn) repairAttachments(job *pb.DurableCall) {
	isDamaged := func(prefix string) bool {
		_, err := t.attachment(job, prefix)
		return err != nil
	}
	lostArguments, lostResponse := !job.ArgumentsDropped && isDamaged(payloadKeys), job.ResponseSize > 0 && isDamaged(responseKeys)
	switch {
	case lostResponse:
		job.Damaged, job.ArgumentsDropped = true, job.ArgumentsDropped || lostArguments || job.Error == nil
		t.fail(job, pb.Errorf(pb.ErrInvalid, "the job's outcome was damaged in the store when its state was %s", job.JobState()))
	case lostArguments && job.State == pb.DurableWaiting:
		t.failWithoutArguments(job)
	case lostArguments: // A running job needs them only if it comes back, and it fails then. A job that has succeeded never needs them.
		job.Damaged, job.ArgumentsDropped = job.JobState() != pb.JobSucceeded, true
		t.save(job)
	}
}

func (t txn) failWithoutArguments(job *pb.DurableCall) {
	job.Damaged, job.ArgumentsDropped = true, true
	t.fail(job, pb.Errorf(pb.ErrInvalid, "the job's arguments were damaged in the store; submit it again, with another key if it had one"))
}

// Damaged describes each of the first jobs that are marked as damaged.
func (s *Store) Damaged(ctx context.Context) (descriptions []string, err error) {
	err = s.transact(ctx, func(t txn) error {
		descriptions = nil
		for _, key := range t.First(damagedKeys, records.PageSize) {
			descriptions = append(descriptions, describeDamage(idIn(key)))
		}
		return nil
	})
	return descriptions, err
}

func describeDamage(id string) string {
	return fmt.Sprintf("the job %s is damaged; see `hotpin jobs show %[1]s`, then cancel it, or retry it if it still has its arguments", id)
}
