package executor

import (
	"context"
	"sync"
	"time"

	"github.com/hotpin/hotpin/executor/pipeline"
	"github.com/hotpin/hotpin/executor/replica"
	pb "github.com/hotpin/hotpin/messages"
)

// drainPoll is how often a draining executor checks whether to go on waiting for the leader.
const drainPoll = 5 * time.Millisecond

// drain goes on serving while the leader moves the replicas, and then waits for their calls. If there is no leader,
// or half of the drain's time has gone, it ends the replicas itself. They are killed if ctx ends.
func (e *executor) drain(ctx context.Context) {
	_ = e.results.Spill(ctx) // This is an early start. If it fails, handOverResults tries again.
	for moving := true; moving && e.link.HasLeader() && !e.threads.allDeparted(); {
		select {
		case <-time.After(drainPoll):
		case <-e.config.Drain.Halfway():
			moving = false
		case <-ctx.Done():
			moving = false
		}
	}
	// A replica of last resort was pinned during the drain to serve the nested calls of the others, so it goes after them.
	var others sync.WaitGroup
	for _, p := range e.threads.all() {
		if !p.pin.LastResort {
			others.Add(1)
			e.unpin(p, (*replica.Replica).Evacuate, func(error) { others.Done() })
		}
	}
	others.Wait()
	e.threads.close()
	for _, p := range e.threads.all() {
		p.replica.Evacuate()
	}
	e.running.Wait()
	if err := e.handOverResults(ctx); err != nil {
		e.config.Log.WithError(err).Warn("the results that are kept here will be lost")
	}
}

// handOverResults returns once the results that have been made so far are in storage or have been read.
// If storage does not take them, it waits for the DAGs that need them, and returns that error.
func (e *executor) handOverResults(ctx context.Context) error {
	err := e.results.Spill(ctx)
	if err != nil {
		e.results.AwaitDAGs(ctx)
	}
	e.config.Network.AwaitReads(ctx)
	return err
}

// departThread ends a thread of a draining executor, and calls done once the thread is empty and its
// results have been handed over. The executor's last such answer makes its senders close their connections.
func (e *executor) departThread(ctx context.Context, id uint32, done func(error)) {
	depart := func(p *pinned) {
		freed := make(chan struct{})
		e.unpin(p, (*replica.Replica).Evacuate, func(error) { close(freed) })
		<-freed
		_ = e.handOverResults(ctx) // The drain reports a failure.
		done(nil)
	}
	if !e.config.Drain.HasBegun() || !e.threads.depart(id, &e.running, depart) {
		done(pb.Errorf(pb.ErrInvalid, "%s has no thread %d that is draining", e.config.Name, id))
	}
}

// noteSender makes sure that a sender hears when the executor is asked to stop. The sender then knows that a lost connection is no crash.
func (e *executor) noteSender(sender pipeline.Sender) {
	e.senders.LoadOrStore(sender, nil)
	select {
	case <-e.config.Drain.Asked():
		e.announceStop()
	default:
	}
}

func (e *executor) announceStopWhenAsked(ctx context.Context) {
	select {
	case <-e.config.Drain.Asked():
		e.announceStop()
	case <-ctx.Done():
	}
}

func (e *executor) announceStop() {
	for sender := range e.senders.Range {
		e.senders.Delete(sender)
		sender.(pipeline.Sender).Send(&pb.Message{Body: &pb.Message_Departure{Departure: &pb.Departure{Member: e.link.Self(), Reason: "it was asked to stop"}}})
	}
}
