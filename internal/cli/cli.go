// Package cli is the hotpin command: each subcommand's flags, help and action.
// Results go to standard output, and all else to standard error.
//
// The packages beneath it do the rest. config reads settings and files, boot starts members,
// and view and terminal lay out what is printed.
package cli

//go:generate go test -run TestTheReferenceIsCurrent -update .

import (
	"context"
	"encoding/json"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/cli/config"
	"github.com/hotpin/hotpin/internal/cli/terminal"
)

// Main runs the command line and returns the exit code.
func Main() int {
	if err := newRoot().Execute(); err != nil {
		say("hotpin: %v", err)
		return 1
	}
	return 0
}

func newRoot() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "hotpin",
		Short: "hotpin serves functions from warm processes, and adds replicas while they are hot.",
		Example: `  hotpin up -d
  hotpin deploy examples/hello.py:greet
  hotpin call greet world`,
		Args:          takes(0, 0),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(explainFlagError)
	// Cobra's own --version can be reworded only by a template. See writeHelp for why there is none.
	version := root.Flags().BoolP("version", "v", false, "version for hotpin")
	root.RunE = func(cmd *cobra.Command, args []string) error {
		if *version {
			return printVersion(false)
		}
		return showHelp(cmd, args)
	}
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	group("Run a cluster", newUp(), newDown(), newStatus(), newDashboard(), newEvents(), newNodes(), newDrain(), newKeys(), newBackup(), newRestore(), newBench())
	group("Use functions", newDeploy(), newCall(), newMap(), newLogs(), newVersions(), newPromote(), newRollback(), newDelete(), newKV(), newSecret())
	group("Understand scaling", newExplain(), newTrace(), newSimulate(), newTopology())
	group("Run jobs", newSubmit(), newResult(), newCancel(), newJobs())
	var members []*cobra.Command
	for _, tier := range config.Tiers {
		members = append(members, newMember(tier))
	}
	group("Run one member", append(members, newAllocator(), newPing())...)
	const help = "Get help"
	group(help, newDoctor(), newVersion())
	root.AddCommand(newBenchEcho())
	addCompletion(root, help)
	addHelp(root, help)
	return root
}

// connected returns a command's action, which connects to the cluster and calls run.
func connected(run func(ctx context.Context, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		cluster, err := client.Discover()
		if err != nil {
			return err
		}
		c, err := client.Connect(cmd.Context(), cluster)
		if err != nil {
			return err
		}
		defer c.Close()
		return run(cmd.Context(), c, args)
	}
}

var console terminal.Console

// say tells the person at the terminal something that is not a result.
func say(format string, args ...any) { console.Say(fmt.Sprintf(format, args...)) }

// busy does work that may be slow. Meanwhile a terminal shows a spinner and what.
func busy[T any](what string, work func() (T, error)) (T, error) {
	defer console.Busy(what)()
	return work()
}

// printReport prints a command's result: report as JSON if asJSON is true, and otherwise what show draws.
func printReport(asJSON bool, report any, show func(*terminal.Page)) error {
	if asJSON {
		return json.NewEncoder(os.Stdout).Encode(report)
	}
	page := terminal.NewPage()
	show(page)
	return page.Print()
}

func note(text string) { say("Note: %s", text) }

func warn(warnings []string) {
	for _, warning := range warnings {
		say("Warning: %s", warning)
	}
}
