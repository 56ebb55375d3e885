package monitor

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
)

// call has a scheduler report one call of f, which has come and gone.
func (f *fake) call() {
	f.report.Demand = []*pb.Demand{{Function: "f", Arrivals: 1, ArrivalAgeMicros: []int64{0}}}
	f.sendReport()
	f.report.Demand = nil
}

func TestANewLeaderKeepsAReplicaThatWasJustDeployed(t *testing.T) {
	w := newStandby(t, nil)
	deployed := new(policy.LearnedProfile)
	deployed.MarkActive(w.now)
	w.learned = map[string]*pb.LearnedProfile{"f": deployed.Stored()}
	w.takeOver(adaptive)
	node := w.add("node", pb.Executor, 1)
	node.reportReplica()
	w.pass(15 * time.Second)
	assert.Empty(t, take(node, (*pb.Message).GetUnpin))
	w.pass(10 * time.Second)
	assert.NotEmpty(t, take(node, (*pb.Message).GetUnpin))
}

func TestANewLeaderPreWarmsWhatTheLastHadLearned(t *testing.T) {
	const period = 2 * time.Minute
	first := newStandby(t, nil).takeOver(adaptive)
	scheduler := first.add("scheduler", pb.Scheduler, 0)
	var learned map[string]*pb.LearnedProfile
	for range 5 {
		first.pass(period)
		scheduler.call()
		put := only(first.storage, (*pb.Message).GetPutProfiles)
		learned = put.GetPutProfiles().Profiles
		first.storage.say(pb.Succeed(put.Id))
	}

	w := newStandby(t, nil)
	w.now, w.learned = first.now, learned
	w.takeOver(adaptive)
	node := w.add("node", pb.Executor, 1)
	w.pass(5 * time.Second)
	assert.Contains(t, w.explain().Measured, "pauses usually last 2m0s")
	for _, pin := range node.pins() { // For a call that might have followed the last at once.
		node.say(pb.Respond(pin.Id, pb.Errorf(pb.ErrConflict, "not now")))
	}
	w.pass(period - 15*time.Second)
	assert.Empty(t, node.pins())
	assert.Empty(t, w.core.leader.activeFunctions(), "it costs a plan nothing meanwhile")
	w.pass(9 * time.Second)
	assert.Len(t, node.pins(), 1)
}

func TestDemandThatFindsNoRoomIsRecorded(t *testing.T) {
	w := newWorld(t, &pb.Options{MinReplicas: 3})
	w.add("node", pb.Executor, 1)
	w.pass(time.Second)
	assert.EqualValues(t, 2, w.status().Unmet)
	assert.Contains(t, w.explain().Limit, "every cpu thread (1) is in use")
}

type silentPeer struct{ _ int }

func (*silentPeer) Send(*pb.Message) {}

// BenchmarkPlan times all that the leader does after a report, with 10,000 threads and 100,000 functions, of which 5,000 are active.
func BenchmarkPlan(b *testing.B) {
	const nodes, threads, functions, active = 250, 40, 100_000, 5000
	for name, load := range map[string]struct{ held, queued int }{"with room": {8000, 1}, "full, and all short of threads": {10_000, 20}} {
		b.Run(name, func(b *testing.B) {
			w := newStandby(b, nil)
			w.stored = nil
			for i := range functions {
				w.stored = append(w.stored, &pb.Function{Name: fmt.Sprintf("f%06d", i), DeployId: 1})
			}
			w.takeOver(adaptive)
			random := rand.New(rand.NewPCG(1, 1))
			report := func(tier pb.Tier, id int) *pb.Report {
				return &pb.Report{Member: &pb.Member{Tier: tier, Incarnation: uint64(2000 + id)}, State: pb.MemberUp, Protocol: pb.Protocol}
			}
			scheduler := report(pb.Scheduler, nodes)
			for i := range active {
				d := &pb.Demand{Function: w.stored[i*(functions/active)].Name, Arrivals: 3, ArrivalAgeMicros: []int64{400_000, 200_000, 0}, Running: 1}
				if load.queued > 1 || i%10 == 0 {
					d.Queued, d.Waiting, d.KnownReplicas = uint32(load.queued), true, 2
				}
				scheduler.Demand = append(scheduler.Demand, d)
			}
			w.core.takeReport(&silentPeer{}, scheduler)
			for n := range nodes {
				executor := report(pb.Executor, n)
				executor.Node = &pb.NodeStatus{Cpus: threads}
				for id := range threads {
					t := &pb.ThreadStatus{Id: uint32(id), Kind: pb.CPU}
					if i := id*nodes + n; i < load.held {
						run := durationpb.New(time.Duration(1+random.IntN(2000)) * time.Millisecond)
						t.Replica = &pb.ReplicaStatus{Id: uint64(i + 1), Function: scheduler.Demand[i%active].Function, DeployId: 1, State: pb.ReplicaReady,
							Completions: 1, RunTime: run, Busy: run, CallAge: run}
					}
					executor.Node.Threads = append(executor.Node.Threads, t)
				}
				w.core.takeReport(&silentPeer{}, executor)
			}
			w.now = w.now.Add(settleTime)
			w.core.step()
			require.Len(b, w.core.leader.activeFunctions(), active)
			for b.Loop() {
				w.core.step()
			}
			assert.Less(b, b.Elapsed()/time.Duration(b.N), 50*time.Millisecond)
		})
	}
}
