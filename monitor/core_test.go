package monitor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/autoscale"
	"github.com/hotpin/hotpin/monitor/replicas"
)

func TestPinsRunInParallelAndEachAckNamesItsOwn(t *testing.T) {
	w := newWorld(t, &pb.Options{MinReplicas: 3})
	node := w.add("node", pb.Executor, 5)
	w.pass(time.Second)
	pins := node.pins()
	require.Len(t, pins, 3)

	node.load(pins[2])
	node.say(pb.Respond(pins[0].Id, pb.Errorf(pb.ErrNoCapacity, "taken")))
	again := only(node, (*pb.Message).GetPin)
	assert.EqualValues(t, 3, again.GetPin().Thread, "a refusal moves to another thread, and uses up no wanted replica")
	assert.Equal(t, pins[2].GetPin().Replica, w.route("f").Replicas[0].Id)
	assert.Len(t, w.route("f").Replicas, 1, "only what is ready gets calls")
}

func TestAnUnheardPinMovesOnAndALateOneIsUndone(t *testing.T) {
	w := newWorld(t, &pb.Options{MinReplicas: 1, MaxReplicas: 1})
	node := w.add("node", pb.Executor, 2)
	w.pass(time.Second)
	late := only(node, (*pb.Message).GetPin)
	w.pass(replicas.PinTimeout)
	node.load(only(node, (*pb.Message).GetPin))
	node.load(late)
	only(node, (*pb.Message).GetUnpin)
	assert.Len(t, w.route("f").Replicas, 1)
}

func TestAMinuteOfLoadingIsNotATimeOut(t *testing.T) {
	w := newWorld(t, &pb.Options{MinReplicas: 1})
	node := w.add("node", pb.Executor, 2)
	w.pass(time.Second)
	pin := only(node, (*pb.Message).GetPin)
	node.show(pin, pb.ReplicaStarting)
	w.pass(time.Minute)
	node.load(pin)
	assert.Empty(t, node.pins())
	assert.Empty(t, take(node, (*pb.Message).GetUnpin))
	assert.Len(t, w.route("f").Replicas, 1)
}

func TestAnUnpinLeavesTheRoutesAtOnceAndIsDoneOnItsAck(t *testing.T) {
	w := newWorld(t, &pb.Options{IdleTimeout: durationpb.New(time.Second)})
	node, scheduler := w.add("node", pb.Executor, 1), w.add("scheduler", pb.Scheduler, 0)
	scheduler.report.Demand = []*pb.Demand{{Function: "f", Queued: 1, Waiting: true}}
	w.pass(time.Second)
	r := node.load(only(node, (*pb.Message).GetPin))
	scheduler.report.Demand, r.Idle = nil, durationpb.New(time.Second)
	w.pass(time.Second)
	unpin := only(node, (*pb.Message).GetUnpin)
	assert.Empty(t, w.route("f").Replicas)

	scheduler.report.Demand = []*pb.Demand{{Function: "f", Queued: 1, Waiting: true}}
	w.pass(time.Second)
	assert.Empty(t, node.pins(), "the thread is not free until its executor says so")
	assert.Empty(t, w.eventsOf("unpin"))
	node.vacate()
	node.say(pb.Succeed(unpin.Id))
	assert.Len(t, node.pins(), 1)
	assert.Len(t, w.eventsOf("unpin"), 1)
}

func TestANewMonitorAdoptsReplicasAndDoublesNone(t *testing.T) {
	w := newWorld(t, &pb.Options{MinReplicas: 1})
	empty := w.add("empty", pb.Executor, 1)
	w.pass(tick)
	w.add("holder", pb.Executor, 1).reportReplica()
	w.pass(time.Second)
	assert.Empty(t, empty.pins())
	assert.EqualValues(t, 7, w.route("f").Replicas[0].Id)
}

func TestFailedLoadsBackOffAndStopUntilSomebodyCalls(t *testing.T) {
	w := newWorld(t, &pb.Options{MinReplicas: 1})
	w.add("node", pb.Executor, 1)
	scheduler := w.add("scheduler", pb.Scheduler, 0)
	_, tries := w.failLoads(5 * time.Minute)
	require.Len(t, tries, 3)
	assert.Greater(t, tries[2].Sub(tries[1]), tries[1].Sub(tries[0]))
	assert.Equal(t, "no weights", w.route("f").Error.GetMessage())

	scheduler.report.Demand = []*pb.Demand{{Function: "f", Arrivals: 1}}
	_, tries = w.failLoads(5 * time.Minute)
	assert.Equal(t, autoscale.MaxStartDelay, tries[len(tries)-1].Sub(tries[len(tries)-2]))
}

func TestADepartureIsRepeatedUntilEachTierAcknowledges(t *testing.T) {
	w := newWorld(t, &pb.Options{MinReplicas: 1})
	doomed, scheduler := w.add("doomed", pb.Executor, 1), w.add("scheduler", pb.Scheduler, 0)
	w.pass(time.Second)
	doomed.load(only(doomed, (*pb.Message).GetPin))
	survivor := w.add("survivor", pb.Executor, 1)

	doomed.silent = true
	w.pass(2900 * time.Millisecond)
	assert.Empty(t, w.eventsOf("departure"))
	w.pass(tick)
	notice := only(w.storage, (*pb.Message).GetDeparture)
	assert.Equal(t, "doomed", notice.GetDeparture().Member.Name)
	assert.Len(t, survivor.pins(), 1)

	w.storage.say(pb.Succeed(notice.Id))
	w.storage.say(pb.Succeed(notice.Id))
	w.pass(time.Second)
	assert.Empty(t, take(w.storage, (*pb.Message).GetDeparture))
	assert.Equal(t, []string{"monitor", "storage"}, w.eventsOf("departure")[0].AckedBy)
	notices := take(scheduler, (*pb.Message).GetDeparture)
	require.Len(t, notices, 3)
	assert.True(t, proto.Equal(notices[0], notices[2]))
	scheduler.say(pb.Succeed(notices[0].Id))
	assert.Equal(t, []string{"monitor", "storage", "scheduler"}, w.eventsOf("departure")[0].AckedBy)

	doomed.sendReport()
	only(doomed, (*pb.Message).GetDeparture)
	assert.Len(t, w.core.members.OfTier(pb.Executor), 1, "it must come back as a new incarnation")
}

func TestAFrozenMonitorBlamesNobody(t *testing.T) {
	w := newWorld(t, nil)
	other := w.add("other", pb.Executor, 1)
	w.now = w.now.Add(time.Hour)
	w.core.step()
	other.sendReport()
	assert.Empty(t, w.eventsOf("departure"))
}

func TestADeployIsAcknowledgedOnlyOnceStored(t *testing.T) {
	w := newWorld(t, nil)
	node, scheduler := w.add("node", pb.Executor, 2), w.add("scheduler", pb.Scheduler, 0)
	w.pass(time.Second)
	deploy := func() (put *pb.Message) {
		scheduler.say(deployOf("f", nil))
		node.load(only(node, (*pb.Message).GetPin))
		assert.Empty(t, take(scheduler, (*pb.Message).GetResponse))
		return only(w.storage, (*pb.Message).GetPutFunctions)
	}
	w.storage.say(pb.Respond(deploy().Id, pb.Errorf(pb.ErrUnavailable, "disk full")))
	require.ErrorContains(t, only(scheduler, (*pb.Message).GetResponse).Err(), "disk full")
	assert.EqualValues(t, 1, w.route("f").Function.Version)
	only(node, (*pb.Message).GetUnpin)

	w.storage.say(pb.Succeed(deploy().Id))
	require.NoError(t, only(scheduler, (*pb.Message).GetResponse).Err())
	assert.EqualValues(t, 3, w.route("f").Function.Version)
}

func TestAChangeThatGoesToASecondStorageMemberIsMarkedAsARepeat(t *testing.T) {
	w := newWorld(t, nil)
	other, scheduler := w.add("other", pb.Storage, 0), w.add("scheduler", pb.Scheduler, 0)
	w.pass(time.Second)
	scheduler.say(deleteOfF())
	first := only(w.storage, (*pb.Message).GetDeleteFunction).Sending
	w.storage.disconnect()
	second := only(other, (*pb.Message).GetDeleteFunction).Sending
	assert.NotZero(t, first.GetRequest())
	assert.Equal(t, first.GetRequest(), second.GetRequest())
	assert.Equal(t, []bool{false, true}, []bool{first.GetRepeat(), second.GetRepeat()})
}

// timeOutAndRejoin has a member declared lost, and then come back with all that it held.
func (f *fake) timeOutAndRejoin() {
	f.silent = true
	f.w.pass(3 * time.Second)
	f.silent = false
	f.report.Member.Incarnation += 100
	f.sendReport()
}

func TestANodeThatComesBackIsNotDoubled(t *testing.T) {
	w := newWorld(t, &pb.Options{MinReplicas: 2})
	node := w.add("node", pb.Executor, 8)
	w.pass(time.Second)
	for _, pin := range node.pins() {
		node.load(pin)
	}
	w.core.leader.catalog.Get("f").Current().Usage.CPU.Add(time.Second, 0, 0)
	node.timeOutAndRejoin()
	w.pass(time.Second)
	assert.Empty(t, node.pins())
	assert.Len(t, w.route("f").Replicas, 2)
}

func TestADeployEndsEvenIfItsAckWasLost(t *testing.T) {
	w := newWorld(t, nil)
	node, scheduler := w.add("node", pb.Executor, 2), w.add("scheduler", pb.Scheduler, 0)
	w.pass(time.Second)
	scheduler.say(deployOf("g", nil))
	r := node.show(only(node, (*pb.Message).GetPin), pb.ReplicaStarting)
	node.timeOutAndRejoin()
	r.State = pb.ReplicaReady
	node.sendReport()
	w.storage.say(pb.Succeed(only(w.storage, (*pb.Message).GetPutFunctions).Id))
	require.NoError(t, only(scheduler, (*pb.Message).GetResponse).Err())
}

func TestNothingIsPinnedBetweenAFailedLoadAndItsAnswer(t *testing.T) {
	w := newWorld(t, &pb.Options{MinReplicas: 1})
	node := w.add("node", pb.Executor, 2)
	w.pass(time.Second)
	node.show(only(node, (*pb.Message).GetPin), pb.ReplicaStarting)
	node.vacate()
	assert.Empty(t, node.pins())
}

func TestAFunctionThatCannotStayUpFailsItsCallers(t *testing.T) {
	w := newWorld(t, nil)
	node := w.add("node", pb.Executor, 1)
	w.add("scheduler", pb.Scheduler, 0).report.Demand = []*pb.Demand{{Function: "f", Queued: 1, Waiting: true}}
	for range 100 {
		w.pass(tick)
		for _, pin := range node.pins() {
			node.load(pin).Fault = "exited with code 1"
			node.sendReport()
			node.report.Node.Threads[0].Replica = nil
		}
	}
	assert.Contains(t, w.route("f").Error.GetMessage(), "does not stay up: before any call, its worker exited with code 1")
}

func TestADeployThatFindsStorageGoneKeepsItsThreadUntilItsReplicaHasExited(t *testing.T) {
	w := newWorld(t, &pb.Options{MinReplicas: 1})
	node, scheduler := w.add("node", pb.Executor, 1), w.add("scheduler", pb.Scheduler, 0)
	node.reportReplica()
	w.pass(time.Second)
	scheduler.say(deployOf("f", nil))
	only(node, (*pb.Message).GetUnpin)
	node.vacate()
	w.storage.disconnect()
	node.load(only(node, (*pb.Message).GetPin))

	require.ErrorContains(t, only(scheduler, (*pb.Message).GetResponse).Err(), "storing it failed")
	assert.Empty(t, node.pins(), "the node's one thread is still taken")
	only(node, (*pb.Message).GetUnpin)
}
