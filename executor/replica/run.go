package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/hotpin/hotpin/executor/broker"
	"github.com/hotpin/hotpin/executor/launch"
	"github.com/hotpin/hotpin/executor/pipeline"
	"github.com/hotpin/hotpin/executor/worker"
	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	"github.com/hotpin/hotpin/internal/host/reaper"
	"github.com/hotpin/hotpin/internal/host/shutdown"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

// Worker is a [worker.Worker], or a fake in tests.
type Worker interface {
	pipeline.Worker
	// Stop asks the process to exit.
	Stop()
	Kill()
	Pid() int
	Usage() (cpu worker.CPUTime, resident uint64, err error)
	Resident() (now, peak uint64)
	WantsCPU() bool
	Receive() ([]workerproto.Frame, error)
	LastOutput() []string
	Wait() error
	Close()
}

// Launch gets a replica's worker going.
type Launch struct {
	// Fetch gets the function's files. It takes as long as it needs, which does not count against the startup_timeout.
	Fetch func(context.Context) error
	// Start starts the worker. Its context ends when loading does.
	Start func(context.Context) (Worker, launch.Timing, error)
}

// Run starts the worker, calls ready once it has loaded, and serves its calls until it
// exits. It always returns why the replica ended. If ctx ends, the worker is killed.
func (r *Replica) Run(ctx context.Context, l Launch, ready func()) error {
	loadCtx, abortLoad := context.WithCancelCause(ctx)
	defer abortLoad(nil)
	r.locked(func() {
		if r.life.abortLoad = abortLoad; r.life.state != loading {
			abortLoad(errUnpinned)
		}
	})
	if err := l.Fetch(loadCtx); err != nil {
		return err
	}
	timeout := r.function.Options.StartupTimeoutOrDefault()
	loadCtx, endLoad := awake.WithTimeout(loadCtx, timeout, pb.Errorf(pb.ErrLoadFailed,
		"%s did not load within its startup_timeout of %s; raise it with --startup-timeout", r.function.Name, timeout))
	defer endLoad()

	w, timing, err := l.Start(loadCtx)
	if err != nil {
		return err
	}
	requests := broker.New(r.node.Broker, r.function.Name, w.Post, r.onDisrupted)
	defer requests.Close()
	defer w.Close()
	r.locked(func() {
		r.life.worker, r.timing = w, timing
		r.calls.Attach(w, requests)
	})
	defer context.AfterFunc(ctx, func() {
		r.locked(func() {
			r.calls.MarkInterrupted()
			r.life.kill("was killed because " + r.node.Name + " stopped, and its drain-timeout ran out")
		})
	})()
	r.node.ReportSoon()

	if frame, err := r.awaitLoad(loadCtx, w); err != nil || !r.open(frame) {
		w.Kill()
		_ = w.Wait()
		return cmp.Or[error](err, errUnpinned)
	}
	endLoad()
	ready()
	return r.serve(w)
}

// awaitLoad waits for the worker's Ready frame, and kills the worker if ctx ends first.
func (r *Replica) awaitLoad(ctx context.Context, w Worker) (ready workerproto.Frame, err error) {
	f := r.function
	cancelKill := context.AfterFunc(ctx, w.Kill)
	outcome := -1
	var frames []workerproto.Frame
	for outcome < 0 && err == nil {
		frames, err = w.Receive()
		r.receive(frames) // A constructor may make requests.
		outcome = slices.IndexFunc(frames, func(frame workerproto.Frame) bool {
			return frame.Kind == workerproto.Ready || frame.Kind == workerproto.Raised
		})
	}
	output := worker.Quote(w.LastOutput()) // This also flushes the output, so a deploy shows all of it before the outcome.
	switch {
	case !cancelKill():
		return ready, context.Cause(ctx)
	case outcome < 0 && r.spec.Allocation.OutOfMemory():
		return ready, errLoad(f, r.memory.fault("reaching"))
	case outcome < 0 && f.Program:
		return ready, pb.Errorf(pb.ErrLoadFailed, "%s failed to load: %s %v before it said that it was ready; a program must speak the worker protocol%s", f.Name, f.File, err, output)
	case outcome < 0:
		return ready, errLoad(f, fmt.Sprintf("(%s) %v%s", f.Options.PythonOrDefault(), err, output))
	case frames[outcome].Kind == workerproto.Raised:
		e, _ := frames[outcome].Exception() // The load has failed even if its exception is garbled.
		e = &pb.Exception{Type: e.GetType(), Message: r.spec.Secrets.Replace(e.GetMessage()), Traceback: r.spec.Secrets.Replace(e.GetTraceback())}
		return ready, &pb.Error{Code: pb.ErrLoadFailed, Message: f.Name + " failed to load: " + workerproto.Summary(e), Exception: e}
	case !r.checkMemoryAfterLoad():
		return ready, context.Cause(ctx)
	}
	return frames[outcome], nil
}

// errLoad is the error of a load that ended in a fault, which completes "its worker …".
func errLoad(f *pb.Function, fault string) error {
	return pb.Errorf(pb.ErrLoadFailed, "%s failed to load: its worker %s", f.Name, fault)
}

// open lets calls in. It reports false if the replica was told to end while it loaded.
func (r *Replica) open(ready workerproto.Frame) bool {
	r.mu.Lock()
	defer r.unlock()
	if !r.life.ready(ready.Flags) {
		return false
	}
	r.framework = ready.Framework()
	r.usage.start(r.life.worker)
	if ready.Flags&workerproto.HasHealthHook != 0 {
		r.healthTimer = awake.AfterFunc(healthTimeout, func() {
			r.locked(func() { r.life.failUnhealthy(fmt.Sprintf("did not finish its health check within %s", healthTimeout)) })
		})
	}
	return true
}

// serve passes the worker's frames to the pipeline until the worker exits, and returns how it did.
func (r *Replica) serve(w Worker) (exit error) {
	var frames []workerproto.Frame
	receive := func() { r.receive(frames) } // Made once, because it escapes.
	for exit == nil {
		if frames, exit = w.Receive(); wasSignalled(frames, exit) && isStopping(r.node.Drain) {
			r.locked(r.calls.MarkInterrupted)
		}
		r.node.Coalesce(receive)
	}
	if r.spec.Allocation.OutOfMemory() { // The exit status would show only a SIGKILL.
		exit = errors.New(r.memory.fault("reaching"))
	}
	output, unrequested := worker.Quote(w.LastOutput()), false
	r.locked(func() {
		r.healthTimer.Stop()
		unrequested = r.life.exit(exit.Error(), output)
	})
	if unrequested {
		r.node.Report() // The monitor must see why the replica ended before it sees the thread free.
	}
	return exit
}

func (r *Replica) receive(frames []workerproto.Frame) {
	r.mu.Lock()
	defer r.unlock()
	defer releaseValues(frames)
	if r.memory.limit > 0 && r.calls.Len() > 0 && slices.ContainsFunc(frames, workerproto.Frame.IsOutcome) && !r.checkMemoryAfterCall() {
		return // The results are discarded, and the calls fail when the killed worker exits.
	}
	r.calls.Receive(frames)
}

// releaseValues frees the large values of frames that have been handled. Whatever has kept one has a reference of its own.
func releaseValues(frames []workerproto.Frame) {
	for i := range frames {
		bulk.Release(frames[i].Values)
	}
}

// wasSignalled reports whether a worker's frames or its exit show that it got SIGTERM or SIGINT.
func wasSignalled(frames []workerproto.Frame, exit error) bool {
	killed, _ := errors.AsType[reaper.Killed](exit)
	return killed.Signal == syscall.SIGTERM || killed.Signal == syscall.SIGINT || slices.ContainsFunc(frames, workerproto.Frame.IsKeyboardInterrupt)
}

// isStopping reports whether the executor has been asked to stop. It waits a moment, since a worker may have had the same signal first.
func isStopping(drain *shutdown.Drain) bool {
	select {
	case <-drain.Asked():
		return true
	case <-time.After(shutdown.SignalSpread):
		return false
	}
}
