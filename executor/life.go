package executor

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/hotpin/hotpin/executor/worker"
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

	// The thread, and so its GPU, is given out again only when nothing can be using it.
	patience, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(orphanWait, cancel) })()
	if err := e.children.KillOrphans(patience); err != nil {
		log.WithError(err).Error("a replica's processes could not be ended")
	}
	e.free(r)
	log.WithField("reason", err).Info("replica ended")
	if ready {
		e.link.Report()
	} else {
		loaded(err)
	}
}

// runWorker starts a replica's process and serves its calls until it exits. It always returns why it ended.
func (e *executor) runWorker(ctx context.Context, r *replica, ready func()) error {
	limit := r.function.Options.StartupTimeoutOrDefault()
	loading, cancel := context.WithTimeoutCause(ctx, limit, pb.Errorf(pb.ErrLoadFailed,
		"%s did not load within its startup_timeout of %s; raise it with --startup-timeout", r.function.Name, limit))
	defer cancel()
	loading, abandon := context.WithCancelCause(loading)
	defer abandon(nil)
	defer context.AfterFunc(r.retired, func() { abandon(errRetired) })()

	dir, release, err := e.cache.get(loading, r.function.Bundle)
	if err != nil {
		return err
	}
	defer release()
	w, err := e.startWorker(r, dir)
	if err != nil {
		return err
	}
	defer w.Close()
	defer context.AfterFunc(ctx, func() { r.kill("was killed because " + e.Name + " stopped, and its drain-timeout ran out") })()
	r.attach(w)
	e.link.ReportSoon()

	if err := awaitLoad(loading, r.function, w); err != nil || !r.open() {
		w.Kill()
		_ = w.Wait()
		return cmp.Or[error](err, errRetired)
	}
	ready()
	for {
		replies, err := w.Receive()
		e.Network.Coalesce(func() { r.finish(replies) })
		if err != nil {
			if r.ended(err) {
				e.link.Report() // The fault must be seen before the thread is free.
			}
			return err
		}
	}
}

func (e *executor) startWorker(r *replica, dir string) (*worker.Worker, error) {
	f := r.function
	python := f.Options.PythonOrDefault()
	cmd := exec.Command(python, "-u", e.cache.workerFile, f.File, f.Symbol)
	cmd.Dir = dir
	cmd.Env = append(
		slices.DeleteFunc(os.Environ(), isSecret),
		"PWD="+dir,
		"PYTHONIOENCODING=utf-8:backslashreplace",
		"CUDA_VISIBLE_DEVICES="+r.thread.device, // Empty on a CPU thread, which hides every device.
	)
	w, err := worker.Start(e.children, worker.Spec{
		Command:   cmd,
		MaxResult: e.MaxPayload,
		Output:    newOutputRelay(f, e.Name, r.thread.id, e.link.Notify).send,
	})
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return nil, pb.Errorf(pb.ErrLoadFailed, "%s needs the interpreter %s, which %s does not have; deploy it with --python", f.Name, python, e.Name)
	} else if err != nil {
		return nil, pb.Errorf(pb.ErrLoadFailed, "%s could not start on %s: %v", f.Name, e.Name, err)
	}
	return w, nil
}

// isSecret reports whether an entry of the environment is one that workers do not get.
func isSecret(entry string) bool {
	name, _, _ := strings.Cut(entry, "=")
	return name == "HOTPIN_TOKEN" || name == "HOTPIN_CALL_TOKEN" || name == "HOTPIN_STORE"
}

// awaitLoad waits for a worker's first reply, and kills the worker if ctx ends first.
func awaitLoad(ctx context.Context, f *pb.Function, w *worker.Worker) error {
	spare := context.AfterFunc(ctx, w.Kill)
	replies, err := w.Receive()
	output := w.LastOutput() // So that a deploy shows all of it before its outcome.
	switch {
	case !spare():
		return context.Cause(ctx)
	case len(replies) == 0:
		return pb.Errorf(pb.ErrLoadFailed, "%s failed to load: its worker (%s) %v%s", f.Name, f.Options.PythonOrDefault(), err, quote(output))
	case replies[0].Err != nil:
		failure := pb.Errorf(pb.ErrLoadFailed, "%s failed to load: %s", f.Name, summary(replies[0].Err.Exception))
		failure.Exception = replies[0].Err.Exception
		return failure
	}
	return nil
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
