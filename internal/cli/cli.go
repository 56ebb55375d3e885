// Package cli is the hotpin command. Results go to standard output, and all else to standard error.
package cli

//go:generate go test -run TestTheReferenceIsCurrent -update .

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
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
		Version:       thisBuild().String(),
		Args:          takes(0, 0),
		RunE:          showHelp,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(explainFlagError)
	root.SetVersionTemplate("{{.Version}}\n")
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	group("Run a cluster", newUp(), newDown(), newStatus(), newDashboard(), newEvents(), newNodes(), newDrain(), newBackup(), newRestore(), newBench())
	group("Use functions", newDeploy(), newCall(), newMap(), newLogs(), newRollback(), newDelete(), newKV())
	group("Understand scaling", newExplain(), newTrace(), newSimulate(), newTopology())
	group("Run jobs", newSubmit(), newResult(), newCancel(), newJobs())
	var members []*cobra.Command
	for _, m := range newMembers() {
		members = append(members, m.command())
	}
	group("Run one member", append(members, newAllocator(), newPing())...)
	const help = "Get help"
	group(help, newDoctor(), newVersion())
	root.AddCommand(newBenchEcho())
	addCompletion(root, help)
	addHelp(root, help)
	return root
}

// connected returns a command's action, which runs with a client of the cluster.
func connected(run func(ctx context.Context, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		config, err := client.Discover()
		if err != nil {
			return err
		}
		c, err := client.Connect(cmd.Context(), config)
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

// busy does work that may be slow, and meanwhile shows a terminal what it is.
func busy[T any](what string, work func() (T, error)) (T, error) {
	defer console.Busy(what)()
	return work()
}

func note(notes []string) {
	for _, text := range notes {
		say("Note: %s", text)
	}
}

func warn(warnings []string) {
	for _, warning := range warnings {
		say("Warning: %s", warning)
	}
}
