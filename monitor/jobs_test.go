package monitor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/autoscale"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
	"github.com/hotpin/hotpin/monitor/replicas"
)

func TestAFailedLoadIsTriedAgainForAsLongAsJobsWait(t *testing.T) {
	for name, demand := range map[string]*pb.Demand{
		"in storage":            {Function: "f", Stored: 1, Waiting: true},
		"in storage, for a DAG": {Function: "dag", Stored: 1, Waiting: true},
		"as the step of a job":  {Function: "f", Queued: 1, Waiting: true},
	} {
		t.Run(name, func(t *testing.T) {
			w, storage := newStandby(t, &pb.Options{MinReplicas: 1})
			w.stored = append(w.stored, &pb.Function{Name: "dag", DeployId: 2, Dag: &pb.Dag{Steps: []*pb.Step{{Name: "a", Function: "f"}}}})
			w.lease.Held = false
			storage.sendReport()
			node := w.add("node", pb.Executor, 1)
			w.add("scheduler", pb.Scheduler, 0).report.Demand = []*pb.Demand{demand}
			var lastTry time.Time
			for end := w.now.Add(5 * time.Minute); w.now.Before(end); w.pass(tick) {
				for _, pin := range node.pins() {
					lastTry = w.now
					node.say(pb.Respond(pin.Id, pb.Errorf(pb.ErrLoadFailed, "no weights")))
				}
			}
			assert.LessOrEqual(t, w.now.Sub(lastTry), autoscale.MaxStartDelay)
		})
	}
}

func TestAFailedLoadIsTriedOnEachNodeInTurn(t *testing.T) {
	w, _ := newWorld(t, &pb.Options{MinReplicas: 1})
	nodes := []*fake{w.add("a", pb.Executor, 1), w.add("b", pb.Executor, 1), w.add("c", pb.Executor, 1)}
	var tried []string
	for range 30 {
		w.pass(tick)
		for _, node := range nodes {
			for _, pin := range node.pins() {
				tried = append(tried, node.report.Member.Name)
				node.say(pb.Respond(pin.Id, pb.Errorf(pb.ErrLoadFailed, "the disk is full")))
			}
		}
	}
	assert.ElementsMatch(t, []string{"a", "b", "c"}, tried)
}

func TestAWorkerThatACallKillsIsReplacedAtOnce(t *testing.T) {
	w, _ := newWorld(t, &pb.Options{MinReplicas: 1})
	node := w.add("node", pb.Executor, 1)
	w.pass(time.Second)
	for range 30 {
		r := node.load(only(node, (*pb.Message).GetPin))
		r.Fault, r.Called = "exited with code 1", true
		node.sendReport()
		node.report.Node.Threads[0].Replica = nil
		node.sendReport()
		require.Nil(t, w.route("f").Error)
	}
}

func TestOnlyAHungReplicaThatBlocksItsOwnFunctionStopsCounting(t *testing.T) {
	for name, test := range map[string]struct {
		concurrency uint32
		deployID    uint64
		spent       string
		replaced    bool
	}{
		"an old version":              {deployID: 99, replaced: true},
		"spent, with concurrency":     {deployID: 1, concurrency: 8, spent: "has had its max_calls", replaced: true},
		"spent, one call at any time": {deployID: 1, spent: "has had its max_calls"},
		"evicted":                     {deployID: 1, concurrency: 8},
	} {
		t.Run(name, func(t *testing.T) {
			w, _ := newWorld(t, &pb.Options{MinReplicas: 1, MaxReplicas: 1, Concurrency: test.concurrency})
			node := w.add("node", pb.Executor, 1)
			hung := &pb.ReplicaStatus{Id: 7, Function: "f", DeployId: test.deployID, State: pb.ReplicaDraining, Spent: test.spent, CallAge: durationpb.New(time.Second)}
			node.report.Node.Threads[0].Replica = hung
			w.pass(time.Second)
			require.Empty(t, node.pins())
			hung.CallAge = durationpb.New(replicas.HungAfter)
			w.pass(time.Second)
			assert.Equal(t, test.replaced, len(node.pins()) == 1)
			assert.Equal(t, 1, w.core.leader.replicas.Nodes()[0].Capacity().Threads)
		})
	}
}

func TestAMillionJobsAreShownAndAskForAsManyReplicasAsAThousand(t *testing.T) {
	for _, name := range policy.Names {
		var unmet []uint32
		for _, jobs := range []uint32{1000, 1_000_000} {
			w, _ := newWorldUnder(t, policy.Named(name, policy.DefaultPrice), nil)
			node := w.add("node", pb.Executor, 1)
			w.add("scheduler", pb.Scheduler, 0).report.Demand = []*pb.Demand{{Function: "f", Stored: jobs, StoredAgeMicros: 90e6, Waiting: true, Offered: 1}}
			w.pass(time.Second)
			node.load(only(node, (*pb.Message).GetPin)).CallAge = durationpb.New(time.Minute)
			w.pass(time.Second)
			summary := w.status()
			assert.Equal(t, jobs, summary.Queued)
			assert.InDelta(t, 90, summary.OldestJobSeconds, 0)
			assert.Contains(t, w.explain().Measured[0], "000 jobs are waiting, the oldest for 1m30s")
			w.pass(10 * time.Second)
			recent := w.status().Recent
			assert.Equal(t, jobs, recent.Queued)
			assert.InDelta(t, 90, recent.OldestJobSeconds, 0)
			unmet = append(unmet, summary.Unmet)
		}
		assert.Positive(t, unmet[0])
		assert.Equal(t, unmet[0], unmet[1])
	}
}
