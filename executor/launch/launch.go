// Package launch starts workers. It owns all that a worker needs first: its bundle, its working
// folder, its virtual environment and variables, the template that it is forked from, and its turn on the CPUs.
//
// A [Launcher] is safe for concurrent use. A [Launch] belongs to one goroutine.
package launch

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
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/hotpin/hotpin/executor/cpu"
	"github.com/hotpin/hotpin/executor/filecache"
	"github.com/hotpin/hotpin/executor/launch/venv"
	"github.com/hotpin/hotpin/executor/workdir"
	"github.com/hotpin/hotpin/executor/worker"
	"github.com/hotpin/hotpin/internal/base/topology"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	"github.com/hotpin/hotpin/internal/host/reaper"
	pb "github.com/hotpin/hotpin/messages"
)

// orphanTimeout bounds the wait for killed descendants when the executor itself is stopping.
const orphanTimeout = 2 * time.Second

// Config is what a launcher needs from its executor.
type Config struct {
	Node                    string
	MaxPayload, MaxBuffered int
	// CacheDir is where the Python worker's source is written, and VenvDir where virtual environments are built.
	CacheDir, VenvDir string
	// Share is the executor's part of the machine.
	Share    topology.Limits
	Children *reaper.Reaper
	CPUs     *cpu.Manager
	Files    *filecache.Cache
	Folders  *workdir.Set
	// Notify sends a notice to the monitors.
	Notify func(*pb.Message)
	Log    logrus.FieldLogger
}

// Launcher holds what the launches on one executor share.
type Launcher struct {
	config     Config
	workerFile string
	templates  *templatePool
	slots      startSlots
}

// New returns a launcher. The caller must Close it after the last launch.
func New(config Config) (*Launcher, error) {
	workerFile, err := writeWorker(config.CacheDir)
	if err != nil {
		return nil, err
	}
	return &Launcher{config: config, workerFile: workerFile, templates: &templatePool{nodeMemory: config.Share.Memory}, slots: make(startSlots, max(1, config.Share.Usable))}, nil
}

// Sweep ends the templates that are no longer worth keeping.
func (l *Launcher) Sweep() { l.templates.sweep() }

// FunctionDeleted makes a function's templates end once no replica uses them.
func (l *Launcher) FunctionDeleted(name string) {
	l.templates.markObsolete(func(f *pb.Function) bool { return f.Name == name })
}

// SecretChanged makes the templates that have a secret's old value end once no replica uses them.
func (l *Launcher) SecretChanged(name string) {
	l.templates.markObsolete(func(f *pb.Function) bool { return slices.Contains(f.Options.GetSecrets(), name) })
}

// Close ends every template, and waits for them.
func (l *Launcher) Close() { l.templates.close() }

// Spec describes the worker of one replica.
type Spec struct {
	Pin        *pb.PinFunction
	Replica    workdir.Replica
	Allocation *cpu.Allocation
	// VisibleGPUs is the value for CUDA_VISIBLE_DEVICES.
	VisibleGPUs string
	// Serial is true if the worker runs one call at a time.
	Serial bool
	// Secrets comes from [NewRedactor].
	Secrets *strings.Replacer
}

// Timing is how a start differed from a cold one on an idle node. The monitor learns start times from it.
type Timing struct {
	// Waited is the time spent waiting for the function's files and for a start slot. Saved is the time that a template saved.
	Waited, Saved time.Duration
}

// Launch is the start of one worker or template. It holds the files that the process uses.
type Launch struct {
	launcher *Launcher
	spec     Spec
	function *pb.Function
	releases []func()

	// Fetch sets these.
	folder    workdir.Folder
	fetchTime time.Duration

	// prepare sets these.
	env     []string
	program []string // The worker's command line.
	output  worker.Output
}

// NewLaunch returns a launch that has done nothing yet. The caller must Close it once its process has exited.
func (l *Launcher) NewLaunch(spec Spec) *Launch {
	return &Launch{launcher: l, spec: spec, function: spec.Pin.Function}
}

// Close releases the files, and kills what the process has left behind. It gives up soon after ctx ends.
func (l *Launch) Close(ctx context.Context) {
	l.release()
	l.launcher.killOrphans(ctx)
}

func (l *Launch) release() {
	for _, release := range slices.Backward(l.releases) {
		release()
	}
}

func (l *Launcher) killOrphans(ctx context.Context) {
	extended, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(orphanTimeout, cancel) })()
	if err := l.config.Children.KillOrphans(extended); err != nil {
		l.config.Log.WithError(err).Error("a replica's processes could not be ended")
	}
}

// Start starts the worker, from a template where that is safe. [Launch.Fetch] must have succeeded. The context must end when the worker's loading does.
func (l *Launch) Start(ctx context.Context) (w *worker.Worker, timing Timing, err error) {
	defer borrowProcessor()()
	if err := l.prepare(ctx); err != nil {
		return nil, timing, err
	}
	var t *template
	var source *worker.Template
	if l.mayFork() {
		var release func()
		spec := l.spec
		spec.Replica = nil // The template may outlast it.
		t, release = l.launcher.templates.use(l.function, l.folder.Dir, l.launcher.NewLaunch(spec).runTemplate)
		l.releases = append(l.releases, release)
		if source, timing, err = t.await(ctx); err != nil {
			return nil, timing, err
		}
	}
	waited, err := l.launcher.slots.acquire(ctx)
	if err != nil {
		return nil, timing, err
	}
	if w, err = l.startProcess(ctx, source); err != nil {
		l.launcher.slots.release()
		return nil, timing, cmp.Or(context.Cause(ctx), l.explain("could not start", err))
	}
	go l.launcher.slots.releaseWhenIdle(ctx, w.Process)
	if source != nil && source.Process == w.Process {
		t.end() // The template could not fork, and has become the worker.
	}
	timing.Waited += waited + l.fetchTime
	return w, timing, nil
}

// mayFork reports whether the replica loses nothing by being forked. A template has no GPU, thread
// pools of size one, the priority of a replica on shared CPUs, and memory that no limit counts.
func (l *Launch) mayFork() bool {
	threads, cpus := l.function.Options.GetEnv()["OMP_NUM_THREADS"], l.spec.Allocation
	return !l.function.Program && l.spec.Pin.Reservation.ThreadKind() == pb.CPU && cpus.Request.CPUs == 0 && cpus.Request.Memory == 0 && (threads == "" || threads == "1")
}

// prepare gets the variables and any virtual environment ready.
func (l *Launch) prepare(ctx context.Context) error {
	f, config, secrets := l.function, l.launcher.config, l.spec.Secrets
	for _, name := range f.Options.GetSecrets() {
		if _, isSet := f.Options.Env[name]; !isSet {
			return pb.Errorf(pb.ErrLoadFailed, "%s needs the secret %s, which is not set; set it with `hotpin secret set %[2]s`", f.Name, name)
		}
	}
	l.env = environment(l.spec, l.folder.Dir)
	l.output = worker.Output{Emit: newOutputRelay(l.spec.Pin, config.Node, config.Notify).send, Secrets: secrets}
	if f.Program {
		l.program = []string{filepath.Join(l.folder.Dir, f.File)}
		return nil
	}
	l.program = []string{f.Options.PythonOrDefault(), "-u", l.launcher.workerFile}
	if len(f.Options.GetRequirements()) == 0 {
		return nil
	}
	dir, release, err := venv.Get(ctx, config.VenvDir, venv.Spec{Python: l.program[0], Requirements: f.Options.Requirements, Bundle: l.folder.Bundle, Run: l.runInstaller})
	if err != nil {
		return cmp.Or(context.Cause(ctx), l.explain("could not install its requirements", err))
	}
	l.program[0], l.releases = venv.Python(dir), append(l.releases, release)
	l.env = append(l.env, "VIRTUAL_ENV="+dir, "PATH="+filepath.Dir(l.program[0])+":"+cmp.Or(f.Options.Env["PATH"], os.Getenv("PATH")))
	return nil
}

// startProcess forks the worker from a template, if there is one that works, and otherwise spawns it.
func (l *Launch) startProcess(ctx context.Context, template *worker.Template) (*worker.Worker, error) {
	children := l.launcher.config.Children
	if spec := l.workerSpec(l.spec.Allocation); template != nil {
		spec.Template = template
		if w, err := worker.Start(children, spec); err == nil {
			return w, nil
		}
	}
	for ; ; time.Sleep(time.Millisecond) {
		w, err := worker.Start(children, l.workerSpec(l.spec.Allocation))
		// A process that was forked while the program was being copied holds the file open until its own exec.
		if !errors.Is(err, syscall.ETXTBSY) || ctx.Err() != nil {
			return w, err
		}
	}
}

func (l *Launch) workerSpec(cpus *cpu.Allocation) worker.Spec {
	f := l.function
	settings := workerproto.Settings{
		Name:        f.Name,
		File:        f.File,
		Symbol:      f.Symbol,
		Init:        json.RawMessage(f.Options.GetInit()),
		Concurrency: f.Options.ConcurrencyOrDefault(),
		BatchSize:   int(f.Options.GetBatchSize()),
		Methods:     workerproto.MethodsOf(f),
		MaxPayload:  l.launcher.config.MaxPayload,
		MaxBuffered: l.launcher.config.MaxBuffered,
		Memory:      f.Options.GetMemory(),
	}
	return worker.Spec{Command: command(l.folder.Dir, l.env, l.program), Settings: settings, Serial: l.spec.Serial, Output: l.output, Isolate: cpus.AddWorker}
}

func command(dir string, env, args []string) *exec.Cmd {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = dir, env
	return cmd
}

// runInstaller runs venv or pip. It runs on the shared CPUs, and is not held to the replica's memory limit.
func (l *Launch) runInstaller(ctx context.Context, dir string, args ...string) error {
	config := l.launcher.config
	cpus := config.CPUs.NewAllocation(cpu.Request{ID: l.spec.Allocation.Request.ID + "-builder", Builder: true})
	defer cpus.Release()
	if err := cpus.Acquire(ctx); err != nil {
		return err
	}
	output, err := worker.Run(ctx, config.Children, worker.Spec{Command: command(dir, venv.Isolate(l.env), args), Output: l.output, Isolate: cpus.AddWorker})
	if err != nil {
		return fmt.Errorf("%s %w%s", args[2], err, worker.Quote(output))
	}
	return nil
}

// runTemplate is the [runFunc] of a real template. The process has the settings of its first replica.
func (l *Launch) runTemplate(ctx context.Context, imported func(imports), died func()) {
	config := l.launcher.config
	cpus := config.CPUs.NewAllocation(cpu.Request{ID: l.spec.Allocation.Request.ID + "-template"})
	defer cpus.Release()
	defer l.release()
	if l.Fetch(ctx) != nil || l.prepare(ctx) != nil {
		return
	}
	loading, endLoad := context.WithCancel(ctx)
	defer endLoad()
	waited, err := l.launcher.slots.acquire(loading)
	if err != nil {
		return
	}
	began := time.Now()
	var process *worker.Template
	if err = cpus.Acquire(loading); err == nil {
		process, err = worker.StartTemplate(config.Children, l.workerSpec(cpus))
	}
	if err != nil {
		l.launcher.slots.release()
		return
	}
	go l.launcher.slots.releaseWhenIdle(loading, process.Process)
	defer l.launcher.killOrphans(ctx)
	defer process.Close()
	if process.AwaitImports(ctx) != nil {
		imported(imports{waited: waited})
		return
	}
	endLoad()
	_, memory, _ := process.Usage()
	imported(imports{process: process, memory: memory, waited: waited, took: time.Since(began)})
	select {
	case <-ctx.Done():
	case <-process.Done():
		if process.Forks() {
			died()
		}
	}
}

// explain turns an error from starting a process into one that says what the user can do.
func (l *Launch) explain(what string, err error) error {
	f, node := l.function, l.launcher.config.Node
	switch missing := errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist); {
	case f.Program && (missing || errors.Is(err, syscall.ENOEXEC)):
		return pb.Errorf(pb.ErrLoadFailed, "%s cannot run on %s (%v); build %s for that machine, or start it with a #! line that names an interpreter there", f.Name, node, errors.Unwrap(err), f.File)
	case missing:
		return pb.Errorf(pb.ErrLoadFailed, "%s needs the interpreter %s, which %s does not have; deploy it with --python", f.Name, f.Options.PythonOrDefault(), node)
	}
	return pb.Errorf(pb.ErrLoadFailed, "%s %s on %s: %v", f.Name, what, node, err)
}
