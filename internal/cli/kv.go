package cli

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/cli/terminal"
)

func newKV() *cobra.Command {
	set := &cobra.Command{
		Use: "set [flags] KEY VALUE", Short: "Store JSON, a string, or with @FILE bytes", Args: takes(2, 2),
		Example: "  hotpin kv set threshold 0.8\n  hotpin kv set --ttl 1h weights @weights.bin",
	}
	ttl := set.Flags().Duration("ttl", 0, "forget it after this long (default never)")
	set.Flags().SetInterspersed(false) // So that -5 is a value.
	set.RunE = connected(func(ctx context.Context, c *client.Client, args []string) error {
		value, err := parseArgument(args[1])
		if err != nil {
			return err
		}
		return c.Store().Set(ctx, args[0], value, *ttl)
	})
	kv := &cobra.Command{
		Use:     "kv",
		Short:   "Use the key-value store that functions share",
		Example: "  hotpin kv set threshold 0.8\n  hotpin kv get threshold",
		Args:    takes(0, 0),
		RunE:    showHelp,
	}
	kv.AddCommand(set, &cobra.Command{
		Use: "get KEY", Short: "Print a value", Example: "  hotpin kv get threshold", Args: takes(1, 1),
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			return printResult(c.Store().Get(ctx, args[0]))
		}),
	}, &cobra.Command{
		Use: "delete KEY", Short: "Remove a key, if it is there", Example: "  hotpin kv delete threshold", Args: takes(1, 1),
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			return c.Store().Delete(ctx, args[0])
		}),
	}, &cobra.Command{
		Use: "list [PREFIX]", Short: "Print the keys, in order", Example: "  hotpin kv list models/", Args: takes(0, 1),
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			screen := terminal.Of(os.Stdout)
			for key, err := range c.Store().Keys(ctx, strings.Join(args, "")) {
				if err == nil {
					_, err = fmt.Println(screen.Safe(key))
				}
				if err != nil {
					return err
				}
			}
			return nil
		}),
	})
	return kv
}
