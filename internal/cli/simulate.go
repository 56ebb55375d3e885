package cli

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hotpin/hotpin/internal/cli/config"
	"github.com/hotpin/hotpin/internal/cli/config/pools"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cli/terminal"
	"github.com/hotpin/hotpin/internal/cli/view"
	"github.com/hotpin/hotpin/internal/simulate"
	"github.com/hotpin/hotpin/internal/simulate/plot"
	"github.com/hotpin/hotpin/internal/simulate/trace"
	pb "github.com/hotpin/hotpin/messages"
)

// wavePeak is the highest rate of the default load, in calls a second.
const wavePeak = 20

type simulation struct {
	simulate.Settings
	policies     []string
	plot, config string
	cloud        simulate.Cloud
	asJSON       bool
}

func newSimulate() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "simulate [TRACE]",
		Short: "Replay a trace in virtual time, under each scaling policy",
		Long: `Replay a trace under hotpin's policies and models of Knative, Ray Serve and AWS Lambda,
and print what each costs and how many calls are late. It needs no cluster.

TRACE is a CSV with the columns arrival, function and duration, in seconds, such as
` + "`hotpin trace`" + ` prints, or one of Azure's public traces of functions or of LLM inference.

With --config, replicas run on nodes that the monitor's own manager gets from that file's
pools, through a simulated provider. Without a TRACE, the load then rises and falls over an hour.`,
		Example: "  hotpin simulate calls.csv --startup 2s --plot calls.svg\n  hotpin simulate calls.csv --config cluster.yaml --boot-delay 90s",
		Args:    takes(0, 1),
	}
	s, flags := &simulation{}, cmd.Flags()
	flags.SortFlags = false
	flags.StringSliceVar(&s.policies, "policy", []string{"adaptive", "knative", "ray", "lambda"}, "a `list` of those to compare, which may also have threshold")
	flags.DurationVar(&s.Startup, "startup", time.Second, "how long a replica takes to start")
	flags.DurationVar(&s.TargetWait, "target-wait", pb.DefaultTargetWait, "a call that waits longer than this is late")
	config.DeclareLatePrice(flags, &s.Price)
	flags.IntVar(&s.Threads, "threads", 0, "how many replicas the cluster has room for (default no limit)")
	flags.IntVar(&s.MinReplicas, "min-replicas", 0, "each function's min_replicas, under hotpin's policies")
	flags.IntVar(&s.MaxReplicas, "max-replicas", 0, "each function's max_replicas (default no limit)")
	idleTimeout := flags.Duration("idle-timeout", 0, "each function's idle_timeout (default learned)")
	flags.StringVar(&s.config, "config", "", "a `file` as for up, whose pools supply the threads")
	flags.DurationVar(&s.cloud.BootDelay, "boot-delay", time.Minute, "with --config, how long a machine takes to join, on average")
	flags.Float64Var(&s.cloud.FailureRate, "failure-rate", 0.02, "the `share` of requests to the provider that fail, and of machines that never join")
	flags.IntVar(&s.cloud.Quota, "quota", 0, "the most machines that the provider allows (default no limit)")
	flags.Uint64Var(&s.cloud.Seed, "seed", 1, "the `number` from which the provider's luck follows")
	flags.StringVar(&s.plot, "plot", "", "also draw the run in this .svg or .png `file`")
	flags.BoolVar(&s.asJSON, "json", false, "print JSON")
	completeFlag(cmd, "policy", simulate.Policies)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if flags.Changed("idle-timeout") {
			s.IdleTimeout = idleTimeout
		}
		if s.config != "" && !flags.Changed("policy") {
			s.policies = s.policies[:1]
		}
		if err := errors.Join(s.check(), s.readPools(flags)); err != nil {
			return err
		}
		if len(args) == 0 && s.Cloud != nil {
			return s.run("a wave", []trace.Function{simulate.Wave(time.Hour, wavePeak, s.cloud.Seed)})
		} else if len(args) == 0 {
			return errors.New("name a trace, or pools with --config; see `hotpin simulate --help`")
		}
		functions, err := busy("reading "+args[0], func() ([]trace.Function, error) { return trace.Read(args[0]) })
		if err != nil {
			return err
		}
		return s.run(filepath.Base(args[0]), functions)
	}
	return cmd
}

func (s *simulation) check() error {
	const maxStartup = 24 * time.Hour
	var f setting.Faults
	for i, name := range s.policies {
		s.policies[i] = strings.ToLower(strings.TrimSpace(name))
		f.Require(slices.Contains(simulate.Policies, s.policies[i]), "there is no policy %q; the policies are %s", name, strings.Join(simulate.Policies, ", "))
	}
	f.Require(len(s.policies) > 0, "--policy must name at least one of %s", strings.Join(simulate.Policies, ", "))
	f.Require(s.Startup >= 0 && s.Startup <= maxStartup, "--startup (%s) must be from 0s to %s", s.Startup, maxStartup)
	f.Require(s.TargetWait > 0, "--target-wait (%s) must be above zero", s.TargetWait)
	f.Require(s.IdleTimeout == nil || *s.IdleTimeout >= 0, "--idle-timeout must not be negative")
	f.Require(min(s.Threads, s.MinReplicas, s.MaxReplicas) >= 0, "--threads, --min-replicas and --max-replicas must not be negative")
	f.Require(s.MinReplicas <= setting.MaxThreads, "--min-replicas (%d) must be at most %d", s.MinReplicas, setting.MaxThreads)
	f.Require(s.MaxReplicas == 0 || s.MinReplicas <= s.MaxReplicas, "--min-replicas (%d) is above --max-replicas (%d); lower one or raise the other", s.MinReplicas, s.MaxReplicas)
	config.CheckLatePrice(&f, s.Price)
	if s.plot != "" {
		f = append(f, plot.Check(s.plot))
	}
	return f.Err()
}

func (s *simulation) readPools(flags *pflag.FlagSet) error {
	var f setting.Faults
	if s.config == "" {
		for _, name := range []string{"boot-delay", "failure-rate", "quota", "seed"} {
			f.Require(!flags.Changed(name), "--%s is about the provider of pools; name them with --config", name)
		}
		return f.Err()
	}
	declared, err := config.ReadPools(s.config, pools.ToSimulate, note)
	for _, pool := range declared {
		s.cloud.Pools = append(s.cloud.Pools, pool.Rules)
	}
	s.Cloud = &s.cloud
	f.Require(err != nil || declared != nil, "%s declares no pools; see docs/nodes.md", s.config)
	f.Require(s.Threads == 0, "with --config the pools supply the threads; leave out --threads")
	f.Require(s.cloud.BootDelay >= 0 && s.cloud.BootDelay <= time.Hour, "--boot-delay (%s) must be from 0s to 1h", s.cloud.BootDelay)
	f.Require(s.cloud.FailureRate >= 0 && s.cloud.FailureRate <= 1, "--failure-rate (%g) must be a share from 0 to 1", s.cloud.FailureRate)
	f.Require(s.cloud.Quota >= 0, "--quota must not be negative")
	return f.Err(err)
}

func (s *simulation) run(title string, functions []trace.Function) error {
	if s.Threads > 0 && s.MinReplicas*len(functions) > s.Threads {
		return fmt.Errorf("--min-replicas %d for each of %d functions is more than --threads %d; lower one or raise the other", s.MinReplicas, len(functions), s.Threads)
	}
	var results []simulate.Result
	for i, name := range s.policies {
		done := console.Busy(fmt.Sprintf("replaying %s under %s (%d of %d)", title, name, i+1, len(s.policies)))
		results = append(results, simulate.Run(functions, name, s.Settings))
		done()
	}
	err := printReport(s.asJSON, map[string]any{"policies": results}, func(page *terminal.Page) { view.Simulation(page, results) })
	if err != nil || s.plot == "" {
		return err
	}
	return plot.Write(s.plot, title, results)
}
