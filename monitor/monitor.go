// Package monitor is the only tier that decides. It tracks members, runs the
// replica policy, sends pins and unpins, and broadcasts departures. It is off
// the call path, and holds nothing that it cannot rebuild from storage and from
// the members' reports, except its history of events and output.
//
// All of its state is in [core], which one goroutine drives with messages and
// the time. The core never waits: each request that it sends has a callback.
package monitor

import (
	"context"
	"time"

	"github.com/hotpin/hotpin/internal/member"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// longestSleep is how long the core goes without a look at its deadlines.
const longestSleep = member.ReportInterval

// Config is a monitor's settings.
type Config struct {
	member.Config
	// HeartbeatTimeout is how long a member may be silent before it is declared lost.
	HeartbeatTimeout time.Duration
}

// input is a message from a peer or, with none, the peer's disconnect.
type input struct {
	from    *transport.Peer
	message *pb.Message
}

// Run serves until the monitor is asked to drain or ctx ends.
func Run(ctx context.Context, config Config) error {
	defer config.Network.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	c := newCore(config.Identity(pb.Monitor), config.HeartbeatTimeout, config.Log, time.Now())
	inbox := make(chan input, 1024)
	enqueue := func(from *transport.Peer, m *pb.Message) {
		select {
		case inbox <- input{from, m}:
		case <-ctx.Done():
		}
	}
	handler := transport.Handler{Message: enqueue, Disconnect: func(p *transport.Peer) { enqueue(p, nil) }}
	if err := config.Network.Serve(config.Listener, handler); err != nil {
		return err
	}
	config.Log.WithField("address", c.self.Address).Info("monitor started")

	wake := time.NewTimer(longestSleep)
	defer wake.Stop()
	for {
		select {
		case in := <-inbox:
			c.advance(time.Now())
			c.take(in)
			for range len(inbox) { // One plan serves all that has come.
				c.take(<-inbox)
			}
		case <-wake.C:
			c.advance(time.Now())
		case <-config.Drain:
			return nil
		case <-ctx.Done():
			return nil
		}
		c.act()
		wake.Reset(c.sleep())
	}
}

func (c *core) take(in input) {
	if in.message == nil {
		c.disconnected(in.from)
	} else if !c.handle(in.from, in.message) {
		in.from.Refuse(in.message, pb.Monitor)
	}
}
