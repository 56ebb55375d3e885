package cli

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hotpin/hotpin/executor/cpu/allocate"
	"github.com/hotpin/hotpin/executor/cpu/allocate/remote"
	"github.com/hotpin/hotpin/internal/cli/config"
	"github.com/hotpin/hotpin/internal/cli/config/https"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/host/shutdown"
)

// allocatorFlag declares --allocator, whose default is the first of names. It returns the function that gives the chosen allocator.
func allocatorFlag(flags *pflag.FlagSet, names ...string) func() (allocate.Allocator, error) {
	var name string
	setting.Choice(flags, &name, "allocator", "the `method` that chooses dedicated CPUs", names...)
	return func() (allocate.Allocator, error) {
		err := setting.CheckChoices(flags)
		return config.Allocators[name], err
	}
}

func newAllocator() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "allocator",
		Short:   "Serve an allocator of CPUs, for --allocator remote",
		Long:    "Serve an allocator of CPUs over HTTP. Its token is $HOTPIN_ALLOCATOR_TOKEN, or else follows from the cluster's.",
		Example: "  hotpin allocator &\n  hotpin up -d --allocator remote --allocator-url http://127.0.0.1:7479",
		Args:    takes(0, 0),
	}
	address := cmd.Flags().String("listen", "127.0.0.1:7479", "its HTTP `address`")
	choice := allocatorFlag(cmd.Flags(), "optimal", "greedy")
	var web https.Settings
	web.Declare(cmd.Flags())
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
		listener, tlsConfig, err := web.Listen(*address, "--listen")
		if err != nil {
			return err
		}
		server := &http.Server{Handler: remote.Handler(allocator, home.AllocatorToken(token)), ReadTimeout: allocate.Timeout, IdleTimeout: time.Minute}
		stopped, _ := shutdown.OnSignals(cmd.Context(), 0) // An executor whose request is cut short falls back on the greedy allocator.
		defer context.AfterFunc(stopped, func() { _ = server.Close() })()
		port := net.Listener(listener)
		if tlsConfig != nil {
			port = tls.NewListener(port, tlsConfig)
		}
		say("The allocator is at %s%s", web.Scheme(), port.Addr())
		if err := server.Serve(port); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	}
	return cmd
}
