package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/cli/mapinput"
	"github.com/hotpin/hotpin/internal/cli/terminal"
	pb "github.com/hotpin/hotpin/messages"
)

// maxFullErrors is how many failed lines get their whole error. The rest get its first line.
const maxFullErrors = 3

func newMap() *cobra.Command {
	var options mapinput.Options
	cmd := &cobra.Command{
		Use:   "map NAME FILE",
		Short: "Call a function on each line of a JSON Lines or CSV file",
		Long: `Call a function once for each line of FILE (- is standard input), many at a time,
and print the results in the same order, one a line. Blank lines are skipped.

FILE is JSON Lines, unless it ends in .csv or .tsv or you pass --csv. Then each row
is an object, with the header's names. A column of numbers gives numbers, with null
for an empty cell or a marker such as N/A. Any other column gives text.

A result that is bytes is printed as a base64 string. A call that fails prints
null, its error goes to standard error, and the exit code is 1.`,
		Example: `  seq 100 | hotpin map square - > squares.jsonl
  hotpin map score customers.csv --text postcode`,
		Args: takes(2, 2),
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			file, err := openInput(args[1])
			if err != nil {
				return err
			}
			defer file.Close()
			lines, note, err := mapinput.Read(file, file.Name(), options)
			if err != nil {
				return fmt.Errorf("%s: %w; no call was made", file.Name(), err)
			}
			if note != "" {
				say("%s", note)
			}
			return mapLines(ctx, c, args[0], lines)
		}),
	}
	cmd.Flags().BoolVar(&options.CSV, "csv", false, "read FILE as CSV, whatever its name")
	cmd.Flags().IntVar(&options.HeaderLine, "header-line", 0, "the line of a CSV file's header (default: the first below any title)")
	cmd.Flags().BoolVar(&options.NoHeader, "no-header", false, "the CSV file has no header, so each row is an array, and its columns are named 1, 2, ...")
	cmd.Flags().StringVar(&options.Decimal, "decimal", "", "the decimal `mark` of a CSV file, a point or a comma (default: the one that its numbers show)")
	cmd.Flags().StringSliceVar(&options.Text, "text", nil, "CSV columns to keep as text, though they look like numbers")
	return cmd
}

func mapLines(ctx context.Context, c *client.Client, function string, lines []mapinput.Line) error {
	values := func(yield func(any) bool) {
		for i := 0; i < len(lines) && yield(lines[i].Value); {
			i++
		}
	}
	bar := newProgressBar(function, len(lines))
	defer bar.Clear() //nolint:errcheck // A bar that cannot be drawn harms no result.
	sharesScreen := terminal.Of(os.Stdout).IsTerminal()
	done, failed := 0, 0
	for result, err := range c.Map(ctx, function, values) {
		line := lines[done].Number
		if err != nil && !isAboutOneCall(err) {
			return fmt.Errorf("stopped at line %d, after %d results: %w", line, done, err)
		}
		if err != nil {
			if failed++; failed > maxFullErrors {
				err = errors.New(pb.AsError(err).Headline())
			}
			_ = bar.Clear()
			say("line %d: %v", line, err)
		}
		if sharesScreen {
			_ = bar.Clear()
		}
		// The output is not buffered, so that an interrupted run keeps every result that came.
		if _, err := os.Stdout.Write(append(jsonResult(result, err), '\n')); err != nil {
			return fmt.Errorf("write the results: %w", err)
		}
		done++
		_ = bar.Add(1)
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d calls failed, and their results are null", failed, len(lines))
	}
	return nil
}

// isAboutOneCall reports whether another input might avoid an error. If not, every remaining call would get it too.
func isAboutOneCall(err error) bool {
	switch pb.AsError(err).Code {
	case pb.ErrRaised, pb.ErrRejected, pb.ErrCrashed, pb.ErrTimedOut, pb.ErrTooLarge, pb.ErrInvalid:
		return true
	default:
		return false
	}
}

func jsonResult(result client.Result, err error) []byte {
	switch {
	case err != nil:
		return []byte("null")
	case result.Codec == pb.JSON:
		return result.Data
	}
	text, _ := json.Marshal(append([]byte{}, result.Data...)) // Bytes always encode. The append keeps empty bytes from becoming null.
	return text
}

func newProgressBar(function string, total int) *progressbar.ProgressBar {
	return progressbar.NewOptions(max(total, 1),
		progressbar.OptionSetWriter(os.Stderr),
		progressbar.OptionSetVisibility(terminal.Of(os.Stderr).IsTerminal()),
		progressbar.OptionSetDescription(function),
		progressbar.OptionShowCount(),
		progressbar.OptionShowIts(),
		progressbar.OptionSetItsString("calls"),
		progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionSetRenderBlankState(true),
		progressbar.OptionClearOnFinish(),
	)
}
