package dispatch

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/hotpin/hotpin/messages"
)

// withClient runs a test on a client's dispatcher and on its scheduler's. Only the client can reach the one replica.
func withClient(t *testing.T, options *pb.Options, test func(t *testing.T, client, scheduler *rig)) {
	withRig(t, options, func(t *testing.T, scheduler *rig) {
		client := &rig{Dispatcher: NewDirect(func() {}), t: t, options: options}
		defer client.Abandon(&client.caller)
		client.Connect(1, &client.link)
		client.serve(1, 1)
		scheduler.serve(0)
		test(t, client, scheduler)
	})
}

func TestADirectCallTakesItsSpentRetriesAndTimeToTheScheduler(t *testing.T) {
	withClient(t, &pb.Options{Retries: proto.Uint32(1)}, func(t *testing.T, client, scheduler *rig) {
		call := &pb.Call{Function: "f", Timeout: durationpb.New(time.Minute)}
		client.submit(call)
		first := client.next()
		time.Sleep(time.Second)
		client.serve(0)
		client.end(first, &pb.Error{Code: pb.ErrCrashed})
		require.ErrorIs(t, client.answersAfter(briefWait)[0].Err(), pb.ErrNotStarted)
		assert.Equal(t, 59*time.Second-briefWait, call.Timeout.AsDuration())
		assert.False(t, client.Offer(&client.caller, callOf(2)))

		scheduler.serve(1, 2)
		scheduler.submit(call)
		scheduler.end(scheduler.next(), &pb.Error{Code: pb.ErrCrashed})
		assert.Contains(t, scheduler.outcome().Message, "attempt 2 of 2")
	})
}

func TestADirectCallWithNoRetriesEndsWithItsCrash(t *testing.T) {
	withClient(t, &pb.Options{Retries: proto.Uint32(0)}, func(t *testing.T, client, _ *rig) {
		client.call()
		client.end(client.next(), &pb.Error{Code: pb.ErrCrashed})
		assert.Equal(t, pb.ErrCrashed, client.outcome().Code)
	})
}

func TestCallsThatAClientHandsBackAreNotRefused(t *testing.T) {
	withClient(t, &pb.Options{MaxQueue: proto.Uint32(3)}, func(t *testing.T, client, scheduler *rig) {
		calls := []*pb.Call{{Function: "f"}, {Function: "f"}, {Function: "f"}, {Function: "f"}}
		for _, call := range calls {
			client.submit(call)
		}
		scheduler.AddReport(&client.caller, client.Report())
		client.Disconnect(1, "it was killed", false)
		require.Len(t, client.answersAfter(reportInterval), len(calls))
		for _, call := range calls {
			scheduler.submit(call)
		}
		assert.Empty(t, scheduler.answersAfter(0))
		scheduler.call()
		assert.Equal(t, pb.ErrQueueFull, scheduler.outcome().Code, "a new call has no such place")
	})
}

func TestASchedulerCountsAClientsCallsAsItsOwn(t *testing.T) {
	withClient(t, nil, func(t *testing.T, client, scheduler *rig) {
		for range 4 {
			client.call()
		}
		response := pb.Succeed(client.next().Id)
		response.GetResponse().RunMicros = 7
		client.Handle(&client.link, response)
		time.Sleep(briefWait)
		scheduler.AddReport(&client.caller, client.Report())

		assert.EqualValues(t, 1, scheduler.reports.Load(), "the monitor hears of the backlog at once")
		demand := scheduler.Demand()[0]
		assert.Equal(t, []any{uint64(4), uint32(2), uint32(1), true}, []any{demand.Arrivals, demand.Queued, demand.Running, demand.Waiting})
		assert.EqualValues(t, 1, scheduler.stats("f").Ended.Outcomes[0].Calls)
		assert.Equal(t, []int64{7}, scheduler.Trace().Functions[0].RunMicros)

		began := time.Now()
		<-scheduler.Drain()
		assert.InDelta(t, 2, time.Since(began).Seconds(), 0.1, "a drain waits for the client's calls, until its report is too old")
	})
}
