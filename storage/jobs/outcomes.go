package jobs

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/hotpin/hotpin/internal/call/retry"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
	"github.com/hotpin/hotpin/storage/engine"
)

// outcome is the response to an attempt.
type outcome struct {
	attempt  *pb.Attempt
	response *pb.Message
}

// recordOutcomes records the outcomes in a claim, and returns the ids of the jobs whose responses do not fit in the store.
func (s *Store) recordOutcomes(ctx context.Context, claim *pb.ClaimJobs, responses []*pb.Value) (unstored []string, err error) {
	if len(responses) != len(claim.Ended) {
		return nil, pb.Errorf(pb.ErrInvalid, "%d jobs have ended, with %d responses", len(claim.Ended), len(responses))
	}
	var outcomes []outcome
	for i, attempt := range claim.Ended {
		response := &pb.Message{}
		if err := pb.Unpack(responses[i:i+1], response); err != nil {
			response = pb.Respond(0, err)
		}
		if s.db.CouldHold(ctx, response.SizeVT()) {
			outcomes = append(outcomes, outcome{attempt, response})
		} else {
			unstored = append(unstored, attempt.Id)
		}
	}
	if err := s.record(ctx, claim.Scheduler, outcomes); !errors.Is(err, engine.ErrFull) {
		return unstored, err
	}
	if outcomes, err = s.recordInFullStore(ctx, claim.Scheduler, outcomes); err != nil {
		return nil, err
	}
	// One large result must not keep out the small ones that fit.
	slices.SortFunc(outcomes, func(a, b outcome) int { return cmp.Compare(a.response.SizeVT(), b.response.SizeVT()) })
	for ; len(outcomes) > 0; outcomes = outcomes[1:] {
		if err := s.record(ctx, claim.Scheduler, outcomes[:1]); errors.Is(err, engine.ErrFull) {
			break
		} else if err != nil {
			return nil, err
		}
	}
	return append(unstored, idsOf(outcomes)...), nil
}

// End records the outcome of a job whose result is large, and reports false if it does not fit in the store.
// It reads the result in parts, and does not release it.
func (s *Store) End(ctx context.Context, end *pb.EndJob, values []*pb.Value) (stored bool, err error) {
	response := &pb.Message{}
	if err := pb.Unpack(values[:min(1, len(values))], response); err != nil {
		return false, err
	}
	var wanted bool
	err = s.transact(ctx, func(t txn) error {
		t.Confirm()
		wanted = t.claimed(end.Scheduler, end.Attempt) != nil
		return nil
	})
	if err == nil && wanted {
		if response.Values, err = s.blobs.PutValues(ctx, values[1:]); err == nil {
			err = s.record(ctx, end.Scheduler, []outcome{{end.Attempt, response}})
		}
	}
	if errors.Is(err, engine.ErrFull) {
		return false, nil
	}
	return err == nil, err
}

func idsOf(outcomes []outcome) (ids []string) {
	for _, o := range outcomes {
		ids = append(ids, o.attempt.Id)
	}
	return ids
}

func (s *Store) record(ctx context.Context, scheduler *pb.Member, outcomes []outcome) error {
	if len(outcomes) == 0 {
		return nil
	}
	return s.transact(ctx, func(t txn) error {
		t.Confirm()
		t.fetch(idsOf(outcomes))
		for _, o := range outcomes {
			if job := t.claimed(scheduler, o.attempt); job != nil {
				t.apply(job, o.response)
			}
		}
		return nil
	})
}

// recordInFullStore records the outcomes that need no more space: attempts that leave no response
// to keep, and results that fit in the place of their arguments. It returns the other outcomes.
func (s *Store) recordInFullStore(ctx context.Context, scheduler *pb.Member, outcomes []outcome) (rest []outcome, err error) {
	err = s.transact(ctx, func(t txn) error {
		t.MarkUrgent()
		t.fetch(idsOf(outcomes))
		rest = nil
		for _, o := range outcomes {
			switch job, failure := t.claimed(scheduler, o.attempt), o.response.GetResponse().GetError(); {
			case job == nil:
			case decide(job, failure).Verdict != retry.Final:
				t.apply(job, o.response)
			case failure == nil && uint64(o.response.SizeVT()) <= job.Size+job.ArgumentBlobSize && !bulk.HasHandle(o.response.Values):
				job.ArgumentsDropped = true
				t.apply(job, o.response)
			default:
				rest = append(rest, o)
			}
		}
		return nil
	})
	if errors.Is(err, engine.ErrFull) {
		return outcomes, nil
	}
	return rest, err
}

// claimed returns an attempt's job, or nil if that attempt is no longer the scheduler's.
func (t txn) claimed(scheduler *pb.Member, attempt *pb.Attempt) *pb.DurableCall {
	job := t.record(attempt.GetId())
	if job.GetState() != pb.DurableRunning || job.Claimant.GetIncarnation() != scheduler.GetIncarnation() || job.Claims != attempt.GetClaims() {
		return nil
	}
	return job
}

func decide(job *pb.DurableCall, failure *pb.Error) retry.Decision {
	return retry.Decide(retry.Call{
		Kind:     retry.StoredJob,
		Function: job.Function,
		Retries:  int(job.Retries),
		Attempts: retry.Attempts{Started: job.Attempt, Excused: job.ExcusedAttempts},
	}, failure)
}

// apply ends a running job or makes it wait again, according to the response to its attempt.
func (t txn) apply(job *pb.DurableCall, response *pb.Message) {
	failure := response.GetResponse().GetError()
	decision := decide(job, failure)
	job.Attempt, job.ExcusedAttempts = decision.Attempts.Started, decision.Attempts.Excused
	job.Exclusive = job.Exclusive || failure.GetShared()
	switch decision.Verdict {
	case retry.Final:
		job.Attempt++ // An ended job shows all its attempts, and not only those that were cut short.
		t.end(job, response)
	case retry.Fail:
		t.fail(job, decision.Failure)
	default:
		t.requeue(job)
	}
}

// interrupt ends a running job's attempt as a planned stop would.
func (t txn) interrupt(job *pb.DurableCall, cause string) {
	t.apply(job, pb.Respond(0, pb.Errorf(pb.ErrCrashed, "%s", cause).Interrupt()))
}

// SpendRetry records that a step of a DAG's job is about to run again, and has spent a retry.
func (s *Store) SpendRetry(ctx context.Context, spend *pb.SpendRetry) error {
	return s.transact(ctx, func(t txn) error {
		job := t.claimed(spend.Scheduler, spend.Attempt)
		if job == nil {
			return pb.Errorf(pb.ErrConflict, "the job %.64q is no longer this scheduler's to run", spend.Attempt.GetId())
		}
		if job.StepRetries == nil {
			job.StepRetries = map[string]uint32{}
		}
		job.StepRetries[spend.Step] = max(job.StepRetries[spend.Step], spend.Spent)
		t.MarkUrgent()
		t.save(job)
		return nil
	})
}
