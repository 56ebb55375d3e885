package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hotpin/hotpin/internal/base/spelling"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cli/terminal"
)

// synonyms are what other tools call our commands.
var synonyms = map[string]string{
	"start": "up", "stop": "down", "ps": "status", "ls": "status", "list": "status",
	"run": "call", "invoke": "call", "apply": "deploy", "rm": "delete", "remove": "delete", "put": "set",
}

// takes accepts from minArgs to maxArgs arguments. A negative maxArgs means no limit.
func takes(minArgs, maxArgs int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 && cmd.HasSubCommands() {
			return unknownCommand(cmd, args[0])
		} else if len(args) < minArgs || (maxArgs >= 0 && len(args) > maxArgs) {
			return fmt.Errorf("usage: %s\nFor example:\n%s", cmd.UseLine(), cmd.Example)
		}
		return nil
	}
}

func seeHelp(cmd *cobra.Command) string { return "see `" + cmd.CommandPath() + " --help`" }

func showHelp(cmd *cobra.Command, _ []string) error { return cmd.Help() }

func unknownCommand(parent *cobra.Command, word string) error {
	var names []string
	for _, cmd := range parent.Commands() {
		if !cmd.Hidden {
			names = append(names, cmd.Name())
		}
	}
	advice := seeHelp(parent)
	if meant := cmp.Or(spelling.Closest(synonyms[word], names), spelling.Closest(strings.ToLower(word), names)); meant != "" {
		advice = "did you mean `" + parent.CommandPath() + " " + meant + "`?"
	}
	return fmt.Errorf("unknown command %q; %s", word, advice)
}

func explainFlagError(cmd *cobra.Command, err error) error {
	if words := cmd.Flags().Args(); len(words) > 0 && cmd.HasSubCommands() && cmd.ValidateArgs(words) != nil { // The flag belongs to a misspelt command.
		return unknownCommand(cmd, words[0])
	}
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		err = fmt.Errorf("--%s: %w", invalid.GetFlag().Name, setting.InvalidValue(invalid.GetFlag(), invalid.GetValue()))
	}
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		var names []string
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if !flag.Hidden {
				names = append(names, flag.Name)
			}
		})
		if meant := spelling.Closest(cmp.Or(unknown.GetSpecifiedShortnames(), unknown.GetSpecifiedName()), names); meant != "" {
			return fmt.Errorf("%w; did you mean --%s?", err, meant)
		}
	}
	return fmt.Errorf("%w; %s", err, seeHelp(cmd))
}

// writeHelp prints a command's help, wrapped to fit the terminal.
//
// It must not use cobra's templates. Running any text/template stops the linker from
// dropping unused methods, which adds about 20 MB to the binary.
func writeHelp(cmd *cobra.Command, _ []string) {
	screen, flags := terminal.Of(os.Stdout), cmd.LocalFlags()
	usage := strings.Replace(cmd.UsageString(), strings.TrimSpace(flags.FlagUsages()), strings.TrimSpace(flags.FlagUsagesWrapped(screen.Width)), 1)
	fmt.Fprintf(cmd.OutOrStdout(), "%s\n\n%s", screen.Fill(cmp.Or(cmd.Long, cmd.Short)), usage)
}

// addHelp adds the command `help`, and has all help fit the terminal.
func addHelp(root *cobra.Command, group string) {
	root.SetHelpFunc(writeHelp)
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"}) // InitDefaultHelpCmd has just added it.
	help.Use, help.Short, help.Long, help.Example, help.GroupID = "help [COMMAND...]", "Describe a command", "", "  hotpin help deploy", group
	help.Args = func(_ *cobra.Command, args []string) error {
		cmd, rest, err := root.Find(args)
		if err == nil && len(rest) > 0 && cmd.HasSubCommands() {
			err = unknownCommand(cmd, rest[0])
		}
		return err
	}
}
