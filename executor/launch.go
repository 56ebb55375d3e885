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

	"github.com/hotpin/hotpin/executor/steward"
	"github.com/hotpin/hotpin/executor/venv"
	"github.com/hotpin/hotpin/executor/worker"
	"github.com/hotpin/hotpin/internal/wire"
	pb "github.com/hotpin/hotpin/messages"
)

// launch is what a replica's processes share: the worker, and those that build its environment.
type launch struct {
	*replica
	dir    string
	env    []string
	output worker.Output
}

// startWorker starts a replica's process in its bundle. Release is for when that has exited.
func (r *replica) startWorker(ctx context.Context, dir string) (w *worker.Worker, release func(), err error) {
	f, e := r.function, r.node
	l := &launch{replica: r, dir: dir, env: r.environment(dir)}
	l.output = worker.Output{Emit: newOutputRelay(f, e.Name, r.thread.id, e.link.Notify).send, Hide: r.secrets}
	release = func() {}
	command := []string{f.Options.PythonOrDefault(), "-u", e.cache.workerFile}
	if f.Program {
		command = []string{filepath.Join(dir, f.File)}
	} else if len(f.Options.GetRequirements()) > 0 {
		var environment string
		spec := venv.Spec{Python: command[0], Requirements: f.Options.Requirements, Bundle: dir, Run: l.run}
		if environment, release, err = venv.Get(ctx, e.VenvDir, spec); err != nil {
			return nil, nil, cmp.Or(context.Cause(ctx), l.explain("could not install its requirements", err))
		}
		command[0] = venv.Python(environment)
		l.env = append(l.env, "VIRTUAL_ENV="+environment, "PATH="+filepath.Dir(command[0])+":"+cmp.Or(f.Options.Env["PATH"], os.Getenv("PATH")))
	}
	w, waited, err := e.starts.start(ctx, func() (*worker.Worker, error) { return l.start(ctx, command) })
	if err != nil {
		release()
		return nil, nil, cmp.Or(context.Cause(ctx), l.explain("could not start", err))
	}
	r.attach(w, waited)
	return w, release, nil
}

func (l *launch) start(ctx context.Context, command []string) (*worker.Worker, error) {
	for ; ; time.Sleep(time.Millisecond) {
		w, err := worker.Start(l.node.children, worker.Spec{Command: l.command(command...), Settings: l.settings(), Serial: l.serial, Output: l.output, Confine: l.tenant.Admit})
		// A process that was forked while the program was being unpacked holds it open until its own exec.
		if !errors.Is(err, syscall.ETXTBSY) || ctx.Err() != nil {
			return w, err
		}
	}
}

func (l *launch) command(args ...string) *exec.Cmd {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = l.dir, l.env
	return cmd
}

func (l *launch) run(ctx context.Context, args ...string) error {
	builder := l.node.steward.Tenant(steward.Terms{ID: l.tenant.ID + "-builder"}) // It shares CPUs, and is not held to the replica's memory.
	defer builder.Leave()
	if err := builder.Arrive(ctx); err != nil {
		return err
	}
	output, err := worker.Run(ctx, l.node.children, worker.Spec{Command: l.command(args...), Output: l.output, Confine: builder.Admit})
	if err != nil {
		return fmt.Errorf("%s %w%s", args[2], err, quote(output))
	}
	return nil
}

func (l *launch) settings() wire.Settings {
	f := l.function
	return wire.Settings{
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
