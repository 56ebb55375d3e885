package cli

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/base/limit"
	"github.com/hotpin/hotpin/internal/base/textfile"
	"github.com/hotpin/hotpin/internal/cli/terminal"
	"github.com/hotpin/hotpin/internal/cli/view"
	pb "github.com/hotpin/hotpin/messages"
)

func newSecret() *cobra.Command {
	secret := &cobra.Command{
		Use:     "secret",
		Short:   "Keep the passwords that functions get as variables",
		Example: "  hotpin secret set API_KEY\n  hotpin deploy app.py:ask --secrets API_KEY",
		Args:    takes(0, 0),
		RunE:    showHelp,
	}
	secret.AddCommand(&cobra.Command{
		Use:   "set SECRET",
		Short: "Store a value from standard input",
		Long: "Store a value from standard input, and wait until the replicas that have the old one are replaced.\n" +
			"A terminal does not show what is typed. One line loses its line ending, and several, as from `< key.pem`, are kept as they are.",
		Example: "  hotpin secret set API_KEY",
		Args:    takes(1, 1),
		RunE:    connected(setSecret),
	}, withView(
		&cobra.Command{Use: "list", Short: "Show the secrets' names, and which functions use each", Example: "  hotpin secret list", Args: takes(0, 0)},
		func(ctx context.Context, c *client.Client, _ []string) (*pb.SecretList, error) { return c.Secrets(ctx) },
		view.Secrets,
	), &cobra.Command{
		Use: "delete SECRET", Short: "Remove a secret that no function uses", Example: "  hotpin secret delete API_KEY", Args: takes(1, 1),
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			err := c.DeleteSecret(ctx, args[0])
			if err == nil {
				say("%s is deleted", args[0])
			}
			return err
		}),
	})
	return secret
}

func setSecret(ctx context.Context, c *client.Client, args []string) (err error) {
	name, value := args[0], ""
	if err := pb.ValidateSecretName(name); err != nil {
		return err
	}
	if terminal.Of(os.Stdin).IsTerminal() {
		value, err = terminal.AskHidden("Value of " + name + ": ")
	} else {
		value, err = readSecret(os.Stdin)
	}
	if err != nil {
		return fmt.Errorf("%s was not set: %w", name, err)
	}
	if _, err = busy("setting "+name, func() (any, error) { return nil, c.SetSecret(ctx, name, value) }); err != nil {
		return err
	}
	if strings.ContainsAny(value, "\r\n") {
		note("the value has several lines, which are kept as they are")
	} else if value != strings.TrimSpace(value) {
		note("the value begins or ends with white space, which is kept")
	}
	say("%s is set", name)
	return nil
}

// readSecret returns the value in a file or a pipe. A single line loses the line ending that echo or an
// editor added. Several lines keep all of theirs, since some readers of a key file need the last.
func readSecret(input io.Reader) (string, error) {
	data, err := io.ReadAll(io.LimitReader(input, 4*limit.SecretBytes)) // That much is over the limit in any encoding.
	if err != nil {
		return "", err
	}
	if decoded, guessed := textfile.Decode(bytes.NewReader(data)); !guessed { // A guess could corrupt a binary key, so that is left to be refused.
		data, err = io.ReadAll(decoded)
	}
	lines := bytes.FieldsFunc(data, func(r rune) bool { return r == '\r' || r == '\n' })
	if lines = slices.DeleteFunc(lines, func(line []byte) bool { return len(bytes.TrimSpace(line)) == 0 }); len(lines) <= 1 {
		data = bytes.Join(lines, nil)
	}
	return string(data), err
}
