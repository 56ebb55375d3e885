package dispatch

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/cluster/callstats"
	pb "github.com/hotpin/hotpin/messages"
)

const here = "this machine"

// serveLeases routes f to some replicas that give leases on this machine.
func (r *rig) serveLeases(replicas ...uint64) {
	r.serve(0, replicas...)
	for _, id := range replicas {
		credit := creditOf(id, 8)
		credit.GetCredit().LeaseHost = pb.LeaseHost(here)
		r.Handle(&r.link, credit)
	}
}

func (r *rig) lease() *pb.Message {
	r.submit(&pb.Call{Function: "f", Lease: here})
	return r.next()
}

func (r *rig) chunk(call *pb.Message, chunk *pb.Chunk) {
	r.Handle(&r.link, &pb.Message{Id: call.Id, Body: &pb.Message_Chunk{Chunk: chunk}})
}

// recalled returns the attempts that executors have been told to recall. It discards their other messages.
func (r *rig) recalled() (ids []uint64) {
	for _, m := range r.take(&r.link) {
		if m.GetCancel().GetRecall() {
			ids = append(ids, m.GetCancel().Call)
		}
	}
	return ids
}

func (r *rig) ended() [2]uint64 {
	calls, errors := callstats.Ended(r.stats("f").Ended)
	return [2]uint64{calls, errors}
}

func TestALeaseNeedsAnIdleReplicaOnItsMachineAndNeverWaits(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		isRefused := func(call *pb.Call) bool {
			r.submit(call)
			return slices.ContainsFunc(r.answersAfter(0), pb.EndsNoCall)
		}
		r.serveLeases(1)
		assert.True(t, isRefused(&pb.Call{Function: "f", Lease: "another machine"}))
		assert.True(t, isRefused(&pb.Call{Function: "dag", Lease: here}))
		assert.False(t, isRefused(&pb.Call{Function: "f", Lease: here}))
		assert.True(t, isRefused(&pb.Call{Function: "f", Lease: here}))
		assert.Empty(t, r.Demand(), "a lease with no calls is no load")
	})
}

func TestLeasesAreRecalledOnlyForACallThatWouldWait(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serveLeases(1, 2)
		first := r.lease()
		r.call()
		messages := r.take(&r.link)
		require.Len(t, messages, 1)
		assert.EqualValues(t, 2, messages[0].GetCall().Replica)
		r.end(messages[0], nil)

		second := r.lease()
		r.call()
		r.call()
		assert.Equal(t, []uint64{first.Id, second.Id}, r.recalled())
		r.end(second, nil)
		assert.Len(t, r.sent(), 2)
	})
}

func TestADeployWaitsUntilNoLeaseLeadsToTheOldReplica(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serveLeases(1)
		lease := r.lease()
		r.Update(routes(nil, 2))
		assert.Equal(t, []uint64{lease.Id}, r.recalled())
		waiting, done := context.WithCancel(t.Context())
		go func() {
			defer done()
			r.AwaitRecalls(t.Context())
		}()
		synctest.Wait()
		require.NoError(t, waiting.Err())
		r.chunk(lease, &pb.Chunk{LeaseUsage: &pb.LeaseUsage{Recalled: true}})
		synctest.Wait()
		require.Error(t, waiting.Err())
		assert.Equal(t, 1, r.stats("f").Running, "its last call may go on")
	})
}

func TestALeasesCallsAreCountedAndItsCrashIsLeftToItsClient(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serveLeases(1)
		lease := r.lease()
		r.chunk(lease, &pb.Chunk{LeaseUsage: &pb.LeaseUsage{AgeMicros: []int64{9, 5}, RunMicros: []int64{1, 1}}})
		r.end(lease, pb.Errorf(pb.ErrRaised, "f raised"))
		assert.Equal(t, pb.ErrRaised, r.outcome().Code)
		assert.EqualValues(t, 3, r.Demand()[0].Arrivals)

		r.end(r.lease(), pb.Errorf(pb.ErrCrashed, "its worker died"))
		assert.Equal(t, "its worker died", r.outcome().Message)
		assert.Empty(t, r.sent())
		assert.Equal(t, [2]uint64{3, 1}, r.ended())
	})
}

func TestARunCountsAsItsCallsAndIsRepeatedOnlyIfItDidNotStart(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serve(0, 1)
		r.submit(&pb.Call{Function: "f", Run: 100})
		assert.Equal(t, 100, r.stats("f").Queued)
		r.serve(1, 1)
		r.end(r.next(), pb.Errorf(pb.ErrNotStarted, "taken back"))
		run := r.next()
		r.chunk(run, &pb.Chunk{Finished: 40, RunMicros: 80})
		r.end(run, pb.Errorf(pb.ErrCrashed, "its worker died"))
		assert.Len(t, r.answersAfter(0), 2)
		assert.Empty(t, r.sent())
		assert.Equal(t, [2]uint64{40, 0}, r.ended())
		assert.Len(t, r.Trace().Functions[0].RunMicros, 40)
	})
}
