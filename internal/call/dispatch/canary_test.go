package dispatch

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/cluster/canary"
	pb "github.com/hotpin/hotpin/messages"
)

// Each version of f has one replica, whose id is the version's deploy id.
const stableID, canaryID = 1, 2

var errRaised = pb.Errorf(pb.ErrRaised, "it raised")

func routeOfVersion(id uint64, share float64) *pb.Route {
	return &pb.Route{
		Function: &pb.Function{Name: "f", DeployId: id, CanaryShare: share},
		Replicas: []*pb.ReplicaAddress{{Id: id, Executor: &pb.Member{Incarnation: 1}}},
	}
}

func (r *rig) route(route *pb.Route) { r.Update(&pb.Routes{Routes: []*pb.Route{route}}) }

// serveCanary gives f a canary. The replica of each version grants a window.
func (r *rig) serveCanary(share float64, window int) {
	route := routeOfVersion(stableID, 0)
	route.Canary = routeOfVersion(canaryID, share)
	r.route(route)
	r.Handle(&r.link, creditOf(stableID, window))
	r.Handle(&r.link, creditOf(canaryID, window))
}

// runAll answers calls until none is sent, and counts them by version. The canary's end with a failure, which may be nil.
func (r *rig) runAll(failure error) map[uint64]int {
	taken := map[uint64]int{}
	for calls := r.sent(); len(calls) > 0; calls = r.sent() {
		for _, call := range calls {
			if taken[call.GetCall().Replica]++; call.GetCall().Replica == canaryID {
				r.end(call, failure)
			} else {
				r.end(call, nil, &pb.Value{Codec: pb.Bytes})
			}
		}
	}
	return taken
}

// keyOfCanary returns a routing key whose calls go to a canary with a share of a half.
func keyOfCanary() (key string) {
	for key = "k"; !canary.Takes(0.5, "f", key); {
		key += "k"
	}
	return key
}

func TestACanaryGetsItsShareOfCallsAndOfSteps(t *testing.T) {
	for function, steps := range map[string]int{"f": 1, "dag": 2} {
		withRig(t, nil, func(t *testing.T, r *rig) {
			r.serveCanary(0.25, 8)
			for range 1000 / steps {
				r.submit(&pb.Call{Function: function})
			}
			taken := r.runAll(nil)
			assert.InDelta(t, 250, taken[canaryID], 90, function)
			assert.Equal(t, [2]uint64{1000, 0}, r.ended(), "the totals have both versions")
			demand := pb.SumDemand(r.Demand())["f"]
			assert.Zero(t, demand.Running+demand.Canary.Running)
		})
	}
}

func TestAKeyOrAJobAlwaysGoesToTheSameVersion(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serveCanary(0.5, 8)
		for n := range 50 {
			key, want := fmt.Sprint(n), map[uint64]int{stableID: 6}
			if canary.Takes(0.5, "f", key) {
				want = map[uint64]int{canaryID: 6}
			}
			for range 2 {
				r.submit(&pb.Call{Function: "f", Key: key})
				r.lastID++
				r.SubmitJob(&r.caller, callOf(r.lastID), &pb.Attempt{Id: key})
			}
			r.submit(&pb.Call{Function: "dag", Key: key})
			assert.Equal(t, want, r.runAll(nil))
		}
	})
}

func TestAMethodThatOneVersionHasGoesToThatVersion(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serveCanary(0.5, 8)
		route := routeOfVersion(stableID, 0)
		route.Canary = routeOfVersion(canaryID, 0.5)
		route.Function.Options = &pb.Options{Methods: []*pb.Method{{Name: "old"}}}
		route.Canary.Function.Options = &pb.Options{Methods: []*pb.Method{{Name: "new"}}}
		r.route(route)
		for target, version := range map[string]uint64{"f/old": stableID, "f/new": canaryID} {
			for range 20 {
				r.submit(&pb.Call{Function: target})
			}
			assert.Equal(t, map[uint64]int{version: 20}, r.runAll(nil))
		}
	})
}

func TestEachVersionReportsItsOwnLoad(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serveCanary(0.5, 2)
		assert.EqualValues(t, 4, r.JobCapacity()["f"])
		r.SetBacklogs(map[string]Backlog{"f": {Jobs: 9}})
		for range 5 {
			r.submit(&pb.Call{Function: "f", Key: keyOfCanary()})
		}
		demand := r.Demand()[0]
		assert.Equal(t, []uint32{0, 0, 5}, []uint32{demand.Queued, demand.Running, demand.Jobs})
		assert.Equal(t, []uint32{3, 2, 4}, []uint32{demand.Canary.Queued, demand.Canary.Running, demand.Canary.Jobs})
		r.runAll(nil)
		assert.EqualValues(t, canaryID, r.TakeCallStats()[0].DeployId)
	})
}

func TestASenderStopsCallingACanaryThatAlwaysRaises(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serveCanary(0.5, 1)
		for range 900 {
			r.call()
		}
		first := r.sent()
		r.end(first[0], map[uint64]error{canaryID: errRaised}[first[0].GetCall().Replica])
		r.end(first[1], map[uint64]error{canaryID: errRaised}[first[1].GetCall().Replica])
		r.Handle(&r.link, creditOf(canaryID, 256)) // Its calls have proved quick.
		assert.LessOrEqual(t, 1+r.runAll(errRaised)[canaryID], 20)
		assert.Len(t, r.answersAfter(0), 900)

		r.submit(&pb.Call{Function: "f", Key: keyOfCanary()})
		assert.Equal(t, map[uint64]int{stableID: 1}, r.runAll(nil))
		time.Sleep(canaryPause)
		r.submit(&pb.Call{Function: "f", Key: keyOfCanary()})
		assert.Equal(t, map[uint64]int{canaryID: 1}, r.runAll(nil), "the leader has not withdrawn it")
	})
}

func TestTheEndOfACanaryLosesNoCall(t *testing.T) {
	for _, survivor := range []uint64{stableID, canaryID} {
		withRig(t, nil, func(t *testing.T, r *rig) {
			r.serveCanary(0.5, 2)
			for range 10 {
				r.submit(&pb.Call{Function: "f", Key: keyOfCanary()})
			}
			running := r.sent()
			require.Len(t, running, 2)
			r.route(routeOfVersion(survivor, 0))
			r.end(running[0], nil)
			r.end(running[1], pb.Errorf(pb.ErrNotStarted, "its replica is unpinned"))
			assert.Equal(t, 9, r.stats("f").Queued+r.stats("f").Running)
			taken := r.runAll(nil)
			assert.Equal(t, map[uint64]int{survivor: 9}, taken, "with the credit that the replica had already granted")
			assert.Equal(t, [2]uint64{10, 0}, r.ended())
			assert.Zero(t, r.stats("f").Running)
		})
	}
}

func TestLeasesAndRunsAreWithheldDuringACanary(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serveLeases(stableID)
		lease := r.lease()
		r.serveCanary(0.5, 8)
		assert.Equal(t, []uint64{lease.Id}, r.recalled())
		r.submit(&pb.Call{Function: "f", Run: 8, MapId: 1})
		assert.True(t, pb.EndsNoCall(r.answersAfter(0)[0]))
		r.submit(&pb.Call{Function: "f", MapId: 1, MapBytes: 1 << 20, Key: keyOfCanary()})
		assert.Zero(t, r.next().GetCall().MapId, "so the executor does not invite runs")
	})
}
