package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/bundle"
	"github.com/hotpin/hotpin/internal/interpreter"
	"github.com/hotpin/hotpin/internal/watch"
	pb "github.com/hotpin/hotpin/messages"
)

type deployCommand struct {
	target, name string
	options      *optionFlags
}

func newDeploy() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "deploy FILE.py:NAME | FILE.py | PROGRAM | hotpin.yaml",
		Short: "Deploy a function, all that a file marks, or an application",
		Long: `Deploy a Python function or class, all that a file marks with @hotpin.function and
@hotpin.dag, a program that speaks the worker protocol, or an application.

A Python file's folder goes with it and is the working directory, less hidden files,
virtual environments and what .hotpinignore names. Flags apply to each function, and
override its own options.

The command returns once each function has a ready replica. If one does not load, none
is deployed and earlier versions go on serving. With no earlier version, that one is
listed as failed and its calls get the error. Either way its version number is spent.`,
		Example: `  hotpin deploy examples/hello.py:greet
  hotpin deploy model.py:Classifier --name classify --gpus 1 --min-replicas 1
  hotpin deploy --watch hotpin.yaml`,
		Args: takes(1, 1),
	}
	d := &deployCommand{options: newOptionFlags(".")}
	cmd.Flags().SortFlags = false
	watching := cmd.Flags().BoolP("watch", "w", false, "deploy again whenever one of its files changes, until Ctrl-C")
	cmd.Flags().StringVar(&d.name, "name", "", "what callers call it (default NAME)")
	cmd.Flags().AddFlagSet(d.options.FlagSet)
	cmd.RunE = connected(func(ctx context.Context, c *client.Client, args []string) error {
		d.target = args[0]
		if info, err := os.Stat(d.target); err == nil && info.IsDir() {
			d.target = filepath.Join(d.target, "hotpin.yaml")
		}
		if *watching {
			d.watch(ctx, c)
			return nil
		}
		start := time.Now()
		all, err := d.plan(ctx, nil)
		if err != nil {
			return err
		}
		return d.deploy(ctx, c, all, start)
	})
	return cmd
}

// plan returns what there is to deploy, and adds the files that decide it to read.
func (d *deployCommand) plan(ctx context.Context, read *watch.Files) (all []client.Deployment, err error) {
	defer console.Busy("reading " + d.target)()
	var main *client.Deployment
	if slices.Contains([]string{".yaml", ".yml"}, strings.ToLower(filepath.Ext(d.target))) {
		all, err = readApplication(ctx, d.target, read)
	} else {
		all, main, err = deployments(ctx, "", d.target, read)
	}
	switch {
	case err != nil:
		return nil, err
	case d.name != "" && main == nil:
		return nil, errors.New("--name is for one function; name it as FILE.py:NAME, or set each one's name in the file")
	case d.name != "":
		main.Name = d.name
	}
	for i := range all {
		all[i].Output = func(line *pb.LogLine) { say("%s", line.Text) }
	}
	return all, d.options.override(all, read)
}

func (d *deployCommand) deploy(ctx context.Context, c *client.Client, all []client.Deployment, start time.Time) error {
	deployed, err := busy("deploying "+d.target, func() (*pb.Deployed, error) { return c.Deploy(ctx, all...) })
	if err == nil {
		announceDeployed(deployed, time.Since(start))
	}
	return err
}

// watch deploys at each change. It does not wait for a version that is still loading, since the change may be the cure for that.
func (d *deployCommand) watch(ctx context.Context, c *client.Client) {
	ctx, stop := interruptible(ctx)
	defer stop()
	for ctx.Err() == nil {
		start, read := time.Now(), &watch.Files{}
		all, err := d.plan(ctx, read)
		current, outdate := context.WithCancel(ctx)
		var deploying sync.WaitGroup
		deploying.Go(func() {
			if err == nil {
				err = d.deploy(current, c, all, start)
			}
			if current.Err() != nil {
				return
			} else if err != nil {
				say("hotpin: %v", err)
			}
			say("Watching for changes; Ctrl-C stops.")
		})
		changed := read.AwaitChange(ctx)
		outdate()
		if deploying.Wait(); changed != "" {
			say("\n%s has changed", changed)
		}
	}
}

// deployments returns what FILE.py, FILE.py:NAME or PROGRAM[:NAME] stands for, with a path from dir.
func deployments(ctx context.Context, dir, code string, read *watch.Files) (all []client.Deployment, main *client.Deployment, err error) {
	file, symbol := code, ""
	if colon := strings.LastIndexByte(code, ':'); colon > 0 && !strings.Contains(code[colon:], "/") && !client.IsPython(code) {
		file, symbol = code[:colon], code[colon+1:]
	}
	if !filepath.IsAbs(file) {
		file = filepath.Join(dir, file)
	}
	read.AddBundle(bundle.Source{Root: filepath.Dir(file), Entry: filepath.Base(file), Alone: !client.IsPython(file)})
	var declared []*pb.Function
	if client.IsPython(file) {
		if declared, err = interpreter.Describe(ctx, file, symbol); err != nil {
			return nil, nil, err
		}
		if declared == nil && symbol == "" {
			return nil, nil, fmt.Errorf("nothing in %s is marked with @hotpin.function; mark what to deploy, or name a function or class, as in hello.py:greet", file)
		}
	}
	for _, f := range declared {
		d := client.Deployment{Name: f.Name, Symbol: f.Symbol, Options: f.Options, Dag: f.Dag}
		if f.Dag == nil {
			d.File = filepath.Join(filepath.Dir(file), f.File)
		}
		all = append(all, d)
	}
	if all == nil {
		all = []client.Deployment{{File: file, Symbol: symbol}}
	}
	if symbol != "" || len(all) == 1 {
		main = &all[len(all)-1] // A DAG comes after its functions.
	}
	return all, main, nil
}

func announceDeployed(deployed *pb.Deployed, took time.Duration) {
	note(deployed.Notes)
	warn(deployed.Warnings)
	for _, f := range deployed.Functions {
		what := "on " + f.Options.PythonOrDefault()
		if f.Dag != nil {
			what = "a DAG of " + english.Plural(len(f.Dag.Steps), "step", "")
		} else if f.Program {
			what = "the program " + f.File
		}
		say("%s is ready: version %d, %s, in %s", f.Name, f.Version, what, took.Round(time.Millisecond))
	}
}

func newRollback() *cobra.Command {
	return &cobra.Command{
		Use:     "rollback NAME",
		Short:   "Return a function to the version before its present one",
		Long:    "Deploy again the code and options that the present version replaced, under a new number. A second rollback undoes the first.",
		Example: "  hotpin rollback greet",
		Args:    takes(1, 1),
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			start := time.Now()
			deployed, err := busy("rolling back "+args[0], func() (*pb.Deployed, error) { return c.Rollback(ctx, args[0]) })
			if err == nil {
				announceDeployed(deployed, time.Since(start))
			}
			return err
		}),
	}
}

func newDelete() *cobra.Command {
	return &cobra.Command{
		Use:     "delete NAME",
		Short:   "Remove a function and its replicas",
		Example: "  hotpin delete greet",
		Args:    takes(1, 1),
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			if err := c.Delete(ctx, args[0]); err != nil {
				return err
			}
			say("%s is deleted", args[0])
			return nil
		}),
	}
}
