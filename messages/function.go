package messages

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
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
	maxNameLength = 128
	maxRetries    = 100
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

// PythonOrDefault is the interpreter that replicas run.
func (o *Options) PythonOrDefault() string { return cmp.Or(o.GetPython(), DefaultPython) }

// ThreadKind is the kind of thread that a replica needs.
func (o *Options) ThreadKind() ThreadKind {
	if o.GetGpus() > 0 {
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

// Validate reports everything that is wrong with a function about to be deployed.
func (f *Function) Validate() error {
	var faults []string
	require := func(ok bool, format string, args ...any) {
		if !ok {
			faults = append(faults, fmt.Sprintf(format, args...))
		}
	}
	require(validName.MatchString(f.GetName()) && len(f.GetName()) <= maxNameLength,
		"name %q must be 1 to %d letters, digits, '_', '.' or '-', and not begin with '.' or '-'", f.GetName(), maxNameLength)
	require(filepath.IsLocal(f.GetFile()), "file %q must be a path inside the bundle", f.GetFile())
	require(f.GetSymbol() != "", "symbol must name a function or class in the file")

	o := cmp.Or(f.GetOptions(), &Options{})
	require(o.MaxReplicas == 0 || o.MinReplicas <= o.MaxReplicas,
		"min_replicas (%d) is above max_replicas (%d); lower one or raise the other", o.MinReplicas, o.MaxReplicas)
	require(o.IdleTimeoutOrDefault() >= 0, "idle_timeout must not be negative")
	require(o.TargetWaitOrDefault() > 0, "target_wait must be above zero")
	require(o.GetTimeout().AsDuration() >= 0, "timeout must not be negative; 0 is no limit")
	require(o.StartupTimeoutOrDefault() > 0, "startup_timeout must be above zero")
	require(o.GetRetries() <= maxRetries, "retries (%d) must be at most %d", o.GetRetries(), maxRetries)
	require(o.MaxQueue == nil || *o.MaxQueue > 0, "max_queue must be at least 1, or no call could wait for a first replica")
	require(o.Gpus == 0 || o.Gpus == 1, "gpus (%g) must be 0 or 1: a replica has one whole device or none", o.Gpus)

	if faults != nil {
		return Errorf(ErrInvalid, "%s", strings.Join(faults, "\n"))
	}
	return nil
}
