package monitor

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/hotpin/hotpin/messages"
)

// loadAll has an executor load and unload at once whatever it is asked to, until it is asked nothing. It calls each after every load.
func (f *fake) loadAll(each func()) {
	for asked := true; asked; {
		pins, unpins := f.pins(), take(f, (*pb.Message).GetUnpin)
		asked = len(pins)+len(unpins) > 0
		for _, pin := range pins {
			f.load(pin).Idle = durationpb.New(time.Millisecond)
			f.sendReport()
			each()
		}
		for _, unpin := range unpins {
			for _, thread := range f.report.Node.Threads {
				if thread.Replica.GetId() == unpin.GetUnpin().Replica {
					thread.Replica = nil
				}
			}
			f.sendReport()
			f.say(pb.Succeed(unpin.Id))
		}
	}
}

// newEmptyCluster returns a leader with the adaptive policy, a scheduler, and an executor of two threads.
func newEmptyCluster(t *testing.T) (w *world, scheduler, executor *fake) {
	w = newStandby(t, nil)
	w.stored = nil
	w.takeOver(adaptive)
	return w, w.add("scheduler", pb.Scheduler, 0), w.add("executor", pb.Executor, 2)
}

func TestAPlanLooksAtOnlyAFewFunctionsOfALargeDeploy(t *testing.T) {
	const functions = 200
	w, scheduler, executor := newEmptyCluster(t)
	deploy := deployOf("f", nil)
	for i := range functions - 1 {
		deploy.GetDeploy().Functions = append(deploy.GetDeploy().Functions, deployOf(fmt.Sprint("f", i), nil).GetDeploy().Functions...)
	}
	scheduler.say(deploy)
	loads := 0
	executor.loadAll(func() {
		loads++
		require.Less(t, len(w.core.leader.activeFunctions()), 25)
	})
	assert.Equal(t, functions, loads)

	put := only(w.storage, (*pb.Message).GetPutFunctions)
	w.storage.say(pb.Succeed(put.Id))
	assert.Len(t, only(scheduler, (*pb.Message).GetResponse).GetResponse().GetDeployed().GetFunctions(), functions)
	for _, f := range put.GetPutFunctions().Functions {
		assert.Equal(t, f.DeployId, w.core.leader.catalog.Get(f.Name).Stored().Spec.DeployId)
	}
}

func TestARunOfDeploysIsNotFollowedEachByWorkOnEveryFunction(t *testing.T) {
	w, scheduler, executor := newEmptyCluster(t)
	var prunes int
	for i := range 40 {
		scheduler.say(deployOf(fmt.Sprint("f", i), nil))
		executor.loadAll(func() {})
		put := only(w.storage, (*pb.Message).GetPutFunctions)
		w.stored, w.lease.CatalogRevision = append(w.stored, put.GetPutFunctions().Functions...), fmt.Sprint(i)
		w.storage.say(pb.Succeed(put.Id))
		w.pass(tick)
		prunes += len(take(w.storage, (*pb.Message).GetPruneBundles))
		require.Less(t, len(w.core.leader.activeFunctions()), 4, "those that would like a spare replica, and found no room")
	}
	assert.Zero(t, prunes)
	assert.Equal(t, 1, w.listings, "only that of a new leader")
	w.pass(time.Second)
	assert.Len(t, take(w.storage, (*pb.Message).GetPruneBundles), 1)
	assert.Equal(t, 2, w.listings)

	w.add("another executor", pb.Executor, 1)
	w.pass(time.Second)
	assert.Len(t, w.fakes[len(w.fakes)-1].pins(), 1, "a spare replica takes new room")
}
