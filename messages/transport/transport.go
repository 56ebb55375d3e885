// Package transport carries [pb.Message] values between processes over ZeroMQ.
//
// [Network.Serve] makes a ROUTER and [Network.Dial] a DEALER. Either way the
// other end is a [Peer], which stands for one connection: its messages arrive
// in order, and once it is lost it stays lost. ZeroMQ's own reconnection is not
// used, because it would deliver calls that the sender has already given up on.
//
// Sending never blocks and is safe from any goroutine.
package transport

import (
	"fmt"
	"sync"

	zmq "github.com/pebbe/zmq4"
	"github.com/sirupsen/logrus"

	pb "github.com/hotpin/hotpin/messages"
)

// MaxFrame bounds one frame, and so every payload limit. ZeroMQ answers a
// larger frame by disconnecting, with no error for its sender.
const MaxFrame = 1 << 30

// Handler receives what one socket reads. Its functions run one at a time on
// the socket's goroutine, so they must not wait for a peer. Any may be nil.
type Handler struct {
	// Message gets every message but the responses that [Peer.Start] awaits.
	Message func(from *Peer, m *pb.Message)
	// Batch, if set, must call handle, which passes the messages of one envelope
	// to Message. [Network.Coalesce] is such a function.
	Batch func(handle func())
	// Disconnect is called once for each peer, after its last message.
	Disconnect func(*Peer)
}

// Network is a process's access to one cluster: a ZeroMQ context in which every
// connection, in or out, needs the cluster's token.
type Network struct {
	zmq   *zmq.Context
	token string
	log   logrus.FieldLogger
	cork  cork

	mu        sync.Mutex
	endpoints map[*endpoint]struct{} // Nil once closed.
	zap       *socket                // Opened by the first Listen.
	running   sync.WaitGroup
}

// New returns a Network, which the caller must close.
func New(token string, log logrus.FieldLogger) (*Network, error) {
	if len(token) == 0 || len(token) > maxTokenLength {
		return nil, pb.Errorf(pb.ErrUnauthorized, "the token must be 1 to %d bytes; set HOTPIN_TOKEN to the one in cluster.json", maxTokenLength)
	}
	context, err := zmq.NewContext()
	if err != nil {
		return nil, fmt.Errorf("start ZeroMQ: %w", err)
	}
	// A scheduler holds three sockets for each executor, and the default is 1,023.
	if err := context.SetMaxSockets(16384); err != nil {
		return nil, fmt.Errorf("start ZeroMQ: %w", err)
	}
	return &Network{zmq: context, token: token, log: log, endpoints: map[*endpoint]struct{}{}}, nil
}

// Close gives unsent messages a moment to leave, closes every socket, and waits
// for their goroutines. A [Handler] must not call it.
func (n *Network) Close() {
	n.mu.Lock()
	endpoints := n.endpoints
	n.endpoints = nil
	n.mu.Unlock()
	if endpoints == nil {
		return
	}
	for e := range endpoints {
		e.stop()
	}
	if n.zap != nil {
		n.zap.stop()
	}
	n.running.Wait()
	if err := n.zmq.Term(); err != nil {
		n.log.WithError(err).Warn("ZeroMQ did not stop cleanly")
	}
}
