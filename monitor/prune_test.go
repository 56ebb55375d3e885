package monitor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	pb "github.com/hotpin/hotpin/messages"
)

func TestBundlesArePrunedWithNoChangeButNotThatOfADeployUnderWay(t *testing.T) {
	w := newWorld(t, nil)
	executor, deploy := w.add("executor", pb.Executor, 1), deployOf("slow", nil)
	deploy.GetDeploy().Functions[0].Bundle = "loading"
	scheduler := w.add("scheduler", pb.Scheduler, 0)
	w.pass(time.Second)
	scheduler.say(deploy)
	executor.show(only(executor, (*pb.Message).GetPin), pb.ReplicaStarting)
	w.pass(3 * time.Minute)
	assert.Equal(t, []string{"loading"}, only(w.storage, (*pb.Message).GetPruneBundles).GetPruneBundles().Keep)
}
