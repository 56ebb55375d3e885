package executor

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hotpin/hotpin/executor/credit"
	"github.com/hotpin/hotpin/executor/worker"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

const (
	// exitWait is how long an unpinned worker may spend in its exit handlers.
	exitWait = 2 * time.Second
	// grantWait is how long a sender has to use new credit. It is enough to send the largest payload.
	grantWait = time.Second
)

// replica is a pinned function. This file has its states, and pipeline.go its calls.
type replica struct {
	id         uint64
	function   *pb.Function
	thread     *thread
	reportSoon func()
	retired    context.Context // Ends at an unpin.
	gone       chan struct{}   // Closed when the thread is free.

	mu          sync.Mutex
	markRetired func()
	state       pb.ReplicaState
	worker      *worker.Worker // Nil until the process starts.
	fault       string         // Why the worker ended, or is being killed, with no unpin.
	nodeLeaving bool
	exitTimer   *time.Timer
	ledger      *credit.Ledger[*transport.Peer]
	usage       usage
	pipeline
}

func newReplica(id uint64, function *pb.Function, t *thread, reportSoon func()) *replica {
	r := &replica{id: id, function: function, thread: t, reportSoon: reportSoon, gone: make(chan struct{}), state: pb.ReplicaStarting}
	r.meanRun = pipelineWork // One slot, until its calls prove quick.
	r.retired, r.markRetired = context.WithCancel(context.Background())
	r.ledger = credit.NewLedger(func(to *transport.Peer, window int) {
		to.Send(&pb.Message{Body: &pb.Message_Credit{Credit: &pb.Credit{Replica: id, Window: uint32(window)}}})
		if window > 0 { // A frozen sender must not keep its turn from the others.
			time.AfterFunc(grantWait, func() { r.want(to, false) })
		}
	})
	return r
}

func closedCredit(replica uint64) *pb.Message {
	return &pb.Message{Body: &pb.Message_Credit{Credit: &pb.Credit{Replica: replica, Closed: true}}}
}

func (r *replica) attach(w *worker.Worker) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.worker = w
}

// open lets calls in, and reports false if the replica was unpinned while it loaded.
func (r *replica) open() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.state != pb.ReplicaStarting {
		return false
	}
	r.state, r.since = pb.ReplicaReady, time.Now()
	r.usage.start(r.worker, r.since)
	return true
}

// retire stops the worker once the call that it has begun is over.
func (r *replica) retire() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.markRetired()
	r.shut()
	r.stopIfDone()
}

// retireWithNode is retire, except that it does not wait for a call whose sender has gone.
func (r *replica) retireWithNode() {
	r.mu.Lock()
	r.nodeLeaving = true
	r.mu.Unlock()
	r.retire()
}

// shut ends every sender's credit and hands back the calls that have not begun.
func (r *replica) shut() {
	r.state = pb.ReplicaDraining
	for _, sender := range r.ledger.Close() {
		sender.Send(closedCredit(r.id))
	}
	r.takeBack()
}

func (r *replica) stopIfDone() {
	switch {
	case r.state != pb.ReplicaDraining || r.worker == nil:
	case len(r.calls) == 0 && r.exitTimer == nil:
		r.worker.Stop()
		r.exitTimer = time.AfterFunc(exitWait, r.worker.Kill)
	case len(r.calls) > 0 && r.nodeLeaving && r.calls[len(r.calls)-1].sender.Lost():
		r.worker.Kill()
	}
}

// kill ends the worker for a reason that completes "its worker …".
func (r *replica) kill(fault string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fault = fault
	r.shut()
	r.worker.Kill()
}

// ended fails the calls that a worker had begun when it exited, and reports whether the exit was a fault.
func (r *replica) ended(exit error) (faulty bool) {
	output := r.worker.LastOutput()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.fault == "" && (r.state == pb.ReplicaReady || len(r.calls) > 0) {
		r.fault = exit.Error()
	}
	r.shut()
	for len(r.calls) > 0 {
		r.end(0, pb.Respond(0, pb.Errorf(pb.ErrCrashed, "its worker %s%s", r.fault, quote(output))))
	}
	for _, timer := range []*time.Timer{r.exitTimer, r.watchdog} {
		if timer != nil {
			timer.Stop()
		}
	}
	return r.fault != ""
}

// timeOut answers the running call and kills the worker, which is the only sure way to end it.
func (r *replica) timeOut(limit time.Duration) {
	r.fault = fmt.Sprintf("was killed because a call ran past its timeout of %s", limit)
	overdue := r.calls[0].ID
	r.shut()
	if len(r.calls) > 0 && r.calls[0].ID == overdue { // Unless a frozen worker never began it.
		r.end(0, pb.Respond(0, pb.Errorf(pb.ErrTimedOut,
			"%s ran past its timeout of %s and was stopped; deploy it with a longer --timeout to allow more", r.function.Name, limit)))
	}
	r.worker.Kill()
}
