package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hotpin/hotpin/executor/cores"
	"github.com/hotpin/hotpin/executor/cores/remote"
	"github.com/hotpin/hotpin/internal/drain"
	"github.com/hotpin/hotpin/internal/home"
	"github.com/hotpin/hotpin/internal/launcher"
)

var localAllocators = map[string]cores.Allocator{"greedy": cores.Greedy{}, "optimal": cores.Optimal{Budget: cores.DefaultBudget}}

// localAllocatorFlag declares --allocator, and returns the function that says which it is.
func localAllocatorFlag(flags *pflag.FlagSet, usual string) func() (cores.Allocator, error) {
	name := flags.String("allocator", usual, "greedy or optimal")
	return func() (cores.Allocator, error) {
		if allocator := localAllocators[*name]; allocator != nil {
			return allocator, nil
		}
		return nil, fmt.Errorf("--allocator (%s) must be greedy or optimal", *name)
	}
}

func newAllocator() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "allocator",
		Short:   "Serve an allocator of CPUs, for executors that have --allocator remote",
		Long:    "Serve an allocator of CPUs over HTTP. Its token is $HOTPIN_ALLOCATOR_TOKEN, or else follows from the cluster's.",
		Example: "  hotpin allocator &\n  hotpin up -d --allocator remote --allocator-url http://127.0.0.1:7479",
		Args:    takes(0, 0),
	}
	address := cmd.Flags().String("listen", "127.0.0.1:7479", "its HTTP `address`")
	choice := localAllocatorFlag(cmd.Flags(), "optimal")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		allocator, badAllocator := choice()
		dir, noHome := home.Find()
		if err := errors.Join(badAllocator, noHome); err != nil {
			return err
		}
		if err := dir.Make(); err != nil {
			return err
		}
		token, err := dir.Token()
		if err != nil {
			return err
		}
		listener, err := launcher.Listen(*address, "--listen")
		if err != nil {
			return err
		}
		server := &http.Server{Handler: remote.Handler(allocator, home.AllocatorToken(token)), ReadTimeout: cores.Patience, IdleTimeout: time.Minute}
		stopped, _ := drain.OnSignals(cmd.Context(), 0) // Greedy answers for whatever is cut.
		defer context.AfterFunc(stopped, func() { _ = server.Close() })()
		say("The allocator is at http://%s", listener.Addr())
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	}
	return cmd
}
