package jobs

import (
	"context"
	"maps"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/internal/call/dispatch"
	pb "github.com/hotpin/hotpin/messages"
)

var errOutage = pb.Errorf(pb.ErrUnavailable, "storage is away")

// world plays both storage and the dispatcher, for one function called f. Its jobs' ids count from 0.
type world struct {
	service  *Service
	draining chan struct{}
	stop     func()

	mu        sync.Mutex // Guards the fields below.
	submitted int
	claimed   int
	outcomes  map[string]*pb.Message
	down      bool // True while storage does not answer.
	full      bool // True while storage has no space for a result.
	revoked   []string
	slots     int
	running   map[string]dispatch.Claim
	backlogs  map[string]dispatch.Backlog
}

func withWorld(t *testing.T, slots int, run func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{draining: make(chan struct{}), slots: slots, outcomes: map[string]*pb.Message{}, running: map[string]dispatch.Claim{}}
		log, _ := test.NewNullLogger()
		w.service = New(Config{Self: func() *pb.Member { return nil }, Storage: w, Dispatcher: w, Draining: w.draining, Log: log})
		stop := w.service.Start()
		w.stop = sync.OnceFunc(func() { stop(t.Context()) })
		defer w.stop()
		run(t, w)
	})
}

// after lets time pass and the service settle. It then calls look, which may read and change the world.
func (w *world) after(wait time.Duration, look func()) {
	time.Sleep(wait)
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	look()
}

func (w *world) submit(t *testing.T, jobs int) {
	for range jobs {
		_, err := w.service.Submit(t.Context(), &pb.Message{Body: &pb.Message_Submit{Submit: &pb.Submit{Function: "f"}}})
		require.NoError(t, err)
	}
}

// succeed ends every running job.
func (w *world) succeed() {
	var ending map[string]dispatch.Claim
	w.after(0, func() { ending, w.running = w.running, map[string]dispatch.Claim{} })
	for _, claim := range ending {
		claim.Send(pb.Succeed(0))
	}
}

// result waits for a job, and sends its state at the end of the wait.
func (w *world) result(t *testing.T, id string) <-chan pb.DurableState {
	state := make(chan pb.DurableState, 1)
	go func() {
		response, err := w.service.Result(t.Context(), &pb.Message{Body: &pb.Message_GetResult{GetResult: &pb.GetResult{Id: id, Wait: durationpb.New(time.Minute)}}})
		assert.NoError(t, err)
		state <- response.GetResponse().GetDurableCall().GetState()
	}()
	return state
}

func (w *world) Request(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	if m.GetEndJob() != nil {
		return w.endJob(ctx, m)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.down:
		return nil, errOutage
	case m.GetSubmit() != nil:
		w.submitted++
		return pb.Succeed(0), nil
	case m.GetGetResult() != nil:
		job := &pb.DurableCall{Function: "f", State: pb.DurableWaiting}
		if w.outcomes[m.GetGetResult().Id] != nil {
			job.State = pb.DurableEnded
		}
		return pb.Answer(0, &pb.GenericResponse_DurableCall{DurableCall: job}), nil
	}
	claimed := &pb.ClaimedJobs{Revoked: w.revoked}
	answer := pb.Answer(0, &pb.GenericResponse_ClaimedJobs{ClaimedJobs: claimed})
	w.revoked = nil
	for i, attempt := range m.GetClaimJobs().Ended {
		response := &pb.Message{}
		if err := pb.Unpack(m.Values[i:i+1], response); err != nil {
			return nil, err
		} else if w.full && response.Err() == nil {
			claimed.Unstored = append(claimed.Unstored, attempt.Id)
		} else {
			w.outcomes[attempt.Id] = response
		}
	}
	for range min(int(m.GetClaimJobs().Capacity["f"]), w.submitted-w.claimed) {
		claimed.Jobs, answer.Values = append(claimed.Jobs, &pb.Attempt{Id: strconv.Itoa(w.claimed), Function: "f"}), append(answer.Values, pb.Pack(&pb.Message{}))
		w.claimed++
	}
	if w.submitted > w.claimed {
		claimed.Backlog = map[string]uint32{"f": uint32(w.submitted - w.claimed)}
	}
	return answer, nil
}

func (w *world) JobCapacity() map[string]uint32 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return map[string]uint32{"f": uint32(w.slots - len(w.running))}
}

func (w *world) SetBacklogs(backlogs map[string]dispatch.Backlog) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.backlogs = backlogs
}

func (w *world) SubmitJob(claim dispatch.Claim, _ *pb.Message, attempt *pb.Attempt) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running[attempt.Id] = claim
}

func (w *world) Cancel(caller dispatch.Peer, _ uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.running, func(_ string, claim dispatch.Claim) bool { return claim == caller })
}

func TestOnlyTheJobsThatCanStartAreClaimedAndTheRestAreDemand(t *testing.T) {
	withWorld(t, 2, func(t *testing.T, w *world) {
		w.submit(t, 3)
		w.after(0, func() {
			assert.Len(t, w.running, 2)
			assert.EqualValues(t, 1, w.backlogs["f"].Jobs)
		})
		w.succeed()
		w.succeed()
		w.after(0, func() {
			assert.Len(t, w.outcomes, 3)
			assert.Empty(t, w.backlogs)
		})
	})
}

func TestAJobFromAnotherSchedulerIsFoundAndARevokedOneIsCancelled(t *testing.T) {
	withWorld(t, 1, func(t *testing.T, w *world) {
		w.after(0, func() { w.submitted++ })
		w.after(idleSurveyInterval, func() {
			assert.Len(t, w.running, 1)
			w.revoked = []string{"0"}
		})
		w.after(idleSurveyInterval, func() {
			assert.Empty(t, w.running)
			assert.Empty(t, w.outcomes)
		})
	})
}

func TestAnOutcomeAndAWaitForItSurviveAnOutageOfStorage(t *testing.T) {
	withWorld(t, 1, func(t *testing.T, w *world) {
		w.submit(t, 2)
		state := w.result(t, "0")
		w.after(0, func() { w.down = true })
		w.succeed()
		_, err := w.service.Submit(t.Context(), &pb.Message{Body: &pb.Message_Submit{Submit: &pb.Submit{}}})
		require.ErrorContains(t, err, "storage did not confirm the job")
		w.after(10*time.Second, func() {
			assert.Empty(t, w.backlogs, "jobs that cannot be claimed ask for no replica")
			w.down = false
		})
		w.after(failureDelay, func() { assert.Len(t, state, 1) })
		assert.Equal(t, pb.DurableEnded, <-state)
		w.succeed()
	})
}

func TestResultsWaitForAFullStoreAndDoNotPileUp(t *testing.T) {
	withWorld(t, 1, func(t *testing.T, w *world) {
		w.after(0, func() { w.full = true })
		w.submit(t, 100)
		for range 20 {
			w.succeed()
		}
		w.after(time.Minute, func() { assert.LessOrEqual(t, w.claimed, maxUnstored+1) })
		assert.Contains(t, w.service.Warnings()[0], "waits for room in the store")

		w.after(0, func() { w.full, w.slots = false, 0 })
		w.after(2*fullStoreDelay, func() { assert.Len(t, w.outcomes, w.claimed) })
		assert.Empty(t, w.service.Warnings())
	})
}

func TestADrainClaimsOnlyTheJobsThatRunningCallsWaitFor(t *testing.T) {
	withWorld(t, 1, func(t *testing.T, w *world) {
		early := w.result(t, "0")
		w.after(0, func() { close(w.draining) })
		assert.Equal(t, pb.DurableWaiting, <-early, "a client's wait ends, so that it goes elsewhere")
		w.submit(t, 1)
		w.after(time.Minute, func() { assert.Empty(t, w.running) })

		nested := w.result(t, "0")
		w.succeed()
		assert.Equal(t, pb.DurableEnded, <-nested)
	})
}

func TestAStopStoresTheLastOutcomesOrGivesUpInTime(t *testing.T) {
	for name, row := range map[string]struct {
		full, down  bool
		outcomes    int
		interrupted bool
		took        time.Duration
	}{
		"storage takes them":                    {outcomes: 1},
		"a result that does not fit runs again": {full: true, outcomes: 1, interrupted: true},
		"storage never answers":                 {down: true, took: flushTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			withWorld(t, 1, func(t *testing.T, w *world) {
				w.submit(t, 1)
				w.after(0, func() { w.full, w.down = row.full, row.down })
				w.succeed()
				began := time.Now()
				w.stop()
				assert.InDelta(t, row.took, time.Since(began), float64(failureDelay))
				assert.Len(t, w.outcomes, row.outcomes)
				for _, response := range w.outcomes {
					assert.Equal(t, row.interrupted, pb.Interrupted(response.Err()))
				}
			})
		})
	}
}
