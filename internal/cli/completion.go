package cli

import (
	"context"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
)

const (
	// completionTimeout is how long a press of Tab waits for the cluster.
	completionTimeout = 2 * time.Second
	maxKeysOffered    = 1000
)

// isPlainWord reports whether a name needs no quoting. Only such names are offered, so that no shell can run a stored key as a command.
func isPlainWord(name string) bool {
	isSpecial := func(r rune) bool {
		return !unicode.In(r, unicode.L, unicode.N) && !strings.ContainsRune("_./:@%+,-", r)
	}
	return name != "" && !strings.ContainsFunc(name, isSpecial)
}

// liveNames has, for each placeholder of the usage lines, the function that asks the cluster what it may stand for.
// A function that fails returns nothing.
var liveNames = map[string]func(ctx context.Context, c *client.Client, prefix string) []string{
	"NAME": func(ctx context.Context, c *client.Client, _ string) []string {
		status, _ := c.Status(ctx)
		return namesOf(status.GetFunctions())
	},
	"MEMBER": func(ctx context.Context, c *client.Client, _ string) []string {
		status, _ := c.Status(ctx)
		return namesOf(status.GetMembers())
	},
	"SECRET": func(ctx context.Context, c *client.Client, _ string) []string {
		list, _ := c.Secrets(ctx)
		return namesOf(list.GetSecrets())
	},
	"POOL": func(ctx context.Context, c *client.Client, _ string) []string {
		nodes, _ := c.Nodes(ctx)
		return namesOf(nodes.GetPools())
	},
	"NODE": func(ctx context.Context, c *client.Client, _ string) []string {
		nodes, _ := c.Nodes(ctx)
		return namesOf(nodes.GetNodes())
	},
	"KEYNAME": func(ctx context.Context, c *client.Client, _ string) []string {
		keys, _ := c.AccessKeys().List(ctx)
		return namesOf(keys)
	},
	"KEY": func(ctx context.Context, c *client.Client, prefix string) (keys []string) {
		for key, err := range c.Store().Keys(ctx, prefix) {
			if err != nil || len(keys) == maxKeysOffered {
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

// addCompletion adds the command that prints the shells' scripts, and lets every command answer their queries.
func addCompletion(root *cobra.Command, group string) {
	root.SetCompletionCommandGroupID(group)
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"}) // InitDefaultCompletionCmd has just added it.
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
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)) // This fails only if cmd has no such flag.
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

// completeArgument offers values for the placeholder that the command's usage line has in the next argument's position.
func completeArgument(cmd *cobra.Command, args []string, prefix string) (offered []string, directive cobra.ShellCompDirective) {
	places := strings.Fields(strings.ReplaceAll(cmd.Use, "[flags]", ""))[1:]
	if len(places) == 0 || (len(args) >= len(places) && !strings.HasSuffix(cmd.Use, "...]")) {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	list := liveNames[strings.Trim(places[min(len(args), len(places)-1)], "[.]")]
	if list == nil {
		return nil, cobra.ShellCompDirectiveDefault
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	cmd.SetContext(ctx)
	_ = connected(func(ctx context.Context, c *client.Client, _ []string) error { // The prompt is no place for an error.
		for _, name := range list(ctx, c, prefix) {
			if strings.HasPrefix(name, prefix) && isPlainWord(name) {
				offered = append(offered, name)
			}
		}
		return nil
	})(cmd, nil)
	return offered, cobra.ShellCompDirectiveNoFileComp
}
