// Package cli is the hotpin command. Results go to standard output, and all else to standard error.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/setting"
)

// Main runs the command line and returns the exit code.
func Main() int {
	if err := newRoot().Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "hotpin:", err)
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
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
			err = fmt.Errorf("--%s: %w", invalid.GetFlag().Name, setting.Unfit(invalid.GetFlag(), invalid.GetValue()))
		}
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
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
	group("Make durable calls", newSubmit(), newResult(), newCancel())
	var members []*cobra.Command
	for _, m := range newMembers() {
		members = append(members, m.command())
	}
	group("Run one member", append(members, newAllocator(), newPing())...)
	root.AddCommand(newBenchEcho())
	return root
}

// takes accepts between least and most arguments, or with a negative most any number from least.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || (most >= 0 && len(args) > most) {
			return fmt.Errorf("usage: %s; see `%s --help`", cmd.UseLine(), cmd.CommandPath())
		}
		return nil
	}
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

// say tells the person at the terminal something that is not a result.
func say(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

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
