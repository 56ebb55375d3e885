package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/cli/terminal"
	pb "github.com/hotpin/hotpin/messages"
)

func newExplain() *cobra.Command {
	return viewing(
		&cobra.Command{Use: "explain NAME", Short: "Say why a function has the replicas that it has", Example: "  hotpin explain greet", Args: takes(1, 1)},
		func(ctx context.Context, c *client.Client, args []string) (*pb.Explanation, error) {
			return c.Explain(ctx, args[0])
		},
		showExplanation,
	)
}

func showExplanation(page *terminal.Page, e *pb.Explanation) {
	if e.Steps != nil {
		fmt.Fprintf(page, "%s is a DAG, and each of its functions scales on its own.\n", e.Function)
		for _, fact := range e.Measured {
			fmt.Fprintf(page, "%s.\n", fact)
		}
		for _, step := range e.Steps {
			fmt.Fprintln(page)
			showExplanation(page, step)
		}
		return
	}
	fmt.Fprintf(page, "%s has %s, under the %s policy.\n", e.Function, english.Plural(int(e.Replicas), "replica", ""), e.Policy)
	page.Columns([][]string{
		{"Measured:", strings.Join(e.Measured, "; ")},
		{"Wanted:", fmt.Sprintf("%d, because %s", e.Wanted, e.Reason)},
		{"Limit:", cmp.Or(e.Limit, "none")},
		{"Next:", e.Next},
	})
}
