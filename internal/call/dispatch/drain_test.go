package dispatch

import (
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
)

// stopping returns a dispatcher with f on one replica, and the DAG "d", whose one step is f.
func stopping(window int, retries uint32) (d *Dispatcher, link *mailbox) {
	d, link = newDispatcher(), &mailbox{}
	all := routes(&pb.Options{Retries: new(retries)}, 1)
	all.Routes = append(all.Routes, &pb.Route{Function: &pb.Function{Name: "d", Dag: &pb.Dag{Steps: []*pb.Step{{Name: "s", Function: "f"}}}}})
	d.Update(all)
	d.Connect(1, link)
	d.Handle(link, creditOf(1, window))
	link.messages = nil
	return d, link
}

func startJob(d *Dispatcher, function string) *mailbox {
	storage, m := &mailbox{}, callOf(0)
	m.GetCall().Function = function
	d.SubmitJob(storage, m, nil)
	return storage
}

func assertNotStarted(t *testing.T, response *pb.Message) {
	t.Helper()
	failure := response.GetResponse().GetError()
	assert.True(t, failure.GetFailover() == pb.FailoverSafe && !failure.Interrupted && failure.Step == "", "%v", response)
}

func TestADrainServesOnlyWhatRunningCallsNeed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, link := stopping(1, 0)
		running, queued, caller := startJob(d, "f"), startJob(d, "d"), &mailbox{}
		drained := d.Drain()
		assertNotStarted(t, queued.pop())
		d.Submit(caller, callOf(1))
		assertNotStarted(t, caller.pop())

		nested := callOf(2)
		nested.GetCall().Nested = true
		d.Submit(caller, nested)
		d.Handle(link, pb.Succeed(1))
		d.Handle(link, pb.Succeed(2))
		<-drained
		require.NoError(t, running.pop().Err())
		require.NoError(t, caller.pop().Err())

		<-d.Close()
		d.Submit(caller, nested)
		assertNotStarted(t, caller.pop())
	})
}

func TestAnAbortInterruptsOnlyTheJobsThatMayHaveStarted(t *testing.T) {
	for _, function := range []string{"f", "d"} {
		for retries := range uint32(2) {
			synctest.Test(t, func(t *testing.T) {
				d, link := stopping(3, retries)
				begun, inSocket, unanswered, queued := startJob(d, function), startJob(d, function), startJob(d, function), startJob(d, function)
				var aborting sync.WaitGroup
				aborting.Go(d.Abort)
				synctest.Wait()
				assert.True(t, link.messages[len(link.messages)-1].GetCancel().GetInterrupt())
				d.Handle(link, pb.Respond(1, pb.Errorf(pb.ErrCrashed, "cut").Interrupt()))
				d.Handle(link, pb.Respond(2, pb.Errorf(pb.ErrNotStarted, "taken back")))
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
	synctest.Test(t, func(t *testing.T) {
		d, link := stopping(2, 1)
		job, dag := startJob(d, "f"), startJob(d, "d")
		for range 3 {
			d.Disconnect(1, "it left", true)
			d.Connect(1, link)
			d.Handle(link, creditOf(1, 2))
		}
		assert.True(t, pb.Interrupted(job.pop().Err()))
		d.Handle(link, pb.Succeed(link.messages[len(link.messages)-1].Id))
		require.NoError(t, dag.pop().Err())
	})
}
