package monitor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
)

// newSecretUser returns a leader whose function f has the secret KEY, and one replica on an executor of so many threads.
func newSecretUser(t *testing.T, threads int) (w *world, scheduler, executor *fake, old *pb.ReplicaStatus) {
	w = newStandby(t, &pb.Options{MinReplicas: 1, MaxReplicas: 1, Secrets: []string{"KEY"}})
	w.secrets = []*pb.Secret{{Name: "KEY", Value: "old", Revision: 1}}
	w.takeOver(adaptive)
	scheduler, executor = w.add("scheduler", pb.Scheduler, 0), w.add("executor", pb.Executor, threads)
	w.pass(time.Second)
	return w, scheduler, executor, executor.load(executor.pinWith("old"))
}

func (f *fake) pinWith(value string) *pb.Message {
	f.w.t.Helper()
	pin := only(f, (*pb.Message).GetPin)
	assert.Equal(f.w.t, map[string]string{"KEY": value}, pin.GetPin().Function.Options.Env)
	return pin
}

func (f *fake) setSecret(value string) {
	f.say(&pb.Message{Id: 9, Body: &pb.Message_SetSecret{SetSecret: &pb.SetSecret{Name: "KEY", Value: value}}})
	f.w.storage.say(pb.Succeed(only(f.w.storage, (*pb.Message).GetPutSecret).Id))
}

func TestAnOutdatedReplicaServesUntilItsSuccessorHasLoaded(t *testing.T) {
	w, scheduler, executor, old := newSecretUser(t, 2)
	scheduler.setSecret("new")
	only(executor, (*pb.Message).GetDeleteSecret)
	pin := executor.pinWith("new")
	executor.show(pin, pb.ReplicaStarting)
	w.pass(time.Minute)
	assert.Equal(t, old.Id, w.route("f").Replicas[0].Id)
	assert.Empty(t, take(executor, (*pb.Message).GetUnpin))

	successor := executor.load(pin)
	assert.Equal(t, old.Id, only(executor, (*pb.Message).GetUnpin).GetUnpin().Replica)
	assert.Equal(t, successor.Id, w.route("f").Replicas[0].Id)
	assert.Empty(t, take(scheduler, (*pb.Message).GetResponse), "the old replica may not have had its unpin yet")
	executor.vacate()
	require.NoError(t, only(scheduler, (*pb.Message).GetResponse).Err())
	assert.Empty(t, executor.pins())
}

func TestAnOutdatedReplicaMakesRoomIfThereIsNone(t *testing.T) {
	w, scheduler, executor, _ := newSecretUser(t, 1)
	scheduler.setSecret("new")
	only(executor, (*pb.Message).GetUnpin)
	assert.Nil(t, w.route("f").Error, "calls wait")
	executor.vacate()
	executor.pinWith("new")
}

func TestAValueThatDoesNotLoadLeavesTheOldReplicaServing(t *testing.T) {
	w, scheduler, executor, old := newSecretUser(t, 2)
	scheduler.setSecret("wrong")
	tries, _ := w.failLoads(time.Minute)
	assert.Len(t, tries, 3)
	require.ErrorContains(t, only(scheduler, (*pb.Message).GetResponse).Err(), "KEY is set, but f keeps its replicas with the old value until a new one loads: no weights")
	assert.Equal(t, old.Id, w.route("f").Replicas[0].Id)
	assert.EqualValues(t, 1, w.core.leader.listSecrets().Secrets[0].OutdatedReplicas)

	scheduler.setSecret("right")
	executor.pinWith("right")
}

func TestANewLeaderReplacesOnlyTheOutdatedReplicas(t *testing.T) {
	for revision, wantPins := range map[uint64]int{1: 1, 2: 0} {
		w := newStandby(t, &pb.Options{MinReplicas: 1, MaxReplicas: 1, Secrets: []string{"KEY"}})
		w.secrets = []*pb.Secret{{Name: "KEY", Value: "new", Revision: 2}}
		executor := w.add("executor", pb.Executor, 2)
		executor.report.Node.Threads[0].Replica = &pb.ReplicaStatus{Id: 1, Function: "f", DeployId: 1, SecretsRevision: revision, State: pb.ReplicaReady}
		executor.sendReport()
		w.takeOver(adaptive).pass(time.Second)
		assert.Len(t, executor.pins(), wantPins)
		assert.Empty(t, take(executor, (*pb.Message).GetUnpin))
	}
}

func TestADeployStartsAgainIfItsSecretChangesWhileItLoads(t *testing.T) {
	_, scheduler, executor := newEmptyCluster(t)
	scheduler.setSecret("old")
	scheduler.say(deployOf("f", &pb.Options{Secrets: []string{"KEY"}}))
	executor.show(executor.pinWith("old"), pb.ReplicaStarting)
	scheduler.setSecret("new")
	only(executor, (*pb.Message).GetUnpin)
	executor.pinWith("new")
}
