package dispatch

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/internal/base/limit"
	pb "github.com/hotpin/hotpin/messages"
)

func TestTheMonitorHearsOfAQueueOnlyWhenItWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		monitor := &fakeMonitor{}
		d := monitor.dispatcher()
		caller, link := &mailbox{}, &mailbox{}
		d.Update(routes(nil, 1))
		d.Connect(1, link)
		d.Submit(caller, callOf(1))
		d.Handle(link, creditOf(1, 1))
		time.Sleep(time.Second)
		assert.Zero(t, monitor.reports.Load(), "asking for credit is not waiting")

		d.Submit(caller, callOf(2))
		time.Sleep(briefWait)
		synctest.Wait()
		assert.EqualValues(t, 1, monitor.reports.Load())
		ages := []int64{(time.Second + briefWait).Microseconds(), briefWait.Microseconds()}
		assert.True(t, proto.Equal(&pb.Demand{Function: "f", Arrivals: 2, ArrivalAgeMicros: ages, Queued: 1, Running: 1, Waiting: true, Offered: 1}, d.Demand()[0]))

		d.Update(&pb.Routes{Complete: true})
		require.ErrorIs(t, caller.pop().Err(), pb.ErrNotFound, "a delete ends the queued call")
		time.Sleep(time.Second)
		assert.EqualValues(t, 2, monitor.reports.Load(), "and the monitor hears that the queue is gone")

		d.Update(routes(nil))
		d.Submit(caller, callOf(3))
		assert.EqualValues(t, 3, monitor.reports.Load(), "with no replica it hears at once")
		d.Abort()
	})
}

func TestATimeoutSaysThatACallDidNotStartOnlyIfNoAttemptDid(t *testing.T) {
	for attempt, want := range []string{"did not start", "did not end"} {
		synctest.Test(t, func(t *testing.T) {
			d, caller, m := newDispatcher(), &mailbox{}, callOf(1)
			m.GetCall().Attempt, m.GetCall().Timeout = uint32(attempt), durationpb.New(time.Second)
			d.Update(routes(nil))
			d.Submit(caller, m)
			time.Sleep(time.Second)
			synctest.Wait()
			require.ErrorContains(t, caller.pop().Err(), want)
		})
	}
}

func TestCallsFailOnlyWhenNothingIsGoingToServeThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		monitor, caller := &fakeMonitor{}, &mailbox{}
		d := monitor.dispatcher()
		after := func(wait time.Duration) []*pb.Message {
			time.Sleep(wait)
			d.mu.Lock()
			defer d.mu.Unlock()
			return caller.messages
		}
		d.Update(routes(nil))
		d.Submit(caller, callOf(1))
		assert.Empty(t, after(time.Minute), "a replica may take long to load")
		monitor.down.Store(true)
		assert.Empty(t, after(unservedTimeout-time.Second))
		require.ErrorContains(t, after(2 * time.Second)[0].Err(), "no monitor leads")

		monitor.down.Store(false)
		d.Update(routes(nil, 1))
		d.Submit(caller, callOf(2))
		require.ErrorContains(t, after(unservedTimeout + time.Second)[1].Err(), "cannot reach")

		monitor.down.Store(true)
		d.Connect(1, &mailbox{})
		d.Submit(caller, callOf(3))
		assert.Len(t, after(time.Minute), 2, "a busy replica needs no monitor")
		d.Abort()
	})
}

func TestACallThatIsHandedBackToWhatIsNowADagEnds(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serve(1, 1)
		r.call()
		r.Update(&pb.Routes{Routes: []*pb.Route{{Function: &pb.Function{Name: "f", Dag: &pb.Dag{}}}}})
		r.end(r.next(), pb.Errorf(pb.ErrNotStarted, "unpinned"))
		require.ErrorContains(t, r.outcome(), "became a DAG")
	})
}

func TestAnErrorAfterARetryDoesNotDenyTheFirstRun(t *testing.T) {
	d, caller, link := newDispatcher(), &mailbox{}, &mailbox{}
	d.Update(routes(&pb.Options{MaxQueue: proto.Uint32(1)}, 1))
	d.Connect(1, link)
	d.Handle(link, creditOf(1, 1))
	d.Submit(caller, callOf(1))
	d.Disconnect(1, "its executor was lost", false)
	resent := callOf(2)
	resent.GetCall().Attempt = 1
	d.Submit(caller, resent)
	d.Submit(caller, callOf(3))
	d.Abort()
	for _, want := range []string{"^an earlier attempt may have run.*max_queue", "^f has 1 calls waiting", "^an earlier attempt may have run.*stopping"} {
		assert.Regexp(t, want, caller.pop().Err().Error())
	}
}

func TestAQueueIsBoundedInBytes(t *testing.T) {
	d, caller := newDispatcher(), &mailbox{}
	defer d.Abort()
	d.Update(routes(nil))
	const calls = 16
	payload := slices.Repeat([]*pb.Value{{Data: make([]byte, 1<<20)}}, limit.QueueBytes>>20/calls)
	for id := range uint64(calls + 1) {
		d.Submit(caller, callOf(id, payload...))
	}
	require.Len(t, caller.messages, 1)
	require.ErrorContains(t, caller.pop().Err(), "hold 4.0 GiB")
	d.Cancel(caller, 0)
	require.ErrorIs(t, caller.pop().Err(), pb.ErrCancelled)
	d.Submit(caller, callOf(calls, payload...))
	assert.Empty(t, caller.messages, "a call that ends makes capacity")
}

func TestADagIsBoundedInBytesThoughTheStepThatWaitsIsGivenFew(t *testing.T) {
	d, caller, all := newDispatcher(), &mailbox{}, routes(nil)
	defer d.Abort()
	dag := &pb.Dag{Steps: []*pb.Step{{Name: "a", Function: "f"}}, Result: "a", Arguments: limit.QueueBytes >> 20 / 2}
	all.Routes = append(all.Routes, &pb.Route{Function: &pb.Function{Name: "dag", Dag: dag}})
	d.Update(all)
	for id := range uint64(3) {
		call := callOf(id, slices.Repeat([]*pb.Value{{Data: make([]byte, 1<<20)}}, int(dag.Arguments))...)
		call.GetCall().Function = "dag"
		d.Submit(caller, call)
	}
	require.Len(t, caller.messages, 1)
	require.ErrorContains(t, caller.pop().Err(), "the calls of dag that have yet to end hold 4.0 GiB")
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
