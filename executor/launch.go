package executor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/hotpin/hotpin/executor/cpu"
	"github.com/hotpin/hotpin/executor/launch/venv"
	"github.com/hotpin/hotpin/executor/worker"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	pb "github.com/hotpin/hotpin/messages"
)

// launch is what a replica's processes share: the worker, its template, and those that build its environment.
type launch struct {
	*replica
	checkout
	env     []string
	program []string // The worker's command line.
	output  worker.Output
}

// prepare makes ready a replica's bundle and environment, which stay until release is called.
func (r *replica) prepare(ctx context.Context) (l *launch, release func(), err error) {
	f, e := r.function, r.node
	files, releaseBundle, err := e.cache.checkOut(ctx, f, r.writeReporter())
	if err != nil {
		return nil, nil, err
	}
	l = &launch{replica: r, checkout: files, env: r.environment(files.dir), program: []string{f.Options.PythonOrDefault(), "-u", e.cache.workerFile}}
	l.output = worker.Output{Emit: newOutputRelay(f, e.Name, r.thread.id, e.link.Notify).send, Hide: r.secrets}
	if f.Program {
		l.program = []string{filepath.Join(l.dir, f.File)}
	}
	if f.Program || len(f.Options.GetRequirements()) == 0 {
		return l, releaseBundle, nil
	}
	environment, releaseEnvironment, err := venv.Get(ctx, e.VenvDir, venv.Spec{Python: l.program[0], Requirements: f.Options.Requirements, Bundle: l.bundleDir, Run: l.run})
	if err != nil {
		releaseBundle()
		return nil, nil, cmp.Or(context.Cause(ctx), l.explain("could not install its requirements", err))
	}
	l.program[0] = venv.Python(environment)
	l.env = append(l.env, "VIRTUAL_ENV="+environment, "PATH="+filepath.Dir(l.program[0])+":"+cmp.Or(f.Options.Env["PATH"], os.Getenv("PATH")))
	return l, func() { releaseEnvironment(); releaseBundle() }, nil
}

// startWorker starts the replica's process, from a template if t is one that can yield it.
func (l *launch) startWorker(ctx context.Context, t *template) (w *worker.Worker, err error) {
	var source *worker.Template
	var timing startTiming
	if asked := time.Now(); t != nil {
		if source, err = t.await(ctx); err != nil {
			return nil, err
		}
		if timing.waited = min(t.waited, time.Since(asked)); source != nil && source.Forks() {
			timing.saved = max(0, t.took-time.Since(asked))
		}
	}
	waited, err := l.node.starts.start(ctx, func() (worker.Process, error) {
		if w, err = l.start(ctx, source); err != nil {
			return worker.Process{}, err
		}
		return w.Process, nil
	})
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), l.explain("could not start", err))
	}
	if source != nil && source.Process == w.Process {
		t.end() // It could not fork, and has become the worker.
	}
	timing.waited += waited
	l.attach(w, timing)
	return w, nil
}

func (l *launch) start(ctx context.Context, template *worker.Template) (*worker.Worker, error) {
	if spec := l.spec(l.tenant); template != nil {
		spec.Template = template
		if w, err := worker.Start(l.node.children, spec); err == nil {
			return w, nil
		}
	}
	for ; ; time.Sleep(time.Millisecond) {
		w, err := worker.Start(l.node.children, l.spec(l.tenant))
		// A process that was forked while the program was being unpacked holds it open until its own exec.
		if !errors.Is(err, syscall.ETXTBSY) || ctx.Err() != nil {
			return w, err
		}
	}
}

func (l *launch) spec(tenant *cpu.Allocation) worker.Spec {
	return worker.Spec{Command: l.command(l.program...), Settings: l.settings(), Serial: l.serial, Output: l.output, Confine: tenant.Admit}
}

func (l *launch) command(args ...string) *exec.Cmd {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = l.dir, l.env
	return cmd
}

func (l *launch) run(ctx context.Context, dir string, args ...string) error {
	builder := l.node.steward.NewAllocation(cpu.Request{ID: l.tenant.ID + "-builder", Builder: true}) // It shares CPUs, and is not held to the replica's memory.
	defer builder.Leave()
	if err := builder.Arrive(ctx); err != nil {
		return err
	}
	cmd := l.command(args...)
	cmd.Dir, cmd.Env = dir, venv.Isolate(l.env)
	output, err := worker.Run(ctx, l.node.children, worker.Spec{Command: cmd, Output: l.output, Confine: builder.Admit})
	if err != nil {
		return fmt.Errorf("%s %w%s", args[2], err, quote(output))
	}
	return nil
}

func (l *launch) settings() workerproto.Settings {
	f := l.function
	return workerproto.Settings{
		Name:        f.Name,
		File:        f.File,
		Symbol:      f.Symbol,
		Init:        json.RawMessage(f.Options.GetInit()),
		Concurrency: f.Options.ConcurrencyOrDefault(),
		BatchSize:   int(f.Options.GetBatchSize()),
		MaxPayload:  l.node.MaxPayload,
	}
}

func (l *launch) explain(what string, err error) error {
	f, node := l.function, l.node.Name
	switch missing := errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist); {
	case f.Program && (missing || errors.Is(err, syscall.ENOEXEC)):
		return pb.Errorf(pb.ErrLoadFailed, "%s cannot run on %s (%v); build %s for that machine, or start it with a #! line that names an interpreter there", f.Name, node, errors.Unwrap(err), f.File)
	case missing:
		return pb.Errorf(pb.ErrLoadFailed, "%s needs the interpreter %s, which %s does not have; deploy it with --python", f.Name, f.Options.PythonOrDefault(), node)
	}
	return pb.Errorf(pb.ErrLoadFailed, "%s %s on %s: %v", f.Name, what, node, err)
}
