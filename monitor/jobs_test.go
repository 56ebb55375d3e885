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
		"in storage":            {Function: "f", Jobs: 1, Waiting: true},
		"in storage, for a DAG": {Function: "dag", Jobs: 1, Waiting: true},
		"as the step of a job":  {Function: "f", Queued: 1, Waiting: true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newStandby(t, &pb.Options{MinReplicas: 1})
			w.stored = append(w.stored, &pb.Function{Name: "dag", DeployId: 2, Dag: &pb.Dag{Steps: []*pb.Step{{Name: "a", Function: "f"}}}})
			w.takeOver(policy.Threshold{}).add("node", pb.Executor, 1)
			w.add("scheduler", pb.Scheduler, 0).report.Demand = []*pb.Demand{demand}
			_, tries := w.failLoads(5 * time.Minute)
			assert.LessOrEqual(t, w.now.Sub(tries[len(tries)-1]), autoscale.MaxStartDelay)
		})
	}
}

func TestAFailedLoadIsTriedOnEachNodeInTurn(t *testing.T) {
	w := newWorld(t, &pb.Options{MinReplicas: 1})
	nodes := []string{"a", "b", "c"}
	for _, name := range nodes {
		w.add(name, pb.Executor, 1)
	}
	tried, _ := w.failLoads(3 * time.Second)
	assert.ElementsMatch(t, nodes, tried)
}

func TestAWorkerThatACallKillsIsReplacedAtOnce(t *testing.T) {
	w := newWorld(t, &pb.Options{MinReplicas: 1})
	node := w.add("node", pb.Executor, 1)
	w.pass(time.Second)
	for range 30 {
		r := node.load(only(node, (*pb.Message).GetPin))
		r.Fault, r.HasBegunCall = "exited with code 1", true
		node.sendReport()
		node.vacate()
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
			w := newWorld(t, &pb.Options{MinReplicas: 1, MaxReplicas: 1, Concurrency: test.concurrency})
			node := w.add("node", pb.Executor, 1)
			hung := &pb.ReplicaStatus{Id: 7, Function: "f", DeployId: test.deployID, State: pb.ReplicaDraining, RecycleReason: test.spent, CallAge: durationpb.New(time.Second)}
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

func TestANodeMayDrainBeforeItReportsTheThreadThatStandsInForAHungOne(t *testing.T) {
	w := newWorld(t, &pb.Options{MinReplicas: 1, MaxReplicas: 1})
	node := w.add("node", pb.Executor, 1)
	node.report.Node.Threads[0].Replica = &pb.ReplicaStatus{Id: 7, Function: "f", DeployId: 99, State: pb.ReplicaDraining, CallAge: durationpb.New(replicas.HungAfter)}
	w.pass(time.Second)
	require.Len(t, node.pins(), 1)
	node.report.State = pb.MemberDraining
	w.pass(time.Second)
	assert.Empty(t, w.core.leader.replicas.Wanted())
}

func TestAMillionJobsAreShownAndAskForAsManyReplicasAsAThousand(t *testing.T) {
	for _, name := range policy.Names {
		var unmet []uint32
		for _, jobs := range []uint32{1000, 1_000_000} {
			w := newStandby(t, nil).takeOver(policy.Named(name, policy.DefaultPrice))
			node := w.add("node", pb.Executor, 1)
			w.add("scheduler", pb.Scheduler, 0).report.Demand = []*pb.Demand{{Function: "f", Jobs: jobs, OldestJobMicros: 90e6, Waiting: true, KnownReplicas: 1}}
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
