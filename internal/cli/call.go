package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/cli/terminal"
	pb "github.com/hotpin/hotpin/messages"
)

func newCall() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "call [flags] NAME [ARG...]",
		Short: "Call a function and print its result",
		Long: `Call a function or a DAG, and print its result as JSON, or as it is if it is bytes.
A generator's items are printed as they come. For a class's method, NAME is FUNCTION/METHOD.

An argument is JSON, or else a string. @FILE sends a file's bytes, and @- those
of standard input. Flags go before NAME.`,
		Example: "  hotpin call greet world\n  hotpin call resize @photo.jpg '{\"width\": 200}' > small.jpg",
		Args:    takes(1, -1),
	}
	var request client.Request
	cmd.Flags().DurationVar(&request.Timeout, "timeout", 0, "cancel it after this long, counting time in the queue (default no limit)")
	cmd.Flags().StringVar(&request.Key, "key", "", "calls with the same routing `key` go to the same replica, unless it is overloaded")
	cmd.Flags().StringVar(&request.StoreAs, "store-as", "", "also store the result under this `key`")
	cmd.Flags().SetInterspersed(false) // So that -5 is an argument.
	cmd.RunE = connected(func(ctx context.Context, c *client.Client, words []string) error {
		args, err := parseArguments(words[1:])
		if err != nil {
			return err
		}
		for _, word := range words[1:] {
			if name, _, _ := strings.Cut(word, "="); strings.HasPrefix(name, "--") && cmd.Flags().Lookup(name[2:]) != nil {
				warn([]string{word + " is sent as an argument; to use it as a flag, put it before " + words[0]})
			}
		}
		request.Function = words[0]
		for result, err := range c.Stream(ctx, request, args...) {
			if err := printResult(result, err); err != nil {
				return err
			}
		}
		return nil
	})
	return cmd
}

func printResult(result client.Result, err error) error {
	if err != nil {
		return err
	}
	if result.Codec == pb.Pickle {
		return errors.New("the value is a pickle, which only Python can read; read it from Python, or have Python store or return JSON or bytes")
	}
	if result.Codec == pb.JSON {
		result.Data = append(result.Data, '\n')
	}
	if screen := terminal.Of(os.Stdout); screen.IsTerminal() {
		result.Data = []byte(screen.Safe(string(result.Data)))
	}
	_, err = os.Stdout.Write(result.Data)
	return err
}

func parseArguments(words []string) (args []any, err error) {
	args = make([]any, len(words))
	for i, word := range words {
		if args[i], err = parseArgument(word); err != nil {
			return nil, fmt.Errorf("argument %d: %w", i+1, err)
		}
	}
	return args, nil
}

func parseArgument(word string) (any, error) {
	if path, ok := strings.CutPrefix(word, "@"); ok {
		file, err := openInput(path)
		if err != nil {
			return nil, fmt.Errorf(`%w; for a string that starts with @, write '"%s"'`, err, word)
		}
		defer file.Close()
		return io.ReadAll(file)
	}
	if !utf8.ValidString(word) {
		return nil, errors.New("it is not UTF-8; send bytes from a file, with @FILE")
	}
	if json.Valid([]byte(word)) {
		return json.RawMessage(word), nil
	}
	return word, nil
}

// openInput opens a file, or standard input for "-".
func openInput(path string) (*os.File, error) {
	if path == "-" {
		return os.Stdin, nil
	}
	return os.Open(path)
}
