package replica

import (
	"cmp"
	"time"

	"github.com/hotpin/hotpin/executor/pipeline"
	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// exitTimeout is how long an unpinned worker may spend in its exit handlers.
	exitTimeout = 2 * time.Second
	// shutdownTimeout replaces exitTimeout for a worker that has a shutdown hook.
	shutdownTimeout = 20 * time.Second
	// healthTimeout is how long a health hook may go without passing. It is also how long the calls of an unhealthy worker have to end.
	healthTimeout = 30 * time.Second
)

var errUnpinned = pb.Errorf(pb.ErrCancelled, "the replica was unpinned before it had loaded")

// state is a stage of a replica's life. A replica only moves down this list, and may skip stages.
type state uint8

const (
	// loading lasts from the pin until the worker is ready. A replica that fails to load ends here.
	loading state = iota
	// serving is the only state in which calls are admitted.
	serving
	// draining waits for the calls that the worker has.
	draining
	// evacuating is draining on a node that is leaving. It does not wait for a call whose sender has gone.
	evacuating
	// stopping waits for the exit of a worker that has been killed or asked to exit.
	stopping
	// exited means that the worker has gone and every call has been answered.
	exited
)

// reported returns the state that the monitors see.
func (s state) reported() pb.ReplicaState {
	switch s {
	case loading:
		return pb.ReplicaStarting
	case serving:
		return pb.ReplicaReady
	default:
		return pb.ReplicaDraining
	}
}

// lifecycle is a replica's state machine. Each method is a transition, and nothing else changes the state.
// Every fault and reason is a phrase that completes "its worker …". The replica's lock guards it.
type lifecycle struct {
	calls      *pipeline.Pipeline
	worker     Worker // Nil until it has started.
	reportSoon func()
	abortLoad  func(cause error) // Does nothing once loading is over.

	state         state
	fault         string        // Why the worker was given up on, or how it exited by itself.
	recycleReason string        // Why a healthy worker takes no more calls.
	exitTimeout   time.Duration // Zero if the worker cannot be asked to exit, and must be killed.
	exitTimer     *awake.Timer
}

// ready moves from loading to serving. It reports false if the replica was told to end while it loaded.
func (l *lifecycle) ready(flags workerproto.Flags) bool {
	if l.state != loading {
		return false
	}
	if l.state = serving; flags&workerproto.HasShutdownHook != 0 {
		l.exitTimeout = shutdownTimeout
	}
	l.calls.Open(flags)
	return true
}

// drain moves to a state that admits no calls, and returns the calls that have not begun to their senders.
func (l *lifecycle) drain(to state) {
	l.state = max(l.state, to)
	l.calls.Close()
	l.calls.TakeBack()
}

// unpin ends the replica at the monitor's request. It moves to draining, or to evacuating if the node is leaving.
func (l *lifecycle) unpin(to state) {
	l.abortLoad(errUnpinned)
	l.drain(to)
}

// recycle ends a healthy worker once it has run all the calls that were admitted.
func (l *lifecycle) recycle(reason string) {
	l.state, l.recycleReason = max(l.state, draining), reason
	l.calls.Close()
	l.reportSoon()
}

// fail gives up on a worker, but lets it finish the calls that it has begun. The first fault is the one reported.
func (l *lifecycle) fail(fault string) {
	l.fault = cmp.Or(l.fault, fault)
	l.drain(draining)
	l.reportSoon()
}

// failHung is fail for a worker that is stuck in a call, and so cannot be asked to exit.
func (l *lifecycle) failHung(fault string) {
	l.exitTimeout = 0
	l.fail(fault)
}

// failUnhealthy is fail for a worker whose calls may never end. It does nothing to one that is already being replaced.
func (l *lifecycle) failUnhealthy(fault string) {
	if l.fault == "" && l.state < stopping {
		l.fail(fault)
		awake.AfterFunc(healthTimeout, l.worker.Kill)
	}
}

// kill ends the worker now. Its fault replaces any earlier one, because the running calls fail with it.
func (l *lifecycle) kill(fault string) {
	l.fault = fault
	if l.drain(stopping); l.worker != nil {
		l.worker.Kill()
	}
}

// stopIfDrained moves from draining or evacuating to stopping, if no call is left to wait for.
func (l *lifecycle) stopIfDrained() {
	if (l.state != draining && l.state != evacuating) || l.worker == nil {
		return
	}
	switch idle := l.calls.Len() == 0; {
	case idle && l.exitTimeout > 0:
		l.state = stopping
		l.worker.Stop()
		l.exitTimer = awake.AfterFunc(l.exitTimeout, l.worker.Kill)
	case idle || (l.state == evacuating && !l.calls.IsAwaited()):
		l.state = stopping
		l.worker.Kill()
	}
}

// exit moves to exited, and fails the calls that had begun with the fault and the worker's last output.
// It reports whether there is a fault or a reason that the monitor must see.
func (l *lifecycle) exit(how, lastOutput string) (unrequested bool) {
	if l.fault == "" && (l.state == serving || l.calls.Len() > 0) {
		l.fault = how
	}
	l.state = exited
	l.exitTimer.Stop()
	l.calls.WorkerExited(l.fault + lastOutput)
	return l.fault != "" || l.recycleReason != ""
}
