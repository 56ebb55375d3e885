package application

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/internal/base/textfile"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cli/watch"
	"github.com/hotpin/hotpin/internal/code/project"
	pb "github.com/hotpin/hotpin/messages"
)

// Options are the options of a function that a command line or an application file gives.
type Options struct {
	// Flags has a flag for each option, named after its field of [pb.Options].
	Flags *pflag.FlagSet

	dir          string // Relative paths start here.
	given        pb.Options
	durations    map[**durationpb.Duration]*time.Duration
	env          []string
	requirements []string
}

// NewOptions returns options of which none is given yet. Relative paths among them start at dir.
func NewOptions(dir string) *Options {
	options := &Options{Flags: setting.NewSet(), dir: dir}
	f, o := options.Flags, &options.given
	f.Uint32Var(&o.MinReplicas, "min-replicas", 0, "keep this `number` of replicas even when idle")
	f.Uint32Var(&o.MaxReplicas, "max-replicas", 0, "never have more than this `number` (default no limit)")
	o.Retries = f.Uint32("retries", pb.DefaultRetries, "run a call again this `number` of times if its worker or executor dies; 0 is at most once, and 100 the most")
	o.MaxQueue = f.Uint32("max-queue", pb.DefaultMaxQueue, "refuse calls once this `number` wait at one scheduler or direct client")
	f.Uint32Var(&o.Concurrency, "concurrency", 1, "run this `number` of calls, or batches, at once in each replica")
	f.Uint32Var(&o.BatchSize, "batch-size", 0, "give the function up to this `number` of calls together, as lists (default no batches)")
	f.Uint32Var(&o.MaxCalls, "max-calls", 0, "replace a replica after this `number` of calls (default never)")
	options.durations = map[**durationpb.Duration]*time.Duration{
		&o.BatchWait:      f.Duration("batch-wait", 0, "let a call wait this long for its batch to fill"),
		&o.IdleTimeout:    f.Duration("idle-timeout", 0, "remove a replica that has been idle this long (default learned)"),
		&o.TargetWait:     f.Duration("target-wait", pb.DefaultTargetWait, "a call that waits longer than this is late"),
		&o.Timeout:        f.Duration("timeout", 0, "stop a call that has run this long, not counting time in the queue (default no limit)"),
		&o.StartupTimeout: f.Duration("startup-timeout", pb.DefaultStartupTimeout, "give up on a replica that has not loaded in this long, with its requirements"),
	}
	f.Uint32Var(&o.Cpus, "cpus", 0, "dedicate this `number` of CPUs to each replica (default shared)")
	f.BoolVar(&o.Opportunistic, "opportunistic", false, "yield to other functions, and borrow dedicated CPUs that are idle")
	f.Var((*setting.Size)(&o.Memory), "memory", "the most that a replica may hold (default no limit)")
	f.Float64Var(&o.Gpus, "gpus", 0, "give each replica this `number` of GPUs, or a share of one such as 0.5 (default none)")
	f.Var((*setting.Size)(&o.GpuMemory), "gpu-memory", "what a replica needs on a GPU; without --gpus, it gets a share that large (default none)")
	f.StringVar(&o.Init, "init", "", "a class's constructor arguments, as `JSON`: an object by name, an array in order, or one value")
	f.StringArrayVar(&options.env, "env", nil, "set `NAME=VALUE` for the function, or with NAME alone pass on its value here; repeatable")
	f.StringSliceVar(&o.Secrets, "secrets", nil, "give the function the secrets with these `names` as variables; repeatable")
	f.StringVar(&o.Python, "python", "", "the `interpreter` that runs it (default the active one on a local cluster, otherwise python3)")
	f.StringArrayVar(&options.requirements, "requirements", nil, "a requirements `file` ending in .txt, or one requirement; repeatable")
	return options
}

// override sets the given options in every function. The other options keep the function's own values, or the cluster's defaults.
func (o *Options) override(all []*project.Function, watched *watch.Files) (err error) {
	for field, value := range o.durations {
		*field = durationpb.New(*value)
	}
	if strings.Contains(o.given.Python, "/") {
		o.given.Python = o.locate(o.given.Python)
	}
	var badEnv error
	o.given.Env, badEnv = environment(o.env)
	if o.given.Requirements, err = o.readRequirements(watched); err != nil || badEnv != nil {
		return errors.Join(err, badEnv)
	}
	var given []protoreflect.FieldDescriptor
	o.Flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			given = append(given, o.given.ProtoReflect().Descriptor().Fields().ByName(protoreflect.Name(setting.Key(flag))))
		}
	})
	for _, function := range all {
		function.Override(&o.given, given)
	}
	return nil
}

func (o *Options) locate(path string) string {
	if !filepath.IsAbs(path) {
		path, _ = filepath.Abs(filepath.Join(o.dir, path)) // If there is no working directory, the reader of the path reports that.
	}
	return path
}

// environment parses entries of the form NAME=VALUE. An entry that is only a NAME takes that variable's value here.
func environment(entries []string) (map[string]string, error) {
	env := map[string]string{}
	for _, entry := range entries {
		name, value, ok := strings.Cut(entry, "=")
		if !ok {
			if value, ok = os.LookupEnv(name); !ok {
				return nil, fmt.Errorf("env names %s, which has no value and is not set here; give it one, or export it", name)
			}
		}
		env[name] = value
	}
	return env, nil
}

// readRequirements returns one line for each requirement, with an absolute path for each that names a local package.
func (o *Options) readRequirements(watched *watch.Files) (lines []string, err error) {
	add := func(dir, line string) {
		line, _, _ = strings.Cut(" "+line, " #")
		if line = strings.TrimSpace(line); line == "" {
			return
		}
		if local, ok := project.FindRequirement(line, dir); ok {
			line = local.Line(local.Path)
		}
		lines = append(lines, line)
	}
	for _, given := range o.requirements {
		if !strings.HasSuffix(given, ".txt") || strings.HasPrefix(given, "-") {
			add(o.locate("."), given)
			continue
		}
		watched.Add(o.locate(given))
		text, err := textfile.Read(o.locate(given))
		if err != nil {
			return nil, fmt.Errorf("read the requirements: %w", err)
		}
		for line := range strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == '\n' || r == '\r' }) {
			add(filepath.Dir(o.locate(given)), line)
		}
	}
	return lines, nil
}
