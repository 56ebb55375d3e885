package cli

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/cli/config"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

func newPing() *cobra.Command {
	const timeout = 5 * time.Second
	return &cobra.Command{
		Use:     "ping ADDRESS",
		Short:   "Ask one member whether it is ready for work",
		Long:    "Exit 0 if the member at a ZeroMQ address has joined its cluster and is not draining. It is for health checks.",
		Example: "  hotpin ping " + config.DefaultScheduler,
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			token := os.Getenv("HOTPIN_TOKEN")
			if token == "" {
				cluster, err := client.Discover()
				if err != nil {
					return err
				}
				token = cluster.Token
			}
			network, err := transport.New(token, config.Log{}.Logger())
			if err != nil {
				return err
			}
			defer network.Close()
			ctx, cancel := context.WithTimeoutCause(cmd.Context(), timeout, fmt.Errorf("%s did not answer within %s", args[0], timeout))
			defer cancel()
			peer, err := network.Dial(ctx, args[0], transport.Handler{})
			if err == nil {
				_, err = peer.Request(ctx, &pb.Message{Body: &pb.Message_Hello{Hello: &pb.Hello{}}})
			}
			return err
		},
	}
}
