package jobs

import (
	"context"
	"slices"
	"strings"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/records"
)

// Retry makes the jobs with some ids wait again, or one page of a function's failed jobs.
func (s *Store) Retry(ctx context.Context, token *pb.Sending, ask *pb.RetryJobs) (changed *pb.JobsChanged, err error) {
	if err := ask.Validate(); err != nil {
		return nil, err
	}
	err = s.transactRepairing(ctx, func(t txn) error {
		t.Confirm()
		r := retryRequest{txn: t, request: token.GetRequest(), changed: &pb.JobsChanged{}}
		if changed = r.changed; ask.Function != "" {
			return r.retryFailed(ask.Function, ask.Cursor)
		}
		return r.retryChosen(slices.Compact(slices.Sorted(slices.Values(ask.Ids))))
	})
	return changed, err
}

// retryRequest carries out one RetryJobs request.
type retryRequest struct {
	txn     txn
	request uint64 // The number in its idempotency token, or zero.
	changed *pb.JobsChanged
}

// retryFailed goes through the listing, where a job keeps its position. So a job that fails again at once is not retried twice.
func (r retryRequest) retryFailed(function, cursor string) error {
	if _, err := r.txn.function(function); err != nil {
		return err
	}
	prefix := listPrefix(function, pb.JobFailed)
	keys := r.txn.Between(prefix+cursor, records.PastAll(prefix), records.PageSize+1)
	if len(keys) > records.PageSize {
		next := keys[records.PageSize]
		keys, r.changed.Cursor = keys[:records.PageSize], strings.TrimSuffix(strings.TrimPrefix(next, prefix), records.LastPart(next))
	}
	for _, record := range r.txn.records(keys) {
		switch job := r.txn.visible(record); {
		case job == nil || r.alreadyRetried(job):
		case job.ArgumentsDropped:
			r.changed.Skipped++
		default:
			r.retry(job)
		}
	}
	return nil
}

func (r retryRequest) retryChosen(ids []string) error {
	r.txn.fetch(ids)
	for _, id := range ids {
		job, err := r.txn.require(id, anyOwner)
		if err != nil {
			return err
		}
		if r.alreadyRetried(job) {
			r.changed.Changed++
			continue
		}
		if err := r.mayRetry(job); err != nil {
			return err
		}
		r.retry(job)
	}
	return nil
}

func (r retryRequest) mayRetry(job *pb.DurableCall) error {
	if state := job.JobState(); state != pb.JobFailed && state != pb.JobCancelled {
		return pb.Errorf(pb.ErrConflict, "the state of the job %s is %s; only one that failed or was cancelled can be retried", job.Id, state)
	}
	if job.ArgumentsDropped {
		return pb.Errorf(pb.ErrConflict, "the arguments of the job %s are no longer stored, so it cannot be retried; submit it again, with another key if it had one", job.Id)
	}
	if job.Cancelled { // A failed job has kept its objects.
		if err := r.txn.host.ClaimObjects(r.txn.Txn, job.Objects); err != nil {
			return pb.Errorf(pb.ErrConflict, "the job %s cannot be retried, because of an argument: %v", job.Id, err)
		}
	}
	_, err := r.txn.function(job.Function)
	return err
}

// alreadyRetried reports whether an earlier attempt at this request has retried a job. The job's own record says so,
// because the store has no record of a first attempt, and the job may have failed again since.
func (r retryRequest) alreadyRetried(job *pb.DurableCall) bool {
	return r.request != 0 && job.RetriedBy == r.request
}

func (r retryRequest) retry(job *pb.DurableCall) {
	job.Error, job.Expires, job.ResponseSize, job.Cancelled, job.Damaged = nil, nil, 0, false, false
	job.ExcusedAttempts, job.StepRetries, job.RetriedBy = job.Attempt, nil, r.request
	r.txn.enqueue(job, 0)
	r.changed.Changed++
}
