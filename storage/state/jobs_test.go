package state

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/records"
)

func (s fixture) submit(submit *pb.Submit, argument string) string {
	submit.Function, submit.Key = "f", cmp.Or(submit.Key, argument)
	call, err := s.Jobs.Submit(s.t.Context(), nil, submit, []*pb.Value{{Codec: pb.JSON, Data: []byte(argument)}})
	require.NoError(s.t, err)
	return call.Id
}

type outcome struct {
	*pb.Attempt
	response *pb.Message
}

func ended(attempts []*pb.Attempt, response *pb.Message) (outcomes []outcome) {
	for _, attempt := range attempts {
		outcomes = append(outcomes, outcome{attempt, response})
	}
	return outcomes
}

// claim reports outcomes as a scheduler does. One with no response is still held.
func (s fixture) claim(scheduler uint64, room uint32, outcomes ...outcome) *pb.ClaimedJobs {
	claim := &pb.ClaimJobs{Scheduler: &pb.Member{Name: "scheduler", Incarnation: scheduler}, Capacity: map[string]uint32{"f": room}}
	var values []*pb.Value
	for _, o := range outcomes {
		if o.response == nil {
			claim.Running = append(claim.Running, o.Id)
		} else {
			claim.Ended, values = append(claim.Ended, o.Attempt), append(values, pb.Pack(o.response))
		}
	}
	claimed, payloads, err := s.Jobs.Claim(s.t.Context(), claim, values)
	if assert.NoError(s.t, err) {
		assert.Len(s.t, payloads, len(claimed.Jobs))
	}
	return claimed
}

func (s fixture) result(id string) *pb.Message {
	response, err := s.Jobs.Result(s.t.Context(), &pb.GetResult{Id: id})
	require.NoError(s.t, err)
	return response
}

func (s fixture) release(scheduler uint64) int {
	released, err := s.Jobs.Release(s.t.Context(), &pb.Departure{Member: &pb.Member{Incarnation: scheduler}, Lost: true, Reason: "lost"})
	require.NoError(s.t, err)
	return released
}

func TestAKeyStandsForOneJobUntilItsResultExpires(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		m := newMachine()
		s = s.on(m)
		id := s.submit(&pb.Submit{Key: "k", ResultTtl: durationpb.New(time.Minute)}, "1")
		assert.Equal(t, id, s.submit(&pb.Submit{Key: "k"}, "1"))
		_, err := s.Jobs.Submit(t.Context(), nil, &pb.Submit{Function: "f", Key: "k"}, nil)
		require.ErrorIs(t, err, pb.ErrConflict)

		claimed := s.claim(1, 5)
		require.Len(t, claimed.Jobs, 1)
		s.claim(1, 0, ended(claimed.Jobs, pb.Succeed(0))...)
		m.pass(time.Minute)
		_, err = s.Jobs.Result(t.Context(), &pb.GetResult{Id: id})
		require.ErrorIs(t, err, pb.ErrNotFound)
		s.runTasks()
		for _, key := range s.keys("") {
			assert.NotContains(t, key, id, "nothing of it is left")
		}
		s.submit(&pb.Submit{Key: "k"}, "2")
		assert.Len(t, s.claim(1, 5).Jobs, 1)
	})
}

func TestJobsAreGivenWhenDueAndAsThereIsRoom(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		s.submit(&pb.Submit{Delay: durationpb.New(time.Hour)}, "0")
		first := s.submit(&pb.Submit{}, "1")
		s.submit(&pb.Submit{}, "2")
		claimed := s.claim(1, 1)
		assert.Equal(t, first, claimed.Jobs[0].Id)
		assert.EqualValues(t, 1, claimed.Backlog["f"])
		assert.InDelta(t, 60, claimed.NextDue.AsDuration().Minutes(), 1)

		again := s.claim(1, 0)
		assert.Equal(t, first, again.Jobs[0].Id, "a claim whose answer was lost is given again")
		assert.Zero(t, again.Jobs[0].Attempt)
		assert.Empty(t, s.claim(1, 0, ended(claimed.Jobs, nil)...).Jobs)
	})
}

func TestADepartureReleasesClaimsWithinTheRetries(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		id := s.submit(&pb.Submit{}, "1")
		first := s.claim(1, 1).Jobs
		claimants, err := s.Jobs.Claimants(t.Context())
		require.NoError(t, err)
		require.Len(t, claimants, 1)
		assert.Equal(t, []int{0, 1, 0}, []int{s.release(9), s.release(1), s.release(1)})
		assert.Empty(t, s.claim(1, 1).Jobs, "a claim that was on its way would spend a second retry for the one loss")

		second := s.claim(2, 1).Jobs
		assert.EqualValues(t, 1, second[0].Attempt)
		s.claim(1, 0, ended(first, pb.Succeed(0))...)
		assert.Equal(t, pb.DurableRunning, s.result(id).GetResponse().GetDurableCall().State, "the departed's outcome no longer counts")
		s.claim(2, 0, ended(second, pb.Respond(0, pb.RetryElsewhere(pb.FailoverSafe, "stopping")))...)
		assert.EqualValues(t, 1, s.claim(3, 1).Jobs[0].Attempt, "one that did not start spends no retry")
		s.release(3)
		require.ErrorContains(t, s.result(id).Err(), "f crashed on attempt 2 of 2 (retries is 1): scheduler departed (lost)")
	})
}

func TestADepartureIsForgottenInTime(t *testing.T) {
	s, m := openWithF(t)
	s.submit(&pb.Submit{}, "1")
	s.release(1)
	m.pass(time.Minute)
	assert.Len(t, s.claim(1, 1).Jobs, 1, "a new leader may have taken it back")
	s.release(2)
	assert.Equal(t, []string{"departed/2"}, s.keys("departed/"))
}

func TestACancelOrADeleteEndsAJob(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		running, waiting := s.submit(&pb.Submit{}, "1"), s.submit(&pb.Submit{}, "2")
		held := s.claim(1, 1).Jobs
		before, err := s.Jobs.Cancel(t.Context(), nil, &pb.CancelSubmitted{Id: running})
		require.NoError(t, err)
		assert.Equal(t, pb.DurableRunning, before.State)
		s.deleteF()
		assert.Equal(t, []string{running}, s.claim(1, 0, ended(held, nil)...).Revoked)
		require.ErrorIs(t, s.result(running).Err(), pb.ErrCancelled)
		require.ErrorContains(t, s.result(waiting).Err(), "f was deleted")
	})
}

func TestStorageMembersThatShareRedisGiveEachJobOnce(t *testing.T) {
	const calls = 60
	url := newRedis(t)
	first := open(t, url)
	first.deploy("f", "code")
	want := map[string]int{}
	for i := range calls {
		want[first.submit(&pb.Submit{}, strconv.Itoa(i))] = 1
	}
	var mu sync.Mutex
	var claiming sync.WaitGroup
	given := map[string]int{}
	for scheduler := range uint64(3) {
		s := open(t, url)
		claiming.Go(func() {
			for held := s.claim(scheduler, 2).Jobs; held != nil; held = s.claim(scheduler, 2, ended(held, pb.Succeed(0))...).Jobs {
				mu.Lock()
				for _, call := range held {
					given[call.Id]++
				}
				mu.Unlock()
			}
		})
	}
	claiming.Wait()
	assert.Equal(t, want, given)
}

func (s fixture) job(id string) *pb.Job {
	job, _, err := s.Jobs.Get(s.t.Context(), id)
	require.NoError(s.t, err)
	return job
}

// list returns the ids in a whole listing.
func (s fixture) list(ask *pb.ListJobs) (ids []string) {
	for ask = proto.CloneOf(ask); ; {
		page, err := s.Jobs.List(s.t.Context(), ask)
		require.NoError(s.t, err)
		for _, job := range page.Jobs {
			ids = append(ids, job.Id)
		}
		if ask.Cursor = page.Cursor; ask.Cursor == "" {
			return ids
		}
	}
}

// counts returns how many of f's jobs are in each of [pb.JobStates].
func (s fixture) counts() []uint32 {
	all, err := s.Jobs.Count(s.t.Context(), "f")
	require.NoError(s.t, err)
	c := cmp.Or(append(all.Functions, &pb.JobCount{})...)
	return []uint32{c.Waiting, c.Running, c.Succeeded, c.Failed, c.Cancelled}
}

// run claims the next job and ends its attempt.
func (s fixture) run(response *pb.Message) *pb.Attempt {
	attempts := s.claim(1, 1).Jobs
	require.Len(s.t, attempts, 1)
	s.claim(1, 0, ended(attempts, response)...)
	return attempts[0]
}

func (s fixture) deleteF() *pb.JobsChanged {
	changed, err := s.DeleteFunction(s.t.Context(), 0, nil, &pb.DeleteFunction{Name: "f", DeployId: 1})
	require.NoError(s.t, err)
	return changed
}

// submitMany stores waiting jobs of a function in one write, and returns their ids, oldest first.
func (s fixture) submitMany(function string, jobs int) (ids []string) {
	part, now := &pb.BackupPart{Format: format}, s.now()
	for i := range jobs {
		at := timestamppb.New(now.Add(time.Duration(i-jobs) * time.Microsecond))
		job := &pb.DurableCall{Id: fmt.Sprintf("%016x%016x", rand.Uint64(), rand.Uint64()), Function: function, State: pb.DurableWaiting, Submitted: at, Changed: at, Due: at}
		ids, part.Entries = append(ids, job.Id), append(part.Entries, &pb.BackupEntry{Kind: &pb.BackupEntry_Call{Call: job}})
	}
	require.NoError(s.t, s.Import(s.t.Context(), part, false))
	return ids
}

var (
	raised = pb.Respond(0, &pb.Error{Code: pb.ErrRaised, Message: "f raised ValueError: bad\ninput", Exception: &pb.Exception{Traceback: "line 3"}})
	crash  = pb.Respond(0, &pb.Error{Code: pb.ErrCrashed, Message: "it was killed"})
	cut    = pb.Respond(0, &pb.Error{Code: pb.ErrCrashed, Message: "it was stopped", Interrupted: true})
)

func TestOnlyAJobsOwnOutcomeOrItsLastCrashEndsIt(t *testing.T) {
	failure := func(e *pb.Error) *pb.Message { return pb.Respond(0, e) }
	for name, c := range map[string]struct {
		retries  uint32
		response *pb.Message
		times    int
		state    string
		attempts uint32
	}{
		"a failure to load":             {0, failure(&pb.Error{Code: pb.ErrLoadFailed}), 3, pb.JobWaiting, 0},
		"no capacity":                   {0, failure(&pb.Error{Code: pb.ErrNoCapacity}), 3, pb.JobWaiting, 0},
		"a step's failure to load":      {1, failure(&pb.Error{Code: pb.ErrLoadFailed, Interrupted: true}), 3, pb.JobWaiting, 3},
		"interruptions":                 {1, cut, 3, pb.JobWaiting, 3},
		"an interruption with no retry": {0, cut, 1, pb.JobFailed, 1},
		"a crash":                       {1, crash, 1, pb.JobWaiting, 1},
		"the last crash":                {1, crash, 2, pb.JobFailed, 2},
		"an exception":                  {1, raised, 1, pb.JobFailed, 1},
		"a result":                      {1, pb.Succeed(0), 1, pb.JobSucceeded, 1},
	} {
		t.Run(name, func(t *testing.T) {
			s := open(t, newFile(t))
			f := function("f", "code", 1)
			f.Options = &pb.Options{Retries: &c.retries}
			s.putCode("code")
			require.NoError(t, s.PutFunctions(t.Context(), 0, nil, &pb.PutFunctions{Functions: []*pb.Function{f}}))
			id := s.submit(&pb.Submit{}, "1")
			for range c.times {
				s.run(c.response)
			}
			assert.Equal(t, c.state, s.job(id).State)
			assert.Equal(t, c.attempts, s.job(id).Attempts)
		})
	}
}

func TestAJobRunsAloneAfterACrashThatItShared(t *testing.T) {
	s, _ := openWithF(t)
	s.submit(&pb.Submit{}, "1")
	assert.False(t, s.run(pb.Respond(0, &pb.Error{Code: pb.ErrCrashed, Shared: true})).Exclusive)
	assert.True(t, s.run(cut).Exclusive)
	assert.True(t, s.run(pb.Succeed(0)).Exclusive)
}

func TestAnotherCallsCrashNeverSpendsAJobsLastAttempt(t *testing.T) {
	s, _ := openWithF(t)
	id := s.submit(&pb.Submit{}, "1")
	s.run(crash)
	s.run(pb.Respond(0, &pb.Error{Code: pb.ErrCrashed, Shared: true}))
	assert.True(t, s.run(crash).Exclusive)
	assert.Equal(t, pb.JobFailed, s.job(id).State)
}

func TestARepeatedOutcomeDoesNotTouchALaterClaim(t *testing.T) {
	s, _ := openWithF(t)
	s.submit(&pb.Submit{}, "1")
	refused := ended(s.claim(1, 1).Jobs, pb.Respond(0, pb.RetryElsewhere(pb.FailoverSafe, "not now")))
	second := s.claim(1, 1, refused...).Jobs
	s.claim(1, 0, refused...) // As a storage member that was frozen would take it.
	assert.Empty(t, s.claim(1, 1, ended(second, nil)...).Revoked)
}

func TestADeleteEndsEveryWaitingJobAtOnce(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		const jobs = 2*records.PageSize + 10
		ids := s.submitMany("f", jobs)
		delayed := s.submit(&pb.Submit{Delay: durationpb.New(time.Hour)}, "1")
		claimed := s.claim(1, 2)
		assert.EqualValues(t, jobs-2, claimed.Backlog["f"], "the backlog is the true one, without the delayed job")

		assertSame(t, &pb.JobsChanged{Changed: jobs - 1, Running: 2}, s.deleteF())
		s.deploy("f", "code")
		fresh := s.submit(&pb.Submit{}, "2")
		later := s.claim(1, 5, outcome{claimed.Jobs[0], pb.Succeed(0)}, outcome{claimed.Jobs[1], crash}).Jobs
		require.Len(t, later, 1, "no job of the deleted function runs on the new one")
		assert.Equal(t, fresh, later[0].Id)

		for range 2 {
			assert.Equal(t, []uint32{0, 1, 1, 0, jobs}, s.counts())
			assert.ElementsMatch(t, append(ids[1:], delayed), s.list(&pb.ListJobs{State: pb.JobCancelled}))
			assert.Empty(t, s.list(&pb.ListJobs{State: pb.JobWaiting}))
			require.ErrorContains(t, s.result(ids[jobs-1]).Err(), "f was deleted")
			s.runTasks()
		}
		assert.Empty(t, s.keys("purge/"), "the purge has been swept")
	})
}

func TestFailedJobsAreRetriedUnderTheSameIds(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		retry := func(request uint64, ask *pb.RetryJobs) (*pb.JobsChanged, error) {
			return s.Jobs.Retry(t.Context(), &pb.Sending{Request: request}, ask)
		}
		failed, succeeded, cancelled := s.submit(&pb.Submit{}, "1"), s.submit(&pb.Submit{}, "2"), s.submit(&pb.Submit{}, "3")
		s.run(raised)
		s.run(pb.Succeed(0))
		_, err := s.PurgeJobs(t.Context(), nil, "f")
		require.NoError(t, err)

		job, args, err := s.Jobs.Get(t.Context(), failed)
		require.NoError(t, err)
		assert.Equal(t, []string{"f raised ValueError: bad\ninput", "line 3", "1"}, []string{job.Error, job.Traceback, string(args[0].Data)})

		changed, err := retry(7, &pb.RetryJobs{Function: "f"})
		require.NoError(t, err)
		assertSame(t, &pb.JobsChanged{Changed: 1}, changed)
		assert.Equal(t, failed, s.run(crash).Id)
		s.run(raised) // It had all its retries again.
		assert.EqualValues(t, 3, s.job(failed).Attempts)
		_, err = retry(7, &pb.RetryJobs{Function: "f"})
		require.NoError(t, err)
		assert.Equal(t, []uint32{0, 0, 1, 1, 1}, s.counts(), "a repeat of the request runs nothing once more")

		_, err = retry(8, &pb.RetryJobs{Ids: []string{cancelled, succeeded}})
		require.ErrorIs(t, err, pb.ErrConflict)
		assert.Equal(t, pb.JobCancelled, s.job(cancelled).State, "all are retried, or none")
		_, err = retry(9, &pb.RetryJobs{Ids: []string{cancelled, cancelled}})
		require.NoError(t, err)
		assert.Equal(t, cancelled, s.run(pb.Succeed(0)).Id)
	})
}

func TestAFailedJobIsListedForAWeekThoughItsKeyIsFreeAfterADay(t *testing.T) {
	const day = 24 * time.Hour
	s, m := openWithF(t)
	failed, brief := s.submit(&pb.Submit{Key: "k"}, "1"), s.submit(&pb.Submit{ResultTtl: durationpb.New(day)}, "2")
	s.run(raised)
	s.run(raised)
	m.pass(day - time.Second)
	assert.Equal(t, failed, s.submit(&pb.Submit{Key: "k"}, "1"))
	assert.ElementsMatch(t, []string{failed, brief}, s.list(&pb.ListJobs{State: pb.JobFailed}))

	m.pass(time.Second)
	second := s.submit(&pb.Submit{Key: "k", Delay: durationpb.New(year)}, "3")
	assert.Equal(t, []string{second, failed}, s.list(&pb.ListJobs{}))

	m.pass(6 * day)
	s.runTasks()
	assert.Equal(t, []string{second}, s.list(&pb.ListJobs{}))
	for _, store := range []fixture{s, s.restoredOn(m)} {
		assert.Equal(t, second, store.submit(&pb.Submit{Key: "k"}, "3"), "the key goes on standing for the later job")
	}
}

func TestSinceGoesByWhenAJobLastChanged(t *testing.T) {
	s, m := openWithF(t)
	s.submit(&pb.Submit{}, "1")
	s.run(raised)
	endedLate := s.submit(&pb.Submit{}, "2")
	s.submit(&pb.Submit{Delay: durationpb.New(year)}, "3")
	m.pass(13 * time.Hour)
	s.run(raised)
	submittedLate := s.submit(&pb.Submit{}, "4")
	assert.Equal(t, []string{submittedLate, endedLate}, s.list(&pb.ListJobs{Since: durationpb.New(12 * time.Hour), Limit: 1}))
	assert.Len(t, s.list(&pb.ListJobs{Since: durationpb.New(100 * year)}), 4)
}

func TestAClaimReadsOnlyTheQueuesThatItAsksAbout(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		want := map[string]uint32{}
		for i := range 20 {
			name := fmt.Sprint("f", i)
			s.deploy(name, "code")
			s.submitMany(name, 1+3*i)
			want[name] = uint32(1 + 3*i)
		}
		backlog := func(claim *pb.ClaimJobs) map[string]uint32 {
			claimed, _, err := s.Jobs.Claim(t.Context(), claim, nil)
			require.NoError(t, err)
			assert.Len(t, claimed.AgeMicros, len(claimed.Backlog))
			return claimed.Backlog
		}
		assert.Equal(t, map[string]uint32{"f1": 4}, backlog(&pb.ClaimJobs{Capacity: map[string]uint32{"f1": 0}}))
		assert.Equal(t, want, backlog(&pb.ClaimJobs{AllBacklogs: true}))
	})
}

func TestAJobThatWasRunningAtAPurgeEndsAsCancelledIfItIsCutShort(t *testing.T) {
	s, m := openWithF(t)
	id := s.submit(&pb.Submit{}, "1")
	running := s.claim(1, 1).Jobs
	_, err := s.PurgeJobs(t.Context(), nil, "f")
	require.NoError(t, err)
	assert.Equal(t, pb.JobCancelled, s.restoredOn(m).job(id).State)

	m.pass(year)
	s.claim(1, 0, ended(running, cut)...)
	assert.Equal(t, pb.JobCancelled, s.job(id).State)
}

func TestASupersededAttemptNeitherSubmitsNorCancelsAJobAgain(t *testing.T) {
	s, m := openWithF(t)
	submit := &pb.Submit{Function: "f", Key: "k", ResultTtl: durationpb.New(time.Second)}
	job, err := s.Jobs.Submit(t.Context(), &pb.Sending{Request: 1, Repeat: true}, submit, nil)
	require.NoError(t, err)
	_, err = s.Jobs.Cancel(t.Context(), &pb.Sending{Request: 2, Repeat: true}, &pb.CancelSubmitted{Id: job.Id})
	require.NoError(t, err)
	_, err = s.Jobs.Retry(t.Context(), nil, &pb.RetryJobs{Ids: []string{job.Id}})
	require.NoError(t, err)

	_, err = s.Jobs.Cancel(t.Context(), &pb.Sending{Request: 2}, &pb.CancelSubmitted{Id: job.Id})
	require.NoError(t, err)
	s.run(pb.Succeed(0))
	m.pass(time.Minute)
	_, err = s.Jobs.Submit(t.Context(), &pb.Sending{Request: 1}, submit, nil)
	require.ErrorIs(t, err, pb.ErrConflict)
}

func TestAStepsRetriesGoWithItsJobUntilThatIsRetriedByHand(t *testing.T) {
	s, _ := openWithF(t)
	s.submit(&pb.Submit{}, "1")
	spend := &pb.SpendRetry{Scheduler: &pb.Member{Incarnation: 2}, Attempt: s.claim(2, 1).Jobs[0], Step: "a", Spent: 2}
	require.NoError(t, s.Jobs.SpendRetry(t.Context(), spend))
	s.release(2)
	require.ErrorIs(t, s.Jobs.SpendRetry(t.Context(), spend), pb.ErrConflict)
	assert.Equal(t, map[string]uint32{"a": 2}, s.run(raised).StepRetries)
	_, err := s.Jobs.Retry(t.Context(), nil, &pb.RetryJobs{Function: "f"})
	require.NoError(t, err)
	assert.Empty(t, s.run(raised).StepRetries)
}
