package dispatch

import (
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
)

// startJob submits a job with a caller of its own, and returns that caller.
func (r *rig) startJob(function string) *mailbox {
	storage := &mailbox{}
	r.SubmitJob(storage, &pb.Message{Body: &pb.Message_Call{Call: &pb.Call{Function: function}}}, nil)
	return storage
}

func assertNotStarted(t *testing.T, response *pb.Message) {
	t.Helper()
	failure := response.GetResponse().GetError()
	assert.True(t, failure.GetFailover() == pb.FailoverSafe && !failure.Interrupted && failure.Step == "", "%v", response)
}

func TestADrainServesOnlyWhatRunningCallsNeed(t *testing.T) {
	withRig(t, &pb.Options{Retries: new(uint32(0))}, func(t *testing.T, r *rig) {
		r.serve(1, 1)
		running, queued := r.startJob("f"), r.startJob("dag")
		drained := r.Drain()
		assertNotStarted(t, queued.pop())
		r.call()
		assertNotStarted(t, r.caller.pop())

		r.submit(&pb.Call{Function: "f", Nested: true})
		r.end(r.next(), nil)
		r.end(r.next(), nil)
		<-drained
		require.NoError(t, running.pop().Err())
		assert.Nil(t, r.outcome())

		<-r.Close()
		r.submit(&pb.Call{Function: "f", Nested: true})
		assertNotStarted(t, r.caller.pop())
	})
}

func TestAnAbortInterruptsOnlyTheJobsThatMayHaveStarted(t *testing.T) {
	for _, function := range []string{"f", "dag"} {
		for retries := range uint32(2) {
			withRig(t, &pb.Options{Retries: &retries}, func(t *testing.T, r *rig) {
				r.serve(3, 1)
				begun, inSocket, unanswered, queued := r.startJob(function), r.startJob(function), r.startJob(function), r.startJob(function)
				sent := r.sent()
				var aborting sync.WaitGroup
				aborting.Go(r.Abort)
				synctest.Wait()
				assert.True(t, r.take(&r.link)[0].GetCancel().GetInterrupt())
				r.end(sent[0], pb.Errorf(pb.ErrCrashed, "cut").Interrupt())
				r.end(sent[1], pb.Errorf(pb.ErrNotStarted, "taken back"))
				aborting.Wait()

				assert.True(t, pb.Interrupted(begun.pop().Err()))
				assert.True(t, pb.Interrupted(unanswered.pop().Err()))
				assertNotStarted(t, inSocket.pop())
				assertNotStarted(t, queued.pop())
			})
		}
	}
}

func TestTheLossOfAnExecutorThatWasAskedToStopSpendsNoRetryOfAJob(t *testing.T) {
	withRig(t, &pb.Options{Retries: new(uint32(1))}, func(t *testing.T, r *rig) {
		r.serve(2, 1)
		job, dag := r.startJob("f"), r.startJob("dag")
		for range 3 {
			r.take(&r.link)
			r.Disconnect(1, "it left", true)
			r.Connect(1, &r.link)
			r.serve(2, 1)
		}
		assert.True(t, pb.Interrupted(job.pop().Err()))
		r.end(r.next(), nil)
		r.end(r.next(), nil)
		require.NoError(t, dag.pop().Err())
	})
}
