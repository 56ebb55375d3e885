package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/cli/terminal"
	"github.com/hotpin/hotpin/internal/cli/view"
	pb "github.com/hotpin/hotpin/messages"
)

func newKeys() *cobra.Command {
	keys := &cobra.Command{
		Use:     "keys",
		Short:   "Manage the keys that can call only some functions",
		Example: "  hotpin keys create shop --allow resize,score\n  hotpin keys revoke shop",
		Args:    takes(0, 0),
		RunE:    showHelp,
	}
	keys.AddCommand(newCreateKey(), newListKeys(), &cobra.Command{
		Use:     "revoke KEYNAME",
		Short:   "Remove a key, and end its requests",
		Long:    "Remove a key. Within a second, every scheduler refuses it and ends its requests.\nThe jobs that it has submitted still run.",
		Example: "  hotpin keys revoke shop",
		Args:    takes(1, 1),
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			err := c.AccessKeys().Revoke(ctx, args[0])
			if err == nil {
				say("%s is revoked", args[0])
			}
			return err
		}),
	})
	return keys
}

func newCreateKey() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create NEWKEY --allow FUNCTION,...",
		Short: "Print a new key",
		Long: `Print a new key, which can call only the given functions and their methods, and only over
HTTP. The cluster stores a hash of it, so it cannot be shown again.`,
		Example: "  hotpin keys create shop --allow resize,score",
		Args:    takes(1, 1),
	}
	allow := cmd.Flags().StringSlice("allow", nil, "the `functions` and DAGs that it may call, separated by commas")
	cmd.RunE = connected(func(ctx context.Context, c *client.Client, args []string) error {
		if len(*allow) == 0 {
			return errors.New("say which functions the key may call, as in --allow resize,score")
		}
		secret, err := c.AccessKeys().Create(ctx, args[0], *allow...)
		if err != nil {
			return err
		}
		if _, err := fmt.Println(secret); err != nil {
			return err
		}
		say(`%s can call %s. Send it as "Authorization: Bearer KEY". It cannot be shown again.`, args[0], strings.Join(*allow, ", "))
		warnOfUndeployed(ctx, c, *allow)
		return nil
	})
	return cmd
}

// warnOfUndeployed catches a misspelt name. That is no error, since a key may be made before its function is deployed.
func warnOfUndeployed(ctx context.Context, c *client.Client, names []string) {
	status, err := c.Status(ctx)
	if err != nil { // The key works all the same.
		return
	}
	deployed := namesOf(status.GetFunctions())
	for _, name := range names {
		if !slices.Contains(deployed, name) {
			warn([]string{pb.NotFound(name, deployed).Message})
		}
	}
}

func newListKeys() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "Show each key's name, age and functions", Example: "  hotpin keys list", Args: takes(0, 0)}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = connected(func(ctx context.Context, c *client.Client, _ []string) error {
		keys, err := c.AccessKeys().List(ctx)
		if err != nil {
			return err
		}
		type shown struct {
			Name    string    `json:"name"`
			Allow   []string  `json:"allow"`
			Created time.Time `json:"created"`
		}
		report := make([]shown, len(keys))
		for i, key := range keys {
			report[i] = shown{key.Name, key.Allow, key.Created.AsTime()}
		}
		return printReport(*asJSON, report, func(page *terminal.Page) { view.AccessKeys(page, keys) })
	})
	return cmd
}
