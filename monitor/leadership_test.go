package monitor

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
)

func (w *world) addLeader() *fake {
	leader := w.add("leader", pb.Monitor, 0)
	leader.report.Epoch, leader.report.Leading = 1, true
	leader.sendReport()
	return leader
}

func (f *fake) disconnect() {
	f.silent = true
	f.w.core.disconnected(f)
	f.w.core.step()
}

func (f *fake) reportReplica() {
	f.report.Node.Threads[0].Replica = &pb.ReplicaStatus{Id: 7, Function: "f", DeployId: 1, State: pb.ReplicaReady}
	f.sendReport()
}

func (w *world) departures() (names []string) {
	for _, e := range w.eventsOf("departure") {
		names = append(names, e.Member)
	}
	return names
}

func TestAStandbyDoesNothingUntilItTakesOverAndThenDoublesNothing(t *testing.T) {
	w := newStandby(t, &pb.Options{MinReplicas: 1})
	leader, empty, holder, doomed := w.addLeader(), w.add("empty", pb.Executor, 1), w.add("holder", pb.Executor, 1), w.add("doomed", pb.Executor, 1)
	holder.reportReplica()
	w.pass(5 * time.Second)
	doomed.disconnect()
	assert.Empty(t, empty.inbox)
	assert.Empty(t, w.core.history.Events())

	leader.disconnect()
	w.pass(tick)
	assert.EqualValues(t, 2, only(empty, (*pb.Message).GetDirectory).Epoch, "the lease of a leader that is gone need not run out")
	w.pass(time.Second)
	assert.Empty(t, empty.pins())
	assert.EqualValues(t, 7, w.route("f").Replicas[0].Id)
	assert.Equal(t, []string{"doomed", "leader"}, w.departures(), "it announces what its predecessor had not")
}

func TestAStandbyLeavesAFreedLeaseToALeaderThatItHears(t *testing.T) {
	w := newStandby(t, nil)
	w.addLeader()
	w.lease.Live = false
	for range 3 {
		w.storage.sendReport()
		assert.False(t, w.leading())
	}
	w.storage.sendReport()
	assert.True(t, w.leading(), "unless that leader cannot reach storage")
}

func TestALeaderGoesOnWithoutStorageUntilItHearsOfALaterEpoch(t *testing.T) {
	w := newWorld(t, &pb.Options{MinReplicas: 1})
	scheduler := w.add("scheduler", pb.Scheduler, 0)
	w.pass(time.Second)
	scheduler.say(deployOf("g", nil))
	w.storage.disconnect()
	node := w.add("node", pb.Executor, 2)
	w.pass(5 * time.Second)
	pins := node.pins()
	require.Len(t, pins, 2)
	assert.Equal(t, w.epoch(), pins[0].Epoch)

	node.report.Epoch = w.epoch() + 1
	node.sendReport()
	assert.False(t, w.leading())
	assert.Equal(t, pb.FailoverMayRepeat, pb.FailoverOf(only(scheduler, (*pb.Message).GetResponse).Err()), "the deploy goes to the next leader")
	node.inbox = nil
	node.load(pins[0])
	w.pass(time.Minute)
	assert.Empty(t, node.inbox)

	w.lease.Live = false
	w.add("storage", pb.Storage, 0)
	assert.Greater(t, w.epoch(), node.report.Epoch, "a new epoch exceeds every one that a member reports")
}

func TestTheMembershipCheckFindsWhoWentUnwatched(t *testing.T) {
	w := newStandby(t, &pb.Options{MinReplicas: 1})
	scheduler, node := w.add("scheduler", pb.Scheduler, 0), w.add("node", pb.Executor, 1)
	ghost, slow := &pb.Member{Name: "ghost", Tier: pb.Executor, Incarnation: 77}, &pb.Member{Name: "slow", Tier: pb.Executor, Incarnation: 4}
	list := func(members ...*pb.Member) {
		id := only(scheduler, (*pb.Message).GetGetMembership).Id
		scheduler.say(pb.Answer(id, &pb.GenericResponse_Membership{Membership: &pb.ClusterMembership{Members: members}}))
	}
	w.lease.Live = false
	w.pass(tick)
	list(ghost, slow, node.report.Member)
	w.pass(2 * time.Second)
	w.add("slow", pb.Executor, 1).reportReplica()
	w.pass(1100 * time.Millisecond)
	assert.Equal(t, []string{"ghost"}, w.departures())
	assert.Empty(t, node.pins(), "the first plan waited for the executors that were listed")
	scheduler.say(pb.Succeed(only(scheduler, (*pb.Message).GetDeparture).Id))

	list(ghost)
	only(scheduler, (*pb.Message).GetDeparture)
	assert.Len(t, w.departures(), 1, "a member that missed the news is told again, with no second event")
}

func TestARestoredFunctionIsServed(t *testing.T) {
	w := newWorld(t, nil)
	w.stored, w.lease.CatalogRevision = append(w.stored, &pb.Function{Name: "g", DeployId: 2}), "changed"
	w.pass(time.Second)
	assert.NotNil(t, w.route("g"))
}

func TestAnotherProtocolIsRefusedAtJoin(t *testing.T) {
	w := newWorld(t, nil)
	stranger := &fake{w: w, report: &pb.Report{Member: &pb.Member{Name: "stranger"}, Protocol: pb.Protocol + 1}}
	stranger.sendReport()
	require.ErrorContains(t, only(stranger, (*pb.Message).GetResponse).Err(), fmt.Sprintf("stranger speaks protocol %d, and the cluster speaks %d", pb.Protocol+1, pb.Protocol))
	assert.Len(t, w.core.members.All(), 1)
}

func TestADrainMovesReplicasFirstAndEndsOnTheLastAck(t *testing.T) {
	w := newWorld(t, &pb.Options{MinReplicas: 1, MaxReplicas: 1})
	leaver, scheduler := w.add("leaver", pb.Executor, 2), w.add("scheduler", pb.Scheduler, 0)
	leaver.reportReplica()
	stayer := w.add("stayer", pb.Executor, 1)
	w.pass(time.Second)
	scheduler.say(&pb.Message{Id: 9, Body: &pb.Message_Drain{Drain: &pb.Drain{Member: "leaver"}}})
	only(leaver, (*pb.Message).GetDrain)
	leaver.report.State = pb.MemberDraining
	w.pass(5 * time.Second)
	vacant := only(leaver, (*pb.Message).GetDepartThread)
	assert.EqualValues(t, 1, vacant.GetDepartThread().Thread)
	assert.EqualValues(t, 7, w.route("f").Replicas[0].Id, "it serves while its replacement loads")

	moved := stayer.load(only(stayer, (*pb.Message).GetPin))
	require.Len(t, w.route("f").Replicas, 1)
	assert.Equal(t, moved.Id, w.route("f").Replicas[0].Id)
	leaver.say(pb.Succeed(vacant.Id))
	leaver.say(pb.Succeed(vacant.Id))
	assert.Empty(t, w.departures(), "acks are identified, not counted")
	leaver.say(pb.Succeed(only(leaver, (*pb.Message).GetDepartThread).Id))
	assert.Equal(t, []string{"leaver"}, w.departures())
	require.NoError(t, only(scheduler, (*pb.Message).GetResponse).Err())
	assert.Empty(t, stayer.pins())
}

func TestTheOnlyNodeServesItsQueueBeforeItLeaves(t *testing.T) {
	w := newWorld(t, nil)
	node, scheduler := w.add("node", pb.Executor, 1), w.add("scheduler", pb.Scheduler, 0)
	node.reportReplica()
	scheduler.report.Demand = []*pb.Demand{{Function: "f", Queued: 5, Waiting: true, KnownReplicas: 1}}
	w.pass(time.Second)
	node.report.State = pb.MemberDraining
	w.pass(10 * time.Second)
	assert.Empty(t, take(node, (*pb.Message).GetDepartThread))
	assert.Nil(t, w.route("f").Error)
	scheduler.report.Demand = []*pb.Demand{{Function: "f", Jobs: 1000, Waiting: true}} // Jobs can wait for another node.
	w.pass(tick)
	only(node, (*pb.Message).GetDepartThread)
}

func TestADrainIsRefusedWhereItWouldBreakTheCluster(t *testing.T) {
	w := newWorld(t, nil)
	scheduler := w.add("scheduler", pb.Scheduler, 0)
	w.add("twin", pb.Executor, 1)
	w.add("twin", pb.Executor, 1)
	w.pass(time.Second)
	drain := func(name string) {
		scheduler.say(&pb.Message{Id: 9, Body: &pb.Message_Drain{Drain: &pb.Drain{Member: name}}})
	}
	for name, refusal := range map[string]string{
		"storage": "the last storage", "monitor": "the last monitor", "scheduler": "the last scheduler",
		"twin": "2 members are named twin", "storag": `did you mean "storage"?`, "nobody": "the members are monitor, scheduler, storage",
	} {
		drain(name)
		require.ErrorContains(t, only(scheduler, (*pb.Message).GetResponse).Err(), refusal)
	}
	w.add("standby", pb.Monitor, 0)
	drain("monitor")
	assert.True(t, w.left)
}

func TestAStandbyKeepsTheHistoryThatItWillNeedAsLeader(t *testing.T) {
	w := newStandby(t, nil)
	leader, scheduler := w.addLeader(), w.add("scheduler", pb.Scheduler, 0)
	departure := &pb.Event{Kind: "departure", Member: "old", AckedBy: []string{"leader"}}
	w.core.takeHistory(&pb.History{Complete: true, Events: []*pb.Event{departure}})
	w.core.takeHistory(&pb.History{Events: []*pb.Event{{Kind: "departure", Member: "old", AckedBy: []string{"leader", "storage"}}}})
	scheduler.say(&pb.Message{Body: &pb.Message_Output{Output: &pb.Output{Function: "f", Lines: []*pb.LogLine{{Text: "hello"}}}}})
	leader.disconnect()
	w.pass(time.Second)

	assert.Equal(t, []string{"old", "leader"}, w.departures())
	assert.Equal(t, []string{"leader", "storage"}, w.eventsOf("departure")[0].AckedBy)
	scheduler.say(&pb.Message{Id: 9, Body: &pb.Message_GetLogs{GetLogs: &pb.GetLogs{Function: "f"}}})
	assert.Equal(t, "hello", only(scheduler, (*pb.Message).GetResponse).GetResponse().GetLogs().Lines[0].Text)
}
