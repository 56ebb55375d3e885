package executor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/hotpin/hotpin/executor/worker"
	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	pb "github.com/hotpin/hotpin/messages"
)

// orphanWait bounds the wait for killed descendants when the executor itself is stopping.
const orphanWait = 2 * time.Second

var errRetired = pb.Errorf(pb.ErrCancelled, "the replica was unpinned before it had loaded")

// live takes a replica from its pin to the end of its last process. It calls
// loaded once: when the replica is ready, or when it failed and its thread is free.
func (e *executor) live(ctx context.Context, r *replica, loaded func(error)) {
	log := e.Log.WithFields(logrus.Fields{"function": r.function.Name, "thread": r.thread.id})
	ready := false
	err := e.runWorker(ctx, r, func() {
		ready = true
		log.Info("replica pinned")
		loaded(nil)
	})

	e.killOrphans(ctx) // The thread, and so its GPU, is given out again only when nothing can be using it.
	r.tenant.Leave()
	e.free(r)
	log.WithField("reason", err).Info("replica ended")
	if ready {
		e.link.Report()
	} else {
		loaded(err)
	}
}

// killOrphans ends what an exited process has left. It gives up a little after ctx ends.
func (e *executor) killOrphans(ctx context.Context) {
	patience, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(orphanWait, cancel) })()
	if err := e.children.KillOrphans(patience); err != nil {
		e.Log.WithError(err).Error("a replica's processes could not be ended")
	}
}

// runWorker starts a replica's process and serves its calls until it exits. It always returns why it ended.
func (e *executor) runWorker(ctx context.Context, r *replica, ready func()) error {
	limit := r.function.Options.StartupTimeoutOrDefault()
	loading, cancel := awake.WithTimeout(ctx, limit, pb.Errorf(pb.ErrLoadFailed,
		"%s did not load within its startup_timeout of %s; raise it with --startup-timeout", r.function.Name, limit))
	defer cancel()
	loading, r.abandon = context.WithCancelCause(loading)
	defer r.abandon(nil)
	defer context.AfterFunc(r.retired, func() { r.abandon(errRetired) })()

	if err := r.tenant.Arrive(loading); err != nil {
		return cmp.Or(context.Cause(loading), error(pb.Errorf(pb.ErrNoCapacity, "%s could not give the pin its CPUs: %v", e.Name, err)))
	}
	giveBack := borrowProcessor()
	defer giveBack()
	l, release, err := r.prepare(loading)
	if err != nil {
		return err
	}
	defer release()
	var t *template
	if r.mayFork() {
		t, release = e.useTemplate(r, l.dir)
		defer release()
	}
	w, err := l.startWorker(loading, t)
	if err != nil {
		return err
	}
	giveBack()
	defer r.markExited()
	defer w.Close()
	defer context.AfterFunc(ctx, func() {
		r.markInterrupted()
		r.kill("was killed because " + e.Name + " stopped, and its drain-timeout ran out")
	})()
	e.link.ReportSoon()

	if loaded, err := r.awaitLoad(loading, w); err != nil || !r.open(loaded) {
		w.Kill()
		_ = w.Wait()
		return cmp.Or[error](err, errRetired)
	}
	cancel() // Which ends its turn to start.
	ready()
	for {
		replies, err := w.Receive()
		if signalled(replies, err) && e.isStopping() {
			r.markInterrupted()
		}
		e.Network.Coalesce(func() { r.finish(replies) })
		if err != nil {
			if err = r.explainExit(err); r.ended(err) {
				e.link.Report() // Why it ended must be seen before the thread is free.
			}
			return err
		}
	}
}

// awaitLoad waits until a worker says how its loading went, and kills it if ctx ends first.
func (r *replica) awaitLoad(ctx context.Context, w *worker.Worker) (ready workerproto.Frame, err error) {
	f := r.function
	spare := context.AfterFunc(ctx, w.Kill)
	outcome := -1
	var frames []workerproto.Frame
	for outcome < 0 && err == nil {
		frames, err = w.Receive()
		r.finish(frames) // A constructor may make requests.
		outcome = slices.IndexFunc(frames, func(frame workerproto.Frame) bool {
			return frame.Kind == workerproto.Ready || frame.Kind == workerproto.Raised
		})
	}
	output := w.LastOutput() // So that a deploy shows all of it before its outcome.
	switch {
	case !spare():
		return ready, context.Cause(ctx)
	case outcome < 0 && r.tenant.OutOfMemory():
		return ready, r.errLoad(r.explainExit(err).Error())
	case outcome < 0 && f.Program:
		return ready, pb.Errorf(pb.ErrLoadFailed, "%s failed to load: %s %v before it said that it was ready; a program must speak the worker protocol%s", f.Name, f.File, err, quote(output))
	case outcome < 0:
		return ready, pb.Errorf(pb.ErrLoadFailed, "%s failed to load: its worker (%s) %v%s", f.Name, f.Options.PythonOrDefault(), err, quote(output))
	case frames[outcome].Kind == workerproto.Raised:
		e, _ := frames[outcome].Exception() // It has failed even if it cannot say how.
		e = &pb.Exception{Type: e.GetType(), Message: r.secrets.Replace(e.GetMessage()), Traceback: r.secrets.Replace(e.GetTraceback())}
		return ready, &pb.Error{Code: pb.ErrLoadFailed, Message: f.Name + " failed to load: " + summary(e), Exception: e}
	case !r.weighLoaded():
		return ready, context.Cause(ctx)
	}
	return frames[outcome], nil
}

// errLoad is for a fault that completes "its worker …".
func (r *replica) errLoad(fault string) error {
	return pb.Errorf(pb.ErrLoadFailed, "%s failed to load: its worker %s", r.function.Name, fault)
}

// explainExit tells the kernel's SIGKILL from any other.
func (r *replica) explainExit(exit error) error {
	if r.tenant.OutOfMemory() {
		return errors.New(r.overLimit("reaching"))
	}
	return exit
}

// summary is an exception on one line, unless its message has more.
func summary(e *pb.Exception) string {
	return strings.TrimSuffix(e.GetType()+": "+e.GetMessage(), ": ")
}

// quote ends an error with a worker's last output.
func quote(lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	return "\nIts last output:\n  " + strings.Join(lines, "\n  ")
}
