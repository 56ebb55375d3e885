package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
)

func newExplain() *cobra.Command {
	return inspecting(
		&cobra.Command{Use: "explain NAME", Short: "Say why a function has the replicas that it has", Args: takes(1, 1)},
		func(ctx context.Context, c *client.Client, args []string) ([]*pb.Explanation, error) {
			explanation, err := c.Explain(ctx, args[0])
			return []*pb.Explanation{explanation}, err
		},
		func(w io.Writer, explanations []*pb.Explanation) { showExplanation(w, explanations[0]) },
	)
}

func showExplanation(w io.Writer, e *pb.Explanation) {
	if e.Steps != nil {
		fmt.Fprintf(w, "%s is a DAG, and each of its functions scales on its own.\n", e.Function)
		for _, step := range e.Steps {
			fmt.Fprintln(w)
			showExplanation(w, step)
		}
		return
	}
	fmt.Fprintf(w, "%s has %s, under the %s policy.\n", e.Function, english.Plural(int(e.Replicas), "replica", ""), e.Policy)
	table(w, [][]string{
		{"Measured:", strings.Join(e.Measured, "; ")},
		{"Wanted:", fmt.Sprintf("%d, because %s", e.Wanted, e.Reason)},
		{"Limit:", cmp.Or(e.Limit, "none")},
		{"Next:", e.Next},
	})
}
