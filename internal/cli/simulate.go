package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/internal/plot"
	"github.com/hotpin/hotpin/internal/simulate"
	"github.com/hotpin/hotpin/internal/trace"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/policy"
)

type simulation struct {
	simulate.Settings
	policies []string
	plot     string
	asJSON   bool
}

func newSimulate() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "simulate TRACE",
		Short: "Replay a trace in virtual time, under each scaling policy",
		Long: `Replay a trace under hotpin's policies and models of Knative, Ray Serve and AWS Lambda,
and print what each costs and how many calls are late. It needs no cluster.

TRACE is a CSV with the columns arrival, function and duration, in seconds, such as
` + "`hotpin trace`" + ` prints, or one of Azure's public traces of functions or of LLM inference.`,
		Example: "  hotpin simulate calls.csv --startup 2s --plot calls.svg",
		Args:    takes(1, 1),
	}
	s, flags := &simulation{}, cmd.Flags()
	flags.SortFlags = false
	flags.StringSliceVar(&s.policies, "policy", []string{"adaptive", "knative", "ray", "lambda"}, "a `list` of those to compare, which may also have threshold")
	flags.DurationVar(&s.Startup, "startup", time.Second, "how long a replica takes to start")
	flags.DurationVar(&s.TargetWait, "target-wait", pb.DefaultTargetWait, "a call that waits longer than this is late")
	priceFlag(flags, &s.Price)
	flags.IntVar(&s.Threads, "threads", 0, "how many replicas the cluster has room for (default no limit)")
	flags.IntVar(&s.MinReplicas, "min-replicas", 0, "that option of each function, under hotpin's policies")
	flags.IntVar(&s.MaxReplicas, "max-replicas", 0, "likewise (default no limit)")
	idleTimeout := flags.Duration("idle-timeout", 0, "likewise (default learned)")
	flags.StringVar(&s.plot, "plot", "", "also draw the run in this .svg or .png `file`")
	flags.BoolVar(&s.asJSON, "json", false, "print JSON")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if flags.Changed("idle-timeout") {
			s.IdleTimeout = idleTimeout
		}
		if err := s.check(); err != nil {
			return err
		}
		return s.run(args[0])
	}
	return cmd
}

func (s *simulation) check() error {
	const longest = 24 * time.Hour
	var f faults
	for i, name := range s.policies {
		s.policies[i] = strings.ToLower(strings.TrimSpace(name))
		f.require(slices.Contains(simulate.Policies, s.policies[i]), "there is no policy %q; the policies are %s", name, strings.Join(simulate.Policies, ", "))
	}
	f.require(len(s.policies) > 0, "--policy must name at least one of %s", strings.Join(simulate.Policies, ", "))
	f.require(s.Startup >= 0 && s.Startup <= longest, "--startup (%s) must be from 0s to %s", s.Startup, longest)
	f.require(s.TargetWait > 0, "--target-wait (%s) must be above zero", s.TargetWait)
	f.require(s.IdleTimeout == nil || *s.IdleTimeout >= 0, "--idle-timeout must not be negative")
	f.require(min(s.Threads, s.MinReplicas, s.MaxReplicas) >= 0, "--threads, --min-replicas and --max-replicas must not be negative")
	f.require(s.MinReplicas <= maxThreads, "--min-replicas (%d) must be at most %d", s.MinReplicas, maxThreads)
	f.require(s.MaxReplicas == 0 || s.MinReplicas <= s.MaxReplicas, "--min-replicas (%d) is above --max-replicas (%d); lower one or raise the other", s.MinReplicas, s.MaxReplicas)
	if f.requirePrice(s.Price); s.plot != "" {
		f = append(f, plot.Check(s.plot))
	}
	return errors.Join(f...)
}

func (s *simulation) run(path string) error {
	functions, err := trace.Read(path)
	if err != nil {
		return err
	}
	if s.Threads > 0 && s.MinReplicas*len(functions) > s.Threads {
		return fmt.Errorf("--min-replicas %d for each of %d functions is more than --threads %d; lower one or raise the other", s.MinReplicas, len(functions), s.Threads)
	}
	var results []simulate.Result
	for _, name := range s.policies {
		results = append(results, simulate.Run(functions, name, s.Settings))
	}
	if s.asJSON {
		err = json.NewEncoder(os.Stdout).Encode(map[string]any{"policies": results})
	} else {
		showResults(results)
	}
	if err != nil || s.plot == "" {
		return err
	}
	return draw(s.plot, filepath.Base(path), results)
}

func showResults(results []simulate.Result) {
	rows := [][]string{{"POLICY", "CALLS", "REPLICA-SECONDS", "LATE", "P99 WAIT", "STARTS"}}
	for _, r := range results {
		wait := policy.Round(time.Duration(r.P99WaitSeconds * float64(time.Second)))
		rows = append(rows, cells(r.Name, humanize.Comma(int64(r.Calls)), humanize.CommafWithDigits(r.ReplicaSeconds, 1),
			fmt.Sprintf("%.2f%%", 100*r.LateShare), wait, humanize.Comma(int64(r.Starts))))
	}
	table(os.Stdout, rows)
}

func draw(path, title string, results []simulate.Result) error {
	policies := make([]plot.Policy, len(results))
	for i, r := range results {
		policies[i] = plot.Policy{Name: r.Name, ReplicaSeconds: r.ReplicaSeconds, LateShare: r.LateShare}
		for _, sample := range r.Timeline {
			policies[i].Timeline = append(policies[i].Timeline, plot.Sample(sample))
		}
	}
	return plot.Write(path, title, policies)
}
