package dispatch

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/internal/base/limit"
	pb "github.com/hotpin/hotpin/messages"
)

func TestTheMonitorHearsOfAQueueOnlyWhenItWaits(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.Update(routes(nil, 1))
		r.call()
		r.serve(1, 1)
		time.Sleep(time.Second)
		assert.Zero(t, r.reports.Load(), "asking for credit is not waiting")

		r.call()
		assert.Empty(t, r.answersAfter(briefWait))
		assert.EqualValues(t, 1, r.reports.Load())
		ages := []int64{(time.Second + briefWait).Microseconds(), briefWait.Microseconds()}
		assert.True(t, proto.Equal(&pb.Demand{Function: "f", Arrivals: 2, ArrivalAgeMicros: ages, Queued: 1, Running: 1, Waiting: true, KnownReplicas: 1}, r.Demand()[0]))

		r.Update(&pb.Routes{Complete: true})
		assert.Equal(t, pb.ErrNotFound, r.outcome().Code, "a delete ends the queued call")
		time.Sleep(time.Second)
		assert.EqualValues(t, 2, r.reports.Load(), "and the monitor hears that the queue is gone")

		r.serve(0)
		r.call()
		assert.EqualValues(t, 3, r.reports.Load(), "with no replica it hears at once")
	})
}

func TestATimeoutSaysThatACallDidNotStartOnlyIfNoAttemptDid(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serve(0)
		for attempt, want := range []string{"did not start", "did not end"} {
			r.submit(&pb.Call{Function: "f", Attempt: uint32(attempt), Timeout: durationpb.New(time.Second)})
			require.ErrorContains(t, r.answersAfter(time.Second)[0].Err(), want)
		}
	})
}

func TestCallsFailOnlyWhenNothingIsGoingToServeThem(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serve(0)
		r.call()
		assert.Empty(t, r.answersAfter(time.Minute), "a replica may take long to load")
		r.leaderless.Store(true)
		assert.Empty(t, r.answersAfter(unservedTimeout-time.Second))
		require.ErrorContains(t, r.answersAfter(2 * time.Second)[0].Err(), "no monitor leads")

		r.leaderless.Store(false)
		r.Update(routes(nil, 2)) // There is no link to that executor.
		r.call()
		require.ErrorContains(t, r.answersAfter(unservedTimeout + time.Second)[0].Err(), "cannot reach")

		r.leaderless.Store(true)
		r.serve(0, 1)
		r.call()
		assert.Empty(t, r.answersAfter(time.Minute), "a busy replica needs no monitor")
	})
}

func TestACallThatIsHandedBackToWhatIsNowADagEnds(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serve(1, 1)
		r.call()
		r.deployDAG("f", &pb.Dag{})
		r.end(r.next(), pb.Errorf(pb.ErrNotStarted, "unpinned"))
		require.ErrorContains(t, r.outcome(), "became a DAG")
	})
}

func TestAnErrorAfterARetryDoesNotDenyTheFirstRun(t *testing.T) {
	withRig(t, &pb.Options{MaxQueue: proto.Uint32(1)}, func(t *testing.T, r *rig) {
		r.serve(1, 1)
		r.call()
		r.Disconnect(1, "its executor was lost", false)
		r.submit(&pb.Call{Function: "f", Attempt: 1})
		assert.Regexp(t, "^an earlier attempt may have run.*max_queue", r.outcome().Message)
		r.call()
		assert.Regexp(t, "^f has 1 calls waiting", r.outcome().Message)
		r.Abort()
		assert.Regexp(t, "^an earlier attempt may have run.*stopping", r.outcome().Message)
	})
}

// shareOfQueue returns arguments of 1 MiB each, which take one part in n of the bytes that a queue may hold.
func shareOfQueue(n int) []*pb.Value {
	return slices.Repeat([]*pb.Value{{Data: make([]byte, 1<<20)}}, limit.QueueBytes>>20/n)
}

func TestAQueueIsBoundedInBytes(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serve(0)
		for range 16 + 1 {
			r.submit(&pb.Call{Function: "f"}, shareOfQueue(16)...)
		}
		require.ErrorContains(t, r.outcome(), "hold 4.0 GiB")
		r.Cancel(&r.caller, 1)
		assert.Equal(t, pb.ErrCancelled, r.outcome().Code)
		r.submit(&pb.Call{Function: "f"}, shareOfQueue(16)...)
		assert.Empty(t, r.answersAfter(0), "a call that ends makes capacity")
	})
}

func TestAHandleTakesNoneOfAQueuesBytes(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serve(0)
		for range 3 {
			r.submit(&pb.Call{Function: "f"}, &pb.Value{Codec: pb.Bytes, Handle: &pb.Handle{Size: 2 * limit.QueueBytes}})
		}
		assert.Empty(t, r.answersAfter(0))
		assert.Equal(t, 3, r.stats("f").Queued)
	})
}

func TestADagIsBoundedInBytesThoughTheStepThatWaitsIsGivenFew(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		half := shareOfQueue(2)
		r.serve(0)
		r.deployDAG("dag", &pb.Dag{Steps: []*pb.Step{stepOfF("a")}, Result: "a", Arguments: uint32(len(half))})
		for range 2 + 1 {
			r.submit(&pb.Call{Function: "dag"}, half...)
		}
		require.ErrorContains(t, r.outcome(), "the calls of dag that have yet to end hold 4.0 GiB")
	})
}

func TestAFullQueueRefusesAtOnceAndRunsNoRefusedCall(t *testing.T) {
	withRig(t, &pb.Options{MaxQueue: proto.Uint32(2)}, func(t *testing.T, r *rig) {
		r.serve(1, 1)
		for range 1 + 2 + 1 {
			r.call()
		}
		refusal := r.outcome()
		assert.Equal(t, pb.ErrQueueFull, refusal.Code)
		assert.Contains(t, refusal.Message, "a retry is safe")
		assert.Equal(t, 2, r.stats("f").Queued)
		for range 3 {
			r.end(r.next(), nil)
			assert.Nil(t, r.outcome())
		}
		assert.Empty(t, r.sent())
	})
}

func TestACallThatIsCancelledOrAbandonedLeavesItsQueueOrReplica(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serve(1, 1)
		r.call()
		r.call()
		r.call()
		running := r.next()
		r.Cancel(&r.caller, 2)
		assert.Contains(t, r.outcome().Message, "before it started")
		assert.Equal(t, 1, r.stats("f").Queued)

		r.Abandon(&r.caller)
		assert.Zero(t, r.stats("f").Queued)
		assert.Equal(t, running.Id, r.take(&r.link)[0].GetCancel().GetCall())
	})
}

func TestAKeptResultIsFreedWhenNobodyCanWantIt(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serve(1, 1)
		for _, key := range []string{"dropped", "held"} {
			r.call()
			r.end(r.next(), nil, reference(key, ""))
		}
		r.Drop(&r.caller, "dropped")
		assert.Equal(t, []string{"dropped"}, r.freed())

		r.call()
		late := r.next()
		r.Cancel(&r.caller, r.lastID)
		r.end(late, nil, reference("late", ""))
		assert.Equal(t, []string{"late"}, r.freed())

		r.submit(&pb.Call{Function: "dag", Keep: true})
		r.end(r.next(), nil, reference("interim", ""))
		r.end(r.next(), nil, reference("of the DAG", ""))
		assert.Equal(t, []string{"interim"}, r.freed())

		r.Abandon(&r.caller)
		assert.ElementsMatch(t, []string{"held", "of the DAG"}, r.freed())

		r.call()
		r.end(r.next(), nil, reference("moved", ""))
		<-r.Drain()
		r.Abandon(&r.caller)
		assert.Empty(t, r.freed(), "a client that a drain sent away may still want its results")
	})
}

func TestCallsWithOneKeyWaitForTheirReplicaButNotForEver(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serve(1, 1)
		r.submit(&pb.Call{Function: "f", Key: "user"})
		first := r.next()
		r.serve(1, 1, 2, 3)
		r.submit(&pb.Call{Function: "f", Key: "user"})
		assert.Empty(t, r.sent())
		r.end(first, nil)
		assert.EqualValues(t, 1, r.next().GetCall().Replica, "new replicas take no key away")

		r.submit(&pb.Call{Function: "f", Key: "user"})
		time.Sleep(r.options.TargetWaitOrDefault() + 2*briefWait)
		assert.EqualValues(t, 2, r.next().GetCall().Replica)
	})
}

func TestACallGoesToTheNodeThatHoldsItsArgument(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serve(2, 1, 2)
		r.submit(&pb.Call{Function: "f"}, reference("large", "node 2"))
		assert.EqualValues(t, 2, r.next().GetCall().Replica)
	})
}
