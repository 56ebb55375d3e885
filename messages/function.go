package messages

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/internal/base/limit"
)

// The defaults of [Options]. They are applied when an option is read, so a
// stored function remembers which ones its owner chose.
const (
	DefaultIdleTimeout    = time.Minute
	DefaultTargetWait     = 100 * time.Millisecond
	DefaultStartupTimeout = 10 * time.Minute
	DefaultRetries        = 1
	DefaultMaxQueue       = 1000
	DefaultPython         = "python3"
)

const (
	maxRetries = 100
	maxSlots   = 10_000
	maxCPUs    = 8192
	maxGPUs    = 64
	// A memory size below the minimum was probably written without its unit.
	minMemory, maxMemory = 1 << 20, 1 << 50
)

// MinGPUShare is the smallest share of a GPU that a replica can have.
const MinGPUShare = 0.01

// The states of a [Gpu].
const (
	GPUUp   = "up"
	GPULost = "lost"
)

var validName = regexp.MustCompile(`^[\pL\pN_][\pL\pM\pN_.-]*$`)

// IdleTimeoutOrDefault is how long a replica may be idle.
func (o *Options) IdleTimeoutOrDefault() time.Duration {
	return durationOr(o.GetIdleTimeout(), DefaultIdleTimeout)
}

// TargetWaitOrDefault is how soon new replicas should clear a queue.
func (o *Options) TargetWaitOrDefault() time.Duration {
	return durationOr(o.GetTargetWait(), DefaultTargetWait)
}

// StartupTimeoutOrDefault is how long a replica may take to load.
func (o *Options) StartupTimeoutOrDefault() time.Duration {
	return durationOr(o.GetStartupTimeout(), DefaultStartupTimeout)
}

// RetriesOrDefault is how often a call that may have started runs again.
func (o *Options) RetriesOrDefault() int {
	if o == nil || o.Retries == nil {
		return DefaultRetries
	}
	return int(*o.Retries)
}

// MaxQueueOrDefault is how many calls may wait at one sender.
func (o *Options) MaxQueueOrDefault() int { return int(cmp.Or(o.GetMaxQueue(), DefaultMaxQueue)) }

// ConcurrencyOrDefault is how many calls, or batches, a replica runs at once.
func (o *Options) ConcurrencyOrDefault() int { return int(max(1, o.GetConcurrency())) }

// Slots is how many calls a replica runs at once. If several methods take batches, it leaves room for a batch of each to fill.
func (o *Options) Slots() int { return o.ConcurrencyOrDefault() * max(1, o.TotalBatchSize()) }

// PythonOrDefault is the interpreter that replicas run.
func (o *Options) PythonOrDefault() string { return cmp.Or(o.GetPython(), DefaultPython) }

// UsesGPU reports whether a replica needs a GPU, or a share of one.
func (o *Options) UsesGPU() bool { return o.GetGpus() > 0 || o.GetGpuMemory() > 0 }

// ThreadKind returns the kind of thread that a replica with this reservation needs.
func (g *Reservation) ThreadKind() ThreadKind {
	if len(g.GetGpus()) > 0 {
		return GPU
	}
	return CPU
}

func durationOr(d *durationpb.Duration, fallback time.Duration) time.Duration {
	if d == nil {
		return fallback
	}
	return d.AsDuration()
}

// Public returns a copy without the options that may hold secrets. Only executors get the original.
func (f *Function) Public() *Function {
	public := f.Alone()
	public.LargestFiles = nil
	if o := public.Options; o != nil {
		o.Init, o.Requirements = "", nil // An index's URL may hold a password.
		for name := range o.Env {
			o.Env[name] = ""
		}
	}
	return public
}

// faults collects what is wrong with a request, to report it all together.
type faults []string

// maxFaults are named in one error.
const maxFaults = 20

func (f *faults) require(ok bool, format string, args ...any) {
	switch {
	case ok:
	case len(*f) < maxFaults:
		*f = append(*f, fmt.Sprintf("%.2000s", fmt.Sprintf(format, args...)))
	case len(*f) == maxFaults:
		*f = append(*f, "and there are more faults")
	}
}

func (f faults) err() error {
	if f == nil {
		return nil
	}
	return Errorf(ErrInvalid, "%s", strings.Join(f, "\n"))
}

// Validate reports everything that is wrong with the functions of a deploy.
func (d *Deploy) Validate() error {
	if count, size := len(d.GetFunctions()), d.SizeVT(); count > limit.DeployFunctions || size > limit.DeployBytes {
		return Errorf(ErrTooLarge, "the deploy has %d functions, whose options and constants are %d bytes, and the limits are %d and %d MiB; "+
			"deploy fewer at a time, and keep large data in the store", count, size, limit.DeployFunctions, limit.DeployBytes>>20)
	}
	var all faults
	all.require(len(d.GetFunctions()) > 0, "there is no function to deploy")
	named := map[string]bool{}
	for _, f := range d.GetFunctions() {
		all.require(!named[f.GetName()], "two functions are named %s; give one another name", f.GetName())
		named[f.GetName()] = true
		for _, fault := range f.faults() {
			all.require(false, "%.128s: %s", f.GetName(), fault)
		}
	}
	return all.err()
}

// Validate reports everything that is wrong with one function.
func (f *Function) Validate() error { return f.faults().err() }

func (f *Function) faults() (all faults) {
	all.require(validName.MatchString(f.GetName()) && len(f.GetName()) <= limit.NameBytes,
		"name %.200q must be 1 to %d letters, digits, '_', '.' or '-', and not begin with '.' or '-'", f.GetName(), limit.NameBytes)
	o := cmp.Or(f.GetOptions(), &Options{})
	size := o.SizeVT() + f.GetDag().SizeVT() + len(f.GetFile()) + len(f.GetSymbol())
	all.require(size <= limit.DefinitionBytes, "its options and constants are %d bytes, over the limit of %d MiB; keep large data in the store or the bundle",
		size, limit.DefinitionBytes>>20)
	all.require(f.GetCanaryShare() >= 0 && f.GetCanaryShare() < 1, "a canary's share of the calls (%g) must be above 0 and below 1", f.GetCanaryShare())
	if f.GetDag() != nil {
		all.require(!f.IsCanary(), "a DAG cannot be a canary; deploy the functions of its steps as canaries, each by its name")
		all.require(f.File == "" && f.Bundle == "" && o.SizeVT() == 0, "a DAG has no code and no options; set those on its functions")
		return append(all, f.Dag.faults()...)
	}
	all.require(filepath.IsLocal(f.GetFile()), "file %q must be a path inside the bundle", f.GetFile())
	all.require(f.GetProgram() || f.GetSymbol() != "", "symbol must name a function or class in the file")
	all.require(!f.GetProgram() || (o.Python == "" && o.Requirements == nil), "python and requirements are for Python files, and %s is a program", f.GetFile())
	all.require(!f.GetProgram() || o.Methods == nil, "methods are for Python classes, and %s is a program", f.GetFile())
	return slices.Concat(all, o.faults(), o.methodFaults(), o.secretFaults())
}

func (o *Options) faults() (all faults) {
	all.require(o.MaxReplicas == 0 || o.MinReplicas <= o.MaxReplicas,
		"min_replicas (%d) is above max_replicas (%d); lower one or raise the other", o.MinReplicas, o.MaxReplicas)
	all.require(o.IdleTimeoutOrDefault() >= 0, "idle_timeout must not be negative")
	all.require(o.TargetWaitOrDefault() > 0, "target_wait must be above zero")
	all.require(o.GetTimeout().AsDuration() >= 0, "timeout must not be negative; 0 is no limit")
	all.require(o.StartupTimeoutOrDefault() > 0, "startup_timeout must be above zero")
	all.require(o.GetRetries() <= maxRetries, "retries (%d) must be at most %d", o.GetRetries(), maxRetries)
	all.require(o.MaxQueue == nil || *o.MaxQueue > 0, "max_queue must be at least 1, or no call could wait for a first replica")
	all.require((o.Gpus >= MinGPUShare && o.Gpus < 1) || (o.Gpus == math.Trunc(o.Gpus) && o.Gpus >= 0 && o.Gpus <= maxGPUs),
		"gpus (%g) must be a whole number up to %d, or a share of one device from %g", o.Gpus, maxGPUs, MinGPUShare)
	all.require(o.Cpus <= maxCPUs, "cpus (%d) must be at most %d", o.Cpus, maxCPUs)
	all.require(o.Cpus == 0 || !o.Opportunistic, "an opportunistic function borrows CPUs, so it cannot have cpus of its own; leave one out")
	all.require(o.Memory == 0 || (o.Memory >= minMemory && o.Memory <= maxMemory), "memory (%d bytes) must be from 1MiB to 1PiB; a size reads like 200MiB", o.Memory)
	all.require(o.GpuMemory == 0 || (o.GpuMemory >= minMemory && o.GpuMemory <= maxMemory), "gpu_memory (%d bytes) must be from 1MiB to 1PiB; a size reads like 8GiB", o.GpuMemory)
	all.require(max(int(o.Concurrency), o.TotalBatchSize(), o.Slots()) <= maxSlots, "concurrency times batch_size must be at most %d", maxSlots)
	all.require(o.BatchWait.AsDuration() >= 0, "batch_wait must not be negative")
	all.require(o.BatchWait.AsDuration() == 0 || o.BatchSize > 0, "batch_wait needs a batch_size; set both, or neither")
	all.require(o.Init == "" || json.Valid([]byte(o.Init)), `init must be JSON, such as {"path": "model.bin"}`)
	envSize := 0
	for _, name := range slices.Sorted(maps.Keys(o.Env)) {
		envSize += len(name) + len(o.Env[name])
		all.require(name != "" && !strings.ContainsAny(name, "=\x00"), "env cannot have a variable named %q", name)
		all.require(!strings.Contains(o.Env[name], "\x00"), "the value of %s in env holds a NUL, which no variable can", name)
		all.require(name != "CUDA_VISIBLE_DEVICES", "env cannot set %s, which is each replica's own device; set gpus instead", name)
	}
	all.require(envSize <= limit.EnvBytes, "env is %d bytes, over the limit of %d KiB; put large values in a file of the bundle", envSize, limit.EnvBytes>>10)
	return all
}
