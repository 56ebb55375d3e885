package monitor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
)

func canaryOf(share float64, options *pb.Options) *pb.Message {
	deploy := deployOf("f", options)
	deploy.GetDeploy().Functions[0].CanaryShare = share
	return deploy
}

func promoteF() *pb.Message {
	return &pb.Message{Id: 9, Body: &pb.Message_Promote{Promote: &pb.Promote{Name: "f"}}}
}

// newCanary returns a cluster of 16 threads, in which f has the versions 1 and 2, and the second is a canary with a tenth of the calls.
func newCanary(t *testing.T, options *pb.Options) versioned {
	w := newStandby(t, nil)
	w.stored = nil
	w.takeOver(policy.Threshold{})
	v := versioned{w, w.add("scheduler", pb.Scheduler, 0), w.add("executor", pb.Executor, 16)}
	require.NoError(t, v.ask(deployOf("f", options)).Err())
	require.NoError(t, v.ask(canaryOf(0.1, options)).Err())
	return v
}

// report has the scheduler tell of calls of both versions.
func (v versioned) report(stableSuccesses, canaryErrors uint64) {
	v.scheduler.report.CallStats = []*pb.CallStats{
		{Function: "f", DeployId: v.stored[0].DeployId, Outcomes: []*pb.Outcome{{Calls: stableSuccesses}}},
		{Function: "f", DeployId: v.stored[0].Canary.DeployId, Outcomes: []*pb.Outcome{{Code: pb.ErrRaised, Calls: canaryErrors}}},
	}
	v.scheduler.sendReport()
	v.scheduler.report.CallStats = nil
}

func TestACanaryHasItsShareOfTheReplicasUntilItIsPromoted(t *testing.T) {
	v := newCanary(t, &pb.Options{MinReplicas: 6})
	assert.Len(t, v.route("f").Replicas, 6)
	require.Len(t, v.route("f").Canary.Replicas, 1)
	first := v.route("f").Canary.Replicas[0].Id
	assert.Equal(t, []uint32{2, 1}, v.versions())

	v.scheduler.say(promoteF())
	pins := v.executor.pins()
	require.Len(t, pins, 5)
	assert.EqualValues(t, 1, v.route("f").Function.Version, "it goes on serving while they start")
	assert.Len(t, v.route("f").Canary.Replicas, 1)
	for _, pin := range pins {
		v.executor.load(pin)
	}
	v.settle()
	require.NoError(t, only(v.scheduler, (*pb.Message).GetResponse).Err())
	assert.Nil(t, v.route("f").Canary)
	assert.Len(t, v.route("f").Replicas, 6)
	assert.Equal(t, first, v.route("f").Replicas[0].Id)
	assert.Equal(t, []uint32{2, 1}, v.versions())
	require.ErrorContains(t, v.ask(promoteF()).Err(), "no canary to promote")
}

func TestACanaryScalesOnItsOwnQueue(t *testing.T) {
	v := newCanary(t, nil)
	v.scheduler.report.Demand = []*pb.Demand{{Function: "f", Canary: &pb.Demand{Arrivals: 50, Queued: 50, Running: 1, Waiting: true, KnownReplicas: 1}}}
	v.pass(tick)
	pins := v.executor.pins()
	require.NotEmpty(t, pins)
	for _, pin := range pins {
		assert.EqualValues(t, 2, pin.GetPin().Function.Version)
	}
	assert.EqualValues(t, 50, v.status().Queued)
}

func TestAFailedPromotionLeavesTheCanary(t *testing.T) {
	v := newCanary(t, &pb.Options{MinReplicas: 2})
	v.scheduler.say(promoteF())
	v.failLoads(tick)
	require.ErrorIs(t, only(v.scheduler, (*pb.Message).GetResponse).Err(), pb.ErrLoadFailed)
	assert.Len(t, v.route("f").Canary.Replicas, 1)
}

func TestACanaryThatFailsIsWithdrawnEvenIfStorageRefusesAtFirst(t *testing.T) {
	v := newCanary(t, nil)
	v.report(50, 5)
	split := v.status().Split
	assert.Equal(t, []float64{50, 0, 5, 5}, []float64{split[0].Calls, split[0].Errors, split[1].Calls, split[1].Errors})
	v.report(50, 5)
	assert.Nil(t, v.route("f").Canary)
	v.storage.say(pb.Respond(only(v.storage, (*pb.Message).GetPutFunctions).Id, pb.Errorf(pb.ErrUnavailable, "the disk is full")))
	v.pass(time.Second)
	assert.Nil(t, v.route("f").Canary)
	v.settle()
	assert.Nil(t, v.stored[0].Canary)
	assert.Equal(t, "the canary, version 2, is withdrawn: it failed 10 of 10 calls, while version 1 failed 0 of 100", v.eventsOf("withdrawal")[0].Reason)
	assert.Len(t, v.status().Replicas, 1)
}

func TestACanaryThatStopsLoadingIsWithdrawn(t *testing.T) {
	v := newCanary(t, &pb.Options{MinReplicas: 1})
	v.executor.report.Node.Threads[1].Replica = nil
	v.executor.sendReport()
	v.failLoads(2 * tick)
	v.settle()
	assert.Contains(t, v.eventsOf("withdrawal")[0].Reason, "no weights")
	assert.Nil(t, v.route("f").Error)
}

func TestANewLeaderKeepsACanaryAndNeverReusesItsNumber(t *testing.T) {
	succeed := func(v versioned) versioned {
		w := newStandby(t, nil)
		w.stored = v.stored
		next := versioned{w, w.add("scheduler", pb.Scheduler, 0), w.add("executor", pb.Executor, 0)}
		next.executor.report.Node = v.executor.report.Node
		next.executor.sendReport()
		w.takeOver(policy.Threshold{}).pass(time.Second)
		return next
	}
	v := succeed(newCanary(t, nil))
	assert.Len(t, v.route("f").Canary.Replicas, 1)
	assert.Empty(t, v.executor.pins())
	require.ErrorContains(t, v.rollback(2, 2), "is its canary")
	require.NoError(t, v.rollback(2, 0))
	require.ErrorContains(t, v.rollback(2, 0), "went from version 2 to 1 meanwhile")

	v = succeed(v)
	require.NoError(t, v.ask(canaryOf(0.5, nil)).Err())
	assert.Equal(t, []uint32{3, 1}, v.versions())
	require.NoError(t, v.ask(deployOf("f", nil)).Err())
	assert.Equal(t, []uint32{4, 1}, v.versions(), "a plain deploy replaces both")
}

func TestACanaryNeedsAVersionAndRoomBesideIt(t *testing.T) {
	w := newStandby(t, nil)
	w.stored = nil
	w.takeOver(adaptive)
	v := versioned{w, w.add("scheduler", pb.Scheduler, 0), w.add("executor", pb.Executor, 1)}
	require.ErrorContains(t, v.ask(canaryOf(0.1, nil)).Err(), "no version for a canary to run beside")
	require.NoError(t, v.ask(deployOf("f", nil)).Err())
	require.ErrorContains(t, v.ask(canaryOf(1, nil)).Err(), "must be above 0 and below 1")
	require.ErrorContains(t, v.ask(canaryOf(0.1, nil)).Err(), "no room for a replica of each")
	assert.Len(t, v.route("f").Replicas, 1)
}
