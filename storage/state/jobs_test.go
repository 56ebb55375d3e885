package state

import (
	"cmp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
)

func (s fixture) submit(submit *pb.Submit, argument string) string {
	submit.Function, submit.Key = "f", cmp.Or(submit.Key, argument)
	call, err := s.Jobs.Submit(s.t.Context(), submit, []*pb.Value{{Codec: pb.JSON, Data: []byte(argument)}})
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
func (s fixture) claim(scheduler uint64, room uint32, outcomes ...outcome) *pb.Claimed {
	claim := &pb.Claim{Scheduler: &pb.Member{Name: "scheduler", Incarnation: scheduler}, Room: map[string]uint32{"f": room}}
	var values []*pb.Value
	for _, o := range outcomes {
		if o.response == nil {
			claim.Held = append(claim.Held, o.Id)
		} else {
			claim.Ended, values = append(claim.Ended, o.Attempt), append(values, pb.Pack(o.response))
		}
	}
	claimed, payloads, err := s.Jobs.Claim(s.t.Context(), claim, values)
	if assert.NoError(s.t, err) {
		assert.Len(s.t, payloads, len(claimed.Calls))
	}
	return claimed
}

func (s fixture) result(id string) *pb.Message {
	response, err := s.Jobs.Result(s.t.Context(), id)
	require.NoError(s.t, err)
	return response
}

func (s fixture) release(scheduler uint64) int {
	released, err := s.Jobs.Release(s.t.Context(), &pb.Departure{Member: &pb.Member{Incarnation: scheduler}, Lost: true, Reason: "lost"})
	require.NoError(s.t, err)
	return released
}

func TestAKeyStandsForOneCallUntilItsResultExpires(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		id := s.submit(&pb.Submit{Key: "k", ResultTtl: durationpb.New(time.Millisecond)}, "1")
		assert.Equal(t, id, s.submit(&pb.Submit{Key: "k"}, "1"))
		_, err := s.Jobs.Submit(t.Context(), &pb.Submit{Function: "f", Key: "k"}, nil)
		require.ErrorIs(t, err, pb.ErrConflict)

		claimed := s.claim(1, 5)
		require.Len(t, claimed.Calls, 1)
		s.claim(1, 0, ended(claimed.Calls, pb.Succeed(0))...)
		time.Sleep(10 * time.Millisecond)
		_, err = s.Jobs.Result(t.Context(), id)
		require.ErrorIs(t, err, pb.ErrNotFound)
		s.doChores()
		keys, err := s.engine.Keys(t.Context(), "", "\xff", 100)
		require.NoError(t, err)
		for _, key := range keys {
			assert.NotContains(t, key, id, "nothing of it is left")
		}
		s.submit(&pb.Submit{Key: "k"}, "2")
		assert.Len(t, s.claim(1, 5).Calls, 1)
	})
}

func TestCallsAreGivenWhenDueAndAsThereIsRoom(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		s.submit(&pb.Submit{Delay: durationpb.New(time.Hour)}, "0")
		first := s.submit(&pb.Submit{}, "1")
		s.submit(&pb.Submit{}, "2")
		claimed := s.claim(1, 1)
		assert.Equal(t, first, claimed.Calls[0].Id)
		assert.EqualValues(t, 1, claimed.Backlog["f"])
		assert.InDelta(t, 60, claimed.NextDue.AsDuration().Minutes(), 1)

		again := s.claim(1, 0)
		assert.Equal(t, first, again.Calls[0].Id, "a claim whose answer was lost is given again")
		assert.Zero(t, again.Calls[0].Attempt)
		assert.Empty(t, s.claim(1, 0, ended(claimed.Calls, nil)...).Calls)
	})
}

func TestADepartureReleasesClaimsWithinTheRetries(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		id := s.submit(&pb.Submit{}, "1")
		first := s.claim(1, 1).Calls
		claimants, err := s.Jobs.Claimants(t.Context())
		require.NoError(t, err)
		require.Len(t, claimants, 1)
		assert.Equal(t, []int{0, 1, 0}, []int{s.release(2), s.release(1), s.release(1)})

		second := s.claim(2, 1).Calls
		assert.EqualValues(t, 1, second[0].Attempt)
		s.claim(1, 0, ended(first, pb.Succeed(0))...)
		assert.Equal(t, pb.DurableRunning, s.result(id).GetResponse().GetDurableCall().State, "the departed's outcome no longer counts")
		s.claim(2, 0, ended(second, pb.Respond(0, pb.Elsewhere(pb.FailoverSafe, "stopping")))...)
		assert.EqualValues(t, 1, s.claim(3, 1).Calls[0].Attempt, "one that did not start spends no retry")
		s.release(3)
		require.ErrorContains(t, s.result(id).Err(), "f crashed on attempt 2 of 2 (retries is 1): scheduler departed (lost)")
	})
}

func TestACancelOrADeleteEndsACall(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		running, waiting := s.submit(&pb.Submit{}, "1"), s.submit(&pb.Submit{}, "2")
		held := s.claim(1, 1).Calls
		before, err := s.Jobs.Cancel(t.Context(), running)
		require.NoError(t, err)
		assert.Equal(t, pb.DurableRunning, before.State)
		_, err = s.DeleteFunction(t.Context(), 0, nil, &pb.DeleteFunction{Name: "f", DeployId: 1})
		require.NoError(t, err)
		assert.Equal(t, []string{running}, s.claim(1, 0, ended(held, nil)...).Revoked)
		require.ErrorIs(t, s.result(running).Err(), pb.ErrCancelled)
		require.ErrorContains(t, s.result(waiting).Err(), "f was deleted")
	})
}

func TestStorageMembersThatShareRedisGiveEachCallOnce(t *testing.T) {
	const calls = 60
	url := testkit.StartRedis(t).URL()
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
			for held := s.claim(scheduler, 2).Calls; held != nil; held = s.claim(scheduler, 2, ended(held, pb.Succeed(0))...).Calls {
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
