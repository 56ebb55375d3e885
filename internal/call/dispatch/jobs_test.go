package dispatch

import (
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/hotpin/hotpin/messages"
)

func TestNoJobIsClaimedOrEndedWhileItsFunctionCannotRun(t *testing.T) {
	for _, code := range []pb.ErrorCode{pb.ErrLoadFailed, pb.ErrNoCapacity, pb.ErrUnavailable} {
		withRig(t, nil, func(t *testing.T, r *rig) {
			r.serve(1, 1)
			r.job(&pb.Call{Function: "dag", Timeout: durationpb.New(time.Second)})
			first := r.next()
			r.fail(code)
			assert.Empty(t, r.JobCapacity())

			r.job(&pb.Call{Function: "dag"})
			assert.Empty(t, r.outcome().Step, "a job that was claimed meanwhile goes back as one that did not start")
			r.end(first, nil)
			assert.Empty(t, r.answersAfter(time.Hour), "the next step waits, and the timeout does not run")

			r.serve(1, 2)
			r.end(r.next(), nil)
			assert.Nil(t, r.outcome())
		})
	}
}

func TestAJobOfADagGoesBackToStorageIfItsFirstStepDoesNotLoad(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serve(0)
		r.job(&pb.Call{Function: "dag"})
		r.fail(pb.ErrLoadFailed)
		failure := r.outcome()
		assert.False(t, failure.Interrupted)
		assert.Empty(t, failure.Step)
	})
}

func TestAJobOfADagStartsAgainIfItsStepIsDeletedMidway(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serve(1, 1)
		r.job(&pb.Call{Function: "dag"})
		r.Update(&pb.Routes{Deleted: []string{"f"}})
		r.end(r.next(), nil)
		failure := r.outcome()
		assert.True(t, failure.Interrupted)
		assert.Empty(t, failure.Step)
	})
}

func TestAJobsTimeoutRunsOnlyAtAReplica(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serve(0, 1)
		r.job(&pb.Call{Function: "f", Timeout: durationpb.New(time.Second)})
		assert.Empty(t, r.answersAfter(time.Minute))

		r.serve(1, 1)
		time.Sleep(900 * time.Millisecond)
		r.end(r.next(), pb.Errorf(pb.ErrNotStarted, ""))
		assert.Equal(t, time.Second, r.next().GetCall().Timeout.AsDuration())
		assert.Empty(t, r.answersAfter(900*time.Millisecond))
		time.Sleep(100 * time.Millisecond)
		assert.Equal(t, pb.ErrTimedOut, r.outcome().Code)
	})
}

func TestAJobWaitsToStoreItsResult(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		var hasSpace atomic.Bool
		r.router.store = func(string, []*pb.Value) error {
			if hasSpace.Load() {
				return nil
			}
			return pb.Errorf(pb.ErrUnavailable, "it is full")
		}
		r.serve(1, 1)
		r.job(&pb.Call{Function: "f", StoreAs: "k", Timeout: durationpb.New(time.Second)})
		r.end(r.next(), nil)
		assert.Empty(t, r.answersAfter(time.Hour))
		assert.NotContains(t, r.JobCapacity(), "f", "results must not pile up here")
		hasSpace.Store(true)
		time.Sleep(writeBackoff.Max)
		assert.Nil(t, r.outcome())
		assert.Empty(t, r.sent())
	})
}

func TestAHungJobTakesOnlyTheCapacityOfItsOwnReplica(t *testing.T) {
	for name, capacity := range map[string]int{"f": 1, "dag": 3} {
		withRig(t, nil, func(t *testing.T, r *rig) {
			r.serve(capacity, 1)
			for range capacity {
				r.job(&pb.Call{Function: name})
			}
			r.serve(1, 1)
			assert.NotContains(t, r.JobCapacity(), name)
			r.serve(1, 2)
			assert.EqualValues(t, capacity, r.JobCapacity()[name])
		})
	}
}

func TestJobsWhoseCapacityHasGoneGoBackToStorage(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serve(1, 1)
		r.job(&pb.Call{Function: "f"})
		r.job(&pb.Call{Function: "f"})
		time.Sleep(surplusTimeout + reportInterval)
		assert.Equal(t, pb.ErrUnavailable, r.outcome().Code)
		assert.NotContains(t, r.JobCapacity(), "f")
		assert.Empty(t, r.TakeCallStats(), "it has not ended")
	})
}

func TestJobsDoNotFillMaxQueue(t *testing.T) {
	withRig(t, &pb.Options{MaxQueue: proto.Uint32(1)}, func(t *testing.T, r *rig) {
		r.serve(0, 1)
		r.job(&pb.Call{Function: "f"})
		r.call()
		assert.Empty(t, r.answersAfter(0))
	})
}

func TestJobsAndPlainCallsShareAReplicasTime(t *testing.T) {
	const claimTime = 10 * time.Millisecond
	for _, run := range [][2]time.Duration{{1, 1}, {100, 100}, {100, 1}, {1, 20}} {
		t.Run(fmt.Sprintf("jobs of %d ms and calls of %d ms", run[0], run[1]), func(t *testing.T) {
			withRig(t, nil, func(t *testing.T, r *rig) {
				r.serve(1, 1)
				for range 100 {
					r.call()
				}
				var busy [2]time.Duration
				var claimed uint32
				for answerAt := time.Now(); busy[0]+busy[1] < 5*time.Second; {
					call, kind := r.next(), 0
					if call.Values == nil {
						kind = 1
						r.call()
					}
					for range run[kind] {
						if time.Sleep(time.Millisecond); !time.Now().Before(answerAt) {
							for range claimed {
								r.job(&pb.Call{Function: "f"})
							}
							claimed, answerAt = r.JobCapacity()["f"], time.Now().Add(claimTime)
						}
					}
					busy[kind] += run[kind] * time.Millisecond
					response := pb.Succeed(call.Id)
					response.GetResponse().RunMicros = 1000 * int64(run[kind])
					r.Handle(&r.link, response)
				}
				assert.InDelta(t, 0.5, float64(busy[0])/float64(busy[0]+busy[1]), 0.1)
			})
		})
	}
}

func TestACallThatDiedWithOthersRunsAloneAndHoldsNoneUp(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serve(4, 1)
		r.call()
		r.end(r.next(), &pb.Error{Code: pb.ErrCrashed, Shared: true})
		again := r.next()
		require.True(t, again.GetCall().Exclusive)

		r.end(again, pb.Errorf(pb.ErrNotStarted, "the replica has other calls"))
		r.call()
		assert.False(t, r.next().GetCall().Exclusive)
		time.Sleep(briefWait)
		assert.True(t, r.Demand()[0].Waiting, "another replica would help it")
		r.serve(4, 1, 2)
		assert.EqualValues(t, 2, r.next().GetCall().Replica)
	})
}

func TestOnlyAJobWithRetriesRunsAgainAfterItWasStuckWithOthers(t *testing.T) {
	stuck := &pb.Error{Code: pb.ErrTimedOut, Shared: true}
	for retries := range uint32(2) {
		withRig(t, &pb.Options{Retries: &retries}, func(t *testing.T, r *rig) {
			r.serve(1, 1)
			r.call()
			r.end(r.next(), stuck)
			assert.Equal(t, pb.ErrTimedOut, r.outcome().Code)
			r.job(&pb.Call{Function: "f"})
			r.end(r.next(), stuck)
			assert.Equal(t, retries > 0, r.outcome().Interrupted)
		})
	}
}

func TestExcusedAttemptsSpendNoRetryOfAStep(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serve(1, 1)
		r.SubmitJob(&r.caller, &pb.Message{Body: &pb.Message_Call{Call: &pb.Call{Function: "dag", Attempt: 5}}}, &pb.Attempt{ExcusedAttempts: 5})
		r.end(r.next(), &pb.Error{Code: pb.ErrCrashed, Interrupted: true})
		r.end(r.next(), &pb.Error{Code: pb.ErrCrashed})
		r.end(r.next(), &pb.Error{Code: pb.ErrCrashed})
		assert.Equal(t, "a", r.outcome().Step)
	})
}

func TestABacklogThatChangesAtEveryClaimIsReportedAtIntervals(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serve(0)
		for claim := range uint32(1000) {
			r.SetBacklogs(map[string]Backlog{"f": {Jobs: 1_000_000 - claim, Age: time.Hour}})
			time.Sleep(time.Millisecond)
		}
		synctest.Wait()
		assert.InDelta(t, int(time.Second/reportInterval), r.reports.Load(), 1)
		assert.EqualValues(t, 999_001, r.Demand()[0].Jobs)
		assert.Equal(t, (time.Hour + time.Millisecond).Microseconds(), r.Demand()[0].OldestJobMicros)
	})
}

func TestJobsThatMustRunAloneAreNotClaimedWithoutBound(t *testing.T) {
	withRig(t, &pb.Options{Concurrency: 4}, func(t *testing.T, r *rig) {
		r.serve(4, 1)
		r.call() // It never ends, so the replica is never free for them.
		claimed := 0
		for ; r.JobCapacity()["f"] > 0 && claimed < 100; claimed++ {
			r.job(&pb.Call{Function: "f", Exclusive: true})
		}
		assert.LessOrEqual(t, claimed, 9)
	})
}

func TestADagJobWhoseFirstStepCouldNotGetItsArgumentsHasNotStarted(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serve(1, 1)
		r.job(&pb.Call{Function: "dag"})
		r.end(r.next(), pb.Errorf(pb.ErrUnavailable, "storage is away"))
		failure := r.outcome()
		assert.Equal(t, pb.ErrUnavailable, failure.Code)
		assert.False(t, failure.Interrupted)
		assert.Empty(t, failure.Step)
	})
}

func TestAnotherCallsCrashNeverSpendsTheLastAttemptOfAJobsStep(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serve(1, 1)
		r.job(&pb.Call{Function: "dag"})
		r.end(r.next(), &pb.Error{Code: pb.ErrCrashed})
		r.end(r.next(), &pb.Error{Code: pb.ErrCrashed, Shared: true})
		last := r.next()
		assert.True(t, last.GetCall().Exclusive)
		r.end(last, &pb.Error{Code: pb.ErrCrashed})
		require.ErrorIs(t, r.take(&r.caller)[0].Err(), pb.ErrCrashed)
	})
}

// slowClaim is the caller of a job, whose storage records a retry only when the test receives it.
type slowClaim struct {
	mailbox
	retries chan uint32
}

func (c *slowClaim) RecordRetry(_ string, spent uint32) error {
	c.retries <- spent
	return nil
}

func TestTheRetriesOfAJobsStepSurviveItsScheduler(t *testing.T) {
	withRig(t, &pb.Options{Retries: new(uint32(3))}, func(t *testing.T, r *rig) {
		afterALoss := func(spent uint32) *slowClaim {
			claim := &slowClaim{retries: make(chan uint32)}
			r.SubmitJob(claim, &pb.Message{Body: &pb.Message_Call{Call: &pb.Call{Function: "dag", Attempt: 1}}}, &pb.Attempt{StepRetries: map[string]uint32{"a": spent}})
			return claim
		}
		r.serve(1, 1)
		claim := afterALoss(1)
		r.end(r.next(), &pb.Error{Code: pb.ErrCrashed})
		assert.Empty(t, r.sent(), "it does not run again before storage knows")
		assert.EqualValues(t, 2, <-claim.retries)
		synctest.Wait()
		r.end(r.next(), &pb.Error{Code: pb.ErrCrashed})
		require.ErrorContains(t, r.take(&claim.mailbox)[0].Err(), "crashed on attempt 4 of 4")

		claim = afterALoss(3)
		assert.Empty(t, r.sent())
		require.ErrorContains(t, r.take(&claim.mailbox)[0].Err(), "crashed on attempt 4 of 4")
	})
}

func TestAStepWhoseResultWasLostSpendsARetryInStorage(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serve(1, 1)
		claim := &slowClaim{retries: make(chan uint32)}
		r.SubmitJob(claim, &pb.Message{Body: &pb.Message_Call{Call: &pb.Call{Function: "dag"}}}, nil)
		r.end(r.next(), nil, reference("first", ""))
		r.end(r.next(), &pb.Error{Code: pb.ErrLost, Key: "first"})
		assert.Empty(t, r.sent(), "it does not run again before storage knows")
		assert.EqualValues(t, 1, <-claim.retries)
		synctest.Wait()
		r.end(r.next(), nil, reference("second", ""))
		r.end(r.next(), &pb.Error{Code: pb.ErrLost, Key: "second"})
		require.ErrorContains(t, r.take(&claim.mailbox)[0].Err(), "f has no retry left")
	})
}
