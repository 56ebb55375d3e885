package cli

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/cli/config/application"
	"github.com/hotpin/hotpin/internal/cli/terminal"
	"github.com/hotpin/hotpin/internal/cli/view"
	"github.com/hotpin/hotpin/internal/cli/watch"
	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/code/project"
	"github.com/hotpin/hotpin/internal/code/upload"
	pb "github.com/hotpin/hotpin/messages"
)

func newDeploy() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "deploy FILE.py[:NAME] | MODULE[:NAME] | PROGRAM | hotpin.yaml",
		Short: "Deploy a function, all that a file marks, or an application",
		Long: `Deploy a Python function or class, all that a file or a module marks with
@hotpin.function and @hotpin.dag, a program that speaks the worker protocol, or an
application.

A Python file's folder goes with it, and so does the whole project of a module in a
package. That copy is the working directory. It lacks hidden files, virtual environments
and what .gitignore and .hotpinignore name. Only files that the cluster lacks are sent.
Flags apply to each function, and override its own options.

The command returns once each function has a ready replica. If one does not load, none
is deployed and earlier versions go on serving. With no earlier version, that one is
listed as failed and its calls get the error. Either way its version number is spent.`,
		Example: `  hotpin deploy examples/hello.py:greet
  hotpin deploy shop.model:Classifier --name classify --gpus 1 --min-replicas 1
  hotpin deploy --canary 10% examples/hello.py:greet
  hotpin deploy --dry-run src/shop/model.py
  hotpin deploy --watch hotpin.yaml`,
		Args: takes(1, 1),
	}
	target := application.Target{Options: application.NewOptions(".")}
	cmd.Flags().SortFlags = false
	watching := cmd.Flags().BoolP("watch", "w", false, "deploy again whenever one of its files changes, until Ctrl-C")
	isDryRun := cmd.Flags().Bool("dry-run", false, "list the files that would be sent and those left out, and deploy nothing")
	cmd.MarkFlagsMutuallyExclusive("watch", "dry-run")
	cmd.Flags().StringVar(&target.Name, "name", "", "what callers call it (default NAME)")
	cmd.Flags().Var(&target.Canary, "canary", "give the new version only this share of the calls, such as 10%, until it is promoted")
	cmd.Flags().AddFlagSet(target.Options.Flags)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		target.Path = args[0]
		if info, err := os.Stat(target.Path); err == nil && info.IsDir() {
			target.Path = filepath.Join(target.Path, "hotpin.yaml")
		}
		if *isDryRun {
			return dryRun(cmd.Context(), target)
		}
		return connected(func(ctx context.Context, c *client.Client, _ []string) error {
			if *watching {
				deployOnChange(ctx, c, target)
				return nil
			}
			start := time.Now()
			plan, err := planDeploy(ctx, target, nil)
			if err != nil {
				return err
			}
			return deploy(ctx, c, target, plan, start)
		})(cmd, args)
	}
	return cmd
}

// planDeploy returns what there is to deploy, and adds the files that it depends on to watched.
func planDeploy(ctx context.Context, target application.Target, watched *watch.Files) (*project.Plan, error) {
	defer console.Busy("reading " + target.Path)()
	cluster, err := client.Discover()
	// With no cluster this is a dry run, which plans for the local cluster that `hotpin up` would start.
	return target.Plan(ctx, cluster.Local || err != nil, watched, note)
}

func dryRun(ctx context.Context, target application.Target) error {
	plan, err := planDeploy(ctx, target, nil)
	if err == nil {
		err = plan.List()
	}
	if err != nil {
		return err
	}
	for _, b := range plan.Bundles {
		view.ListBundle(os.Stdout, b)
		warn(b.Warnings())
	}
	say("Nothing was deployed, since this is a dry run.")
	return nil
}

func deploy(ctx context.Context, c *client.Client, target application.Target, plan *project.Plan, start time.Time) error {
	_, err := busy("listing the files of "+target.Path, func() (any, error) { return nil, plan.List() })
	if err != nil {
		return err
	}
	for _, b := range plan.Bundles {
		say("%s", view.SummarizeBundle(b))
		warn(b.Warnings())
	}
	if err := uploadBundles(ctx, c, plan); err != nil {
		return err
	}
	deployed, err := busy("deploying "+target.Path, func() (*pb.Deployed, error) {
		for _, f := range plan.Deploy.Functions {
			if f.Dag == nil {
				defer c.FollowNextVersion(ctx, f.Name, func(line *pb.LogLine) { say("%s", line.Text) })()
			}
		}
		return c.DeployBundles(ctx, plan.Deploy, nil)
	})
	if err == nil {
		announceDeployed(deployed, time.Since(start))
	}
	return err
}

func uploadBundles(ctx context.Context, c *client.Client, plan *project.Plan) error {
	uploader := &upload.Uploader{Store: c, CacheDir: home.Hashes()}
	if terminal.Of(os.Stderr).Redraws {
		uploader.Progress = &upload.Progress{}
		defer console.Follow(func() string { return view.UploadBar(uploader.Progress.Now()) })()
	}
	err := plan.Upload(ctx, uploader)
	if err == nil && uploader.Spared >= 1<<20 {
		say("  the cluster already had %s of that", humanize.IBytes(uint64(uploader.Spared)))
	}
	return err
}

// deployOnChange deploys at each change. It abandons a version that is still loading, since the change may be what lets it load.
func deployOnChange(ctx context.Context, c *client.Client, target application.Target) {
	ctx, stop := interruptible(ctx)
	defer stop()
	for ctx.Err() == nil {
		start, watched := time.Now(), &watch.Files{}
		plan, err := planDeploy(ctx, target, watched)
		current, cancel := context.WithCancel(ctx)
		var deploying sync.WaitGroup
		deploying.Go(func() {
			if err == nil {
				err = deploy(current, c, target, plan, start)
			}
			if current.Err() != nil {
				return
			} else if err != nil {
				say("hotpin: %v", err)
			}
			say("Watching for changes; Ctrl-C stops.")
		})
		changed := watched.AwaitChange(ctx)
		cancel()
		deploying.Wait()
		if changed != "" {
			say("\n%s has changed", changed)
		}
	}
}

func announceDeployed(deployed *pb.Deployed, took time.Duration) {
	for _, text := range deployed.Notes {
		note(text)
	}
	warn(deployed.Warnings)
	for _, f := range deployed.Functions {
		what := "on " + f.Options.PythonOrDefault()
		if f.Dag != nil {
			what = "a DAG of " + english.Plural(len(f.Dag.Steps), "step", "")
		} else if f.Program {
			what = "the program " + f.File
		} else if methods := f.Options.MethodNames(); methods != nil {
			what += ", with " + english.PluralWord(len(methods), "the method ", "the methods ") + english.WordSeries(methods, "and")
		}
		say("%s is ready: version %d, %s, in %s", f.Name, f.Version, what, took.Round(time.Millisecond))
		if f.IsCanary() {
			say("It is a canary, with %s of the calls. `hotpin status` compares it; `hotpin promote %s` gives it all, and `hotpin rollback %[2]s` withdraws it.", pb.FormatShare(f.CanaryShare), f.Name)
		}
	}
}

func newDelete() *cobra.Command {
	return &cobra.Command{
		Use:     "delete NAME",
		Short:   "Remove a function and its replicas, and cancel its waiting jobs",
		Example: "  hotpin delete greet",
		Args:    takes(1, 1),
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			jobs, err := c.DeleteFunction(ctx, args[0])
			if err != nil {
				return err
			}
			say("%s is deleted", args[0])
			if jobs.GetChanged()+jobs.GetRunning() > 0 {
				say("%s", describeCancelled(jobs))
			}
			return nil
		}),
	}
}
