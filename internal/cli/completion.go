package cli

import (
	"context"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
)

const (
	// completionPatience is all that somebody who pressed Tab will wait for a cluster that does not answer.
	completionPatience = 2 * time.Second
	mostKeysOffered    = 1000
)

// plainWord needs no quoting, so that no shell can take a key that somebody stored for a command.
var plainWord = regexp.MustCompile(`^[\pL\pN_./:@%+,-]+$`)

// liveNames lists what a placeholder in a usage line may stand for. One that fails offers nothing.
var liveNames = map[string]func(ctx context.Context, c *client.Client, prefix string) []string{
	"NAME": func(ctx context.Context, c *client.Client, _ string) []string {
		status, _ := c.Status(ctx)
		return namesOf(status.GetFunctions())
	},
	"MEMBER": func(ctx context.Context, c *client.Client, _ string) []string {
		status, _ := c.Status(ctx)
		return namesOf(status.GetMembers())
	},
	"POOL": func(ctx context.Context, c *client.Client, _ string) []string {
		nodes, _ := c.Nodes(ctx)
		return namesOf(nodes.GetPools())
	},
	"NODE": func(ctx context.Context, c *client.Client, _ string) []string {
		nodes, _ := c.Nodes(ctx)
		return namesOf(nodes.GetNodes())
	},
	"KEY": func(ctx context.Context, c *client.Client, prefix string) (keys []string) {
		for key, err := range c.Store().Keys(ctx, prefix) {
			if err != nil || len(keys) == mostKeysOffered {
				break
			}
			keys = append(keys, key)
		}
		return keys
	},
}

func namesOf[N interface{ GetName() string }](all []N) (names []string) {
	for _, named := range all {
		names = append(names, named.GetName())
	}
	return names
}

// addCompletion adds the command that prints the shells' scripts, and has every command answer them.
func addCompletion(root *cobra.Command, group string) {
	root.SetCompletionCommandGroupID(group)
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"}) // It has just been added.
	completion.Short, completion.Long = "Print a shell's script for completing with Tab",
		"Print the script with which a shell completes commands, flags, and the names of the running cluster's functions, members, pools and keys. Bash needs its bash-completion package."
	completion.Args, completion.RunE = takes(0, 0), showHelp
	for _, shell := range completion.Commands() {
		shell.Example = map[string]string{
			"bash": "  source <(hotpin completion bash)", "zsh": "  source <(hotpin completion zsh)", "fish": "  hotpin completion fish | source",
		}[shell.Name()]
		if shell.Example == "" {
			defer completion.RemoveCommand(shell) // hotpin does not run where PowerShell does.
			continue
		}
		shell.Short, shell.Long = "Print the script for "+shell.Name(), "Print the script for "+shell.Name()+". Put the example in its start-up file."
		completion.Example = strings.TrimPrefix(completion.Example+"\n"+shell.Example, "\n")
	}
	walk(root, func(cmd *cobra.Command) {
		cmd.ValidArgsFunction = completeArgument
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if words := setting.Choices(flag); words != nil {
				completeFlag(cmd, flag.Name, words)
			}
		})
	})
}

func completeFlag(cmd *cobra.Command, name string, words []string) {
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)) // Its callers have such a flag.
}

// walk visits a command and all those beneath it that help lists.
func walk(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		if !sub.Hidden {
			walk(sub, visit)
		}
	}
}

// completeArgument goes by the placeholder that the command's usage line has in the argument's place.
func completeArgument(cmd *cobra.Command, args []string, prefix string) (offered []string, directive cobra.ShellCompDirective) {
	places := strings.Fields(strings.ReplaceAll(cmd.Use, "[flags]", ""))[1:]
	if len(places) == 0 || (len(args) >= len(places) && !strings.HasSuffix(cmd.Use, "...]")) {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	list := liveNames[strings.Trim(places[min(len(args), len(places)-1)], "[.]")]
	if list == nil {
		return nil, cobra.ShellCompDirectiveDefault
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionPatience)
	defer cancel()
	cmd.SetContext(ctx)
	_ = connected(func(ctx context.Context, c *client.Client, _ []string) error { // The prompt is no place for an error.
		for _, name := range list(ctx, c, prefix) {
			if strings.HasPrefix(name, prefix) && plainWord.MatchString(name) {
				offered = append(offered, name)
			}
		}
		return nil
	})(cmd, nil)
	return offered, cobra.ShellCompDirectiveNoFileComp
}
