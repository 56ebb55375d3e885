package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/engine"
	"github.com/hotpin/hotpin/storage/records"
)

// verdict is what the response to an attempt means for its job.
type verdict int

const (
	// ownOutcome ends the job with that response.
	ownOutcome verdict = iota
	// notStarted makes the job wait again, as if it had not been claimed.
	notStarted
	// interrupted makes it wait again and spends no retry.
	interrupted
	// crashed spends a retry.
	crashed
)

// notOwnCodes are the errors that are about the cluster or the function, and never about one job.
var notOwnCodes = []pb.ErrorCode{pb.ErrUnavailable, pb.ErrNoCapacity, pb.ErrLoadFailed, pb.ErrQueueFull, pb.ErrNotFound}

func judge(failure *pb.Error) verdict {
	inDag := failure.GetStep() != ""
	switch {
	case failure == nil:
		return ownOutcome
	case failure.Interrupted:
		return interrupted
	case failure.Code == pb.ErrCrashed && inDag: // The step has had its retries.
		return ownOutcome
	case failure.Code == pb.ErrCrashed || failure.Failover == pb.FailoverMayRepeat:
		return crashed
	case !slices.Contains(notOwnCodes, failure.Code):
		return ownOutcome
	case inDag: // Other steps may have run.
		return interrupted
	default:
		return notStarted
	}
}

// outcome is the response to an attempt.
type outcome struct {
	attempt  *pb.Attempt
	response *pb.Message
}

// settle records the outcomes in a claim, and returns the ids of those that the store has no room for.
func (s *Store) settle(ctx context.Context, claim *pb.Claim, responses []*pb.Value) (unstored []string, err error) {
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
	if outcomes, err = s.recordWhatTakesNoRoom(ctx, claim.Scheduler, outcomes); err != nil {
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

// recordWhatTakesNoRoom is for a full store. It records the attempts that end with no result
// to keep, and the results that fit in the place of their arguments. It returns the other outcomes.
func (s *Store) recordWhatTakesNoRoom(ctx context.Context, scheduler *pb.Member, outcomes []outcome) (rest []outcome, err error) {
	err = s.transact(ctx, func(t txn) error {
		t.MarkUrgent()
		t.fetch(idsOf(outcomes))
		rest = nil
		for _, o := range outcomes {
			switch job, failure := t.claimed(scheduler, o.attempt), o.response.GetResponse().GetError(); {
			case job == nil:
			case judge(failure) != ownOutcome:
				t.apply(job, o.response)
			case failure == nil && uint64(o.response.SizeVT()) <= job.Size:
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

func (t txn) apply(job *pb.DurableCall, response *pb.Message) {
	failure := response.GetResponse().GetError()
	job.Alone = job.Alone || failure.GetShared()
	switch judge(failure) {
	case ownOutcome:
		job.Attempt++
		t.end(job, response)
	case notStarted:
		t.requeue(job)
	case interrupted:
		t.interrupt(job, failure.Message)
	case crashed:
		if failure.Shared && job.Attempt-job.Excused >= job.Retries { // It must not fail for what may be another call's fault.
			t.interrupt(job, failure.Message)
		} else {
			t.crash(job, failure.Message)
		}
	}
}

// SpendRetry records that a step of a DAG's job has crashed, and is about to run again.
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

// Release takes back the claims of a scheduler that has departed, and returns how many it had.
// Each of those jobs may have started. It spends a retry only if the scheduler was lost.
func (s *Store) Release(ctx context.Context, departure *pb.Departure) (released int, err error) {
	for more := true; more; {
		var page []*pb.DurableCall
		more, err = s.clean(ctx, func(t txn, limit int) int {
			keys := t.First(claimsOf(departure.Member), limit)
			page = t.records(keys)
			for _, job := range page {
				if cause := fmt.Sprintf("%s departed (%s)", job.Claimant.Name, departure.Reason); departure.Lost {
					t.crash(job, cause)
				} else {
					t.interrupt(job, cause)
				}
			}
			return len(keys)
		})
		released += len(page)
	}
	return released, err
}

// Claimants returns the schedulers that hold claims.
func (s *Store) Claimants(ctx context.Context) (schedulers []*pb.Member, err error) {
	err = s.transact(ctx, func(t txn) error {
		for from := runningKeys; ; {
			first := t.Between(from, records.PastAll(runningKeys), 1)
			if len(first) == 0 {
				return nil
			}
			for _, job := range t.records(first) {
				schedulers = append(schedulers, job.Claimant)
			}
			from = records.PastAll(runningKeys + part(first[0], 1) + "/")
		}
	})
	return schedulers, err
}
