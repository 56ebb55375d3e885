package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/interpreter"
	pb "github.com/hotpin/hotpin/messages"
)

func newDeploy() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "deploy FILE.py:NAME | FILE.py | PROGRAM | hotpin.yaml",
		Short: "Deploy a function, all that a file marks, or an application",
		Long: `Deploy a Python function or class, all that a file marks with @hotpin.function and
@hotpin.dag, a program that speaks the worker protocol, or an application.

A Python file's folder goes with it and is the working directory, less hidden files,
virtual environments and what .hotpinignore names. The command returns once each
function has a ready replica. If one does not load, nothing changes. Flags apply to
each function, and override its own options.`,
		Example: "  hotpin deploy examples/hello.py:greet\n  hotpin deploy model.py:Classifier --name classify --gpus 1 --min-replicas 1",
		Args:    takes(1, 1),
	}
	cmd.Flags().SortFlags = false
	name := cmd.Flags().String("name", "", "what callers call it (default NAME)")
	options := newOptionFlags(".")
	cmd.Flags().AddFlagSet(options.FlagSet)
	cmd.RunE = connected(func(ctx context.Context, c *client.Client, args []string) (err error) {
		start := time.Now()
		var all []client.Deployment
		var main *client.Deployment
		if info, err := os.Stat(args[0]); err == nil && info.IsDir() {
			args[0] = filepath.Join(args[0], "hotpin.yaml")
		}
		if slices.Contains([]string{".yaml", ".yml"}, strings.ToLower(filepath.Ext(args[0]))) {
			all, err = readApplication(ctx, args[0])
		} else {
			all, main, err = deployments(ctx, "", args[0])
		}
		switch {
		case err != nil:
			return err
		case *name != "" && main == nil:
			return errors.New("--name is for one function; name it as FILE.py:NAME, or set each one's name in the file")
		case *name != "":
			main.Name = *name
		}
		if err := options.override(all); err != nil {
			return err
		}
		for i := range all {
			all[i].Output = func(line *pb.LogLine) { say("%s", line.Text) }
		}
		deployed, err := c.Deploy(ctx, all...)
		if err == nil {
			announceDeployed(deployed, time.Since(start))
		}
		return err
	})
	return cmd
}

// deployments returns what FILE.py, FILE.py:NAME or PROGRAM[:NAME] stands for, with a path from dir.
func deployments(ctx context.Context, dir, code string) (all []client.Deployment, main *client.Deployment, err error) {
	file, symbol := code, ""
	if colon := strings.LastIndexByte(code, ':'); colon > 0 && !strings.Contains(code[colon:], "/") && !client.IsPython(code) {
		file, symbol = code[:colon], code[colon+1:]
	}
	if !filepath.IsAbs(file) {
		file = filepath.Join(dir, file)
	}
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
		Use:   "rollback NAME",
		Short: "Return a function to the version before its present one",
		Long:  "Deploy again the code and options that the present version replaced, under a new number. A second rollback undoes the first.",
		Args:  takes(1, 1),
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			start := time.Now()
			deployed, err := c.Rollback(ctx, args[0])
			if err == nil {
				announceDeployed(deployed, time.Since(start))
			}
			return err
		}),
	}
}

func newDelete() *cobra.Command {
	return &cobra.Command{
		Use:   "delete NAME",
		Short: "Remove a function and its replicas",
		Args:  takes(1, 1),
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			if err := c.Delete(ctx, args[0]); err != nil {
				return err
			}
			say("%s is deleted", args[0])
			return nil
		}),
	}
}
