package monitor

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
)

// traffic plays a scheduler and an executor that serve calls. A replica loads within one tick.
type traffic struct {
	w               *world
	node, scheduler *fake
	computes        bool                       // True if calls keep a CPU busy.
	queued          map[string][]time.Duration // The length of each waiting call, by function.
	arrivals, ended map[string]int
	left            map[*pb.ReplicaStatus]time.Duration // Of each call that is running.
}

// newTraffic deploys each of the options as a function, the first as f and the second as g.
func newTraffic(t *testing.T, p policy.Policy, threads int, options ...*pb.Options) *traffic {
	w := newStandby(t, options[0])
	for _, second := range options[1:] {
		w.stored = append(w.stored, &pb.Function{Name: "g", Version: 1, DeployId: 2, Options: second})
	}
	w.takeOver(p)
	return &traffic{
		w: w, node: w.add("node", pb.Executor, threads), scheduler: w.add("scheduler", pb.Scheduler, 0),
		queued: map[string][]time.Duration{}, arrivals: map[string]int{}, ended: map[string]int{}, left: map[*pb.ReplicaStatus]time.Duration{},
	}
}

func (tr *traffic) call(function string, calls int, length time.Duration) {
	tr.queued[function] = append(tr.queued[function], slices.Repeat([]time.Duration{length}, calls)...)
	tr.arrivals[function] += calls
}

func (tr *traffic) run(d time.Duration) {
	for range d / tick {
		for _, pin := range tr.node.pins() {
			tr.node.load(pin)
		}
		running := map[string]uint32{}
		for _, thread := range tr.node.report.Node.Threads {
			if r := thread.Replica; r != nil && tr.work(r) {
				running[r.Function]++
			}
		}
		for _, f := range tr.w.stored {
			queued := uint32(len(tr.queued[f.Name]))
			tr.scheduler.report.Demand = append(tr.scheduler.report.Demand, &pb.Demand{
				Function: f.Name, Arrivals: uint64(tr.arrivals[f.Name]), ArrivalAgeMicros: make([]int64, tr.arrivals[f.Name]),
				Queued: queued, Waiting: queued > 0, Running: running[f.Name], KnownReplicas: uint32(len(tr.w.route(f.Name).GetReplicas())),
			})
		}
		tr.w.pass(tick)
		clear(tr.arrivals)
		tr.scheduler.report.Demand = nil
		tr.finishUnpins()
	}
}

// work has a replica spend one tick, and reports whether it spent that in a call.
func (tr *traffic) work(r *pb.ReplicaStatus) bool {
	routed := slices.ContainsFunc(tr.w.route(r.Function).Replicas, func(a *pb.ReplicaAddress) bool { return a.Id == r.Id })
	if queue := tr.queued[r.Function]; tr.left[r] == 0 && routed && len(queue) > 0 {
		tr.left[r], tr.queued[r.Function] = queue[0], queue[1:]
	}
	r.Completions, r.RunTime, r.Busy, r.Cpu = 0, nil, nil, nil
	if tr.left[r] == 0 {
		r.Idle = durationpb.New(r.Idle.AsDuration() + tick)
		return false
	}
	r.Idle, r.Busy, r.CallAge = nil, durationpb.New(tick), durationpb.New(r.CallAge.AsDuration()+tick)
	if tr.computes {
		r.Cpu = r.Busy
	}
	if tr.left[r] -= tick; tr.left[r] == 0 {
		r.Completions, r.RunTime, r.CallAge = 1, r.CallAge, nil
		tr.ended[r.Function]++
	}
	return true
}

// finishUnpins frees the thread of each unpinned replica that has no call.
func (tr *traffic) finishUnpins() {
	for _, unpin := range take(tr.node, (*pb.Message).GetUnpin) {
		threads := tr.node.report.Node.Threads
		thread := threads[slices.IndexFunc(threads, func(t *pb.ThreadStatus) bool { return t.Replica.GetId() == unpin.GetUnpin().Replica })]
		if tr.left[thread.Replica] > 0 {
			tr.node.inbox = append(tr.node.inbox, unpin)
			continue
		}
		thread.Replica = nil
		tr.node.say(pb.Succeed(unpin.Id))
	}
}

func TestWaitingCallsGetReplicasOfTheirOwn(t *testing.T) {
	tr := newTraffic(t, adaptive, 8, &pb.Options{MaxReplicas: 4})
	tr.call("f", 1, time.Minute)
	tr.run(time.Second)
	tr.call("f", 3, time.Minute)
	tr.run(2 * time.Second)
	assert.Empty(t, tr.queued["f"])
	pins := tr.w.eventsOf("pin")
	require.Len(t, pins, 4)
	for _, pin := range pins[1:] {
		assert.Regexp(t, `^\d calls? waiting, with \d of its replicas busy|besides \d calls? running`, pin.Reason)
	}
}

func TestIdleReplicasFallToMinReplicas(t *testing.T) {
	tr := newTraffic(t, adaptive, 8, &pb.Options{IdleTimeout: durationpb.New(tick), MinReplicas: 2, MaxReplicas: 4})
	tr.call("f", 4, 5*time.Second)
	tr.run(3 * time.Second)
	assert.Len(t, tr.w.route("f").Replicas, 4)
	tr.run(20 * time.Second)
	assert.Len(t, tr.w.route("f").Replicas, 2)
	assert.Len(t, tr.w.eventsOf("unpin"), 2)
}

func TestASteadyCallerWithNoQueueGetsReplicasByItsRate(t *testing.T) {
	tr := newTraffic(t, policy.Threshold{}, 8, &pb.Options{MinReplicas: 1})
	tr.run(time.Second)
	for range 3 {
		tr.call("f", 1, 2*time.Second)
		tr.run(2 * time.Second)
	}
	pins := tr.w.eventsOf("pin")
	require.Greater(t, len(pins), 1)
	assert.Regexp(t, `calls in .* is over 70% of the|utilization is .*, over 0.9`, pins[1].Reason)
}

func TestOnlyACPUBoundFunctionStopsAtTheCPUs(t *testing.T) {
	for computes, want := range map[bool]int{true: 2, false: 6} {
		tr := newTraffic(t, adaptive, 6, &pb.Options{IdleTimeout: durationpb.New(time.Hour)})
		tr.computes, tr.node.report.Node.Cpus = computes, 2
		tr.node.sendReport()
		tr.call("f", 200, 3*tick)
		tr.run(5 * time.Second)
		assert.Len(t, tr.w.eventsOf("pin"), want)
		assert.Equal(t, computes, slices.Contains(tr.w.explain().Measured, "calls mostly compute"))
		if limits := tr.w.eventsOf("limit"); computes {
			assert.Contains(t, limits[len(limits)-1].Reason, "CPU-bound")
		}
	}
}

func TestFunctionsTakeTurnsOnOneThread(t *testing.T) {
	tr := newTraffic(t, adaptive, 1, nil, nil)
	tr.call("f", 1000, tick)
	tr.run(time.Second)
	tr.call("g", 1, tick)
	tr.run(3 * time.Second)
	assert.Equal(t, 1, tr.ended["g"], "it is served although the other never rests")
	assert.Contains(t, tr.w.eventsOf("unpin")[0].Reason, "evicted for g")
	before := tr.ended["f"]
	tr.run(3 * time.Second)
	assert.Greater(t, tr.ended["f"], before)
}

func TestACallWithNowhereToRunFailsAfterAWhileAndADeployAtOnce(t *testing.T) {
	tr := newTraffic(t, adaptive, 1, nil, &pb.Options{MinReplicas: 1})
	tr.run(time.Second)
	tr.call("f", 1, tick)
	tr.run(4 * time.Second)
	assert.Nil(t, tr.w.route("f").Error)
	tr.run(2 * time.Second)
	require.ErrorIs(t, tr.w.route("f").Error, pb.ErrNoCapacity)
	require.ErrorContains(t, tr.w.route("f").Error, "min_replicas of other functions hold every cpu thread")

	tr.scheduler.say(deployOf("h", &pb.Options{Gpus: 1}))
	require.ErrorContains(t, only(tr.scheduler, (*pb.Message).GetResponse).Err(), "no executor that is up has a GPU")
}

func TestCallsThatWaitForEachOtherFailOnceTheDeadlockIsCertain(t *testing.T) {
	tr := newTraffic(t, adaptive, 1, nil, nil)
	tr.call("f", 1, time.Hour)
	tr.run(time.Second)
	caller := tr.node.report.Node.Threads[0].Replica
	caller.Blocked, caller.Awaits = true, []string{"g"}
	tr.call("g", 1, tick)
	tr.run(time.Second)
	assert.Nil(t, tr.w.route("g").Deadlock)
	tr.run(time.Second)
	require.ErrorContains(t, tr.w.route("g").Deadlock, "held by a call that waits for another call")
}

func TestTheOnlyNodeStartsWhatItsLastCallsWaitForWhileItDrains(t *testing.T) {
	tr := newTraffic(t, adaptive, 2, &pb.Options{MaxReplicas: 1}, nil)
	tr.call("f", 1, time.Hour)
	tr.run(time.Second)
	tr.node.report.State = pb.MemberDraining
	tr.run(time.Second)
	tr.node.report.Node.Threads[0].Replica.Awaits = []string{"g"}
	tr.call("g", 1, tick)
	tr.run(time.Second)
	assert.Equal(t, 1, tr.ended["g"])

	for _, depart := range take(tr.node, (*pb.Message).GetDepartThread) {
		tr.node.say(pb.Succeed(depart.Id))
	}
	assert.Empty(t, tr.w.departures(), "the thread that took the pin must depart again")
	tr.node.vacate()
	tr.node.say(pb.Succeed(only(tr.node, (*pb.Message).GetDepartThread).Id))
	assert.Equal(t, []string{"node"}, tr.w.departures())
}
