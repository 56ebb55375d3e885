// Package transport carries [pb.Message] values between processes over ZeroMQ.
//
// [Network.Serve] makes a ROUTER and [Network.Dial] a DEALER. Either way the
// other end is a [Peer], which stands for one connection: its messages arrive
// in order, and once it is lost it stays lost. ZeroMQ's own reconnection is not
// used, because it would deliver calls that the sender has already given up on.
//
// A [Remote] keeps a connection to any one member of a tier.
//
// Sending never blocks and is safe from any goroutine. A value of [bulk.MinSize] or more is sent
// as a handle, and its receiver then reads it from a file descriptor, from a data port or, failing those, in parts.
// While the values of a reply are being read, any message but a later reply to the same request may overtake it.
package transport

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	zmq "github.com/pebbe/zmq4"
	"github.com/sirupsen/logrus"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/dataport"
	"github.com/hotpin/hotpin/messages/samehost"
)

const (
	// MaxPayload is the most data that a message can carry without handles.
	MaxPayload = 1 << 30
	// maxFrame has room for a payload that is packed for storage. ZeroMQ answers
	// a larger frame by disconnecting, with no error for its sender.
	maxFrame = MaxPayload + 64<<20
)

// Loader reads the data that the values' handles stand for, as [bulk.Load] and [bulk.Share] do.
type Loader func(context.Context, []*pb.Value) ([]*pb.Value, error)

// Handler receives what one socket reads. Its functions run one at a time, and
// hold up the socket's other messages, so they must not wait for a peer. Any may be nil.
type Handler struct {
	// Message gets every message but the responses that [Peer.Start] awaits.
	Message func(from *Peer, m *pb.Message)
	// Batch, if set, must call handle, which passes the messages of one envelope
	// to Message. [Network.Coalesce] is such a function.
	Batch func(handle func())
	// Disconnect is called once for each peer, after its last message.
	Disconnect func(*Peer)
	// Load reads a message's large values before the message is handled. If it is nil, they are
	// read into memory, unless [Network.PassHandles] has been called. Unlike the others, it may wait.
	Load Loader
}

// Network is a process's access to one cluster: a ZeroMQ context in which every
// connection, in or out, needs the cluster's token.
type Network struct {
	credentials credentials
	zmq         *zmq.Context
	log         logrus.FieldLogger
	coalescer   coalescer
	ctx         context.Context // It ends at Close.
	cancel      func()

	zeroCopy       atomic.Bool // It is true after [Network.EnableZeroCopy].
	passesHandles  atomic.Bool // It is true after [Network.PassHandles].
	sameHost       *samehost.Server
	dataPorts      dataPorts
	unread         unreadValues
	silenceTimeout time.Duration

	mu        sync.Mutex             // Guards endpoints and zap.
	endpoints map[*endpoint]struct{} // It is nil once the Network is closed.
	zap       *socket                // It checks tokens. The first Serve opens it.
	running   sync.WaitGroup
}

// New returns a Network, which the caller must close.
func New(token string, log logrus.FieldLogger) (*Network, error) {
	if len(token) == 0 || len(token) > maxTokenLength {
		return nil, pb.Errorf(pb.ErrUnauthorized, "the token must be 1 to %d bytes; set HOTPIN_TOKEN to the one in cluster.json", maxTokenLength)
	}
	z, err := zmq.NewContext()
	if err != nil {
		return nil, fmt.Errorf("start ZeroMQ: %w", err)
	}
	// A scheduler holds three sockets for each executor, and the default is 1,023.
	if err := z.SetMaxSockets(16384); err != nil {
		return nil, fmt.Errorf("start ZeroMQ: %w", err)
	}
	n := &Network{credentials: newCredentials(token), zmq: z, log: log, silenceTimeout: silenceTimeout, endpoints: map[*endpoint]struct{}{}}
	n.sameHost, n.dataPorts.dialer = samehost.NewServer(), dataport.NewDialer(Loopback(), log)
	n.ctx, n.cancel = context.WithCancel(context.Background())
	return n, nil
}

// SameHost returns the server on which the process offers descriptors to others on its machine.
func (n *Network) SameHost() *samehost.Server { return n.sameHost }

// PassHandles gives handlers large values as handles from now on, for them to pass on or to read with package bulk.
func (n *Network) PassHandles() { n.passesHandles.Store(true) }

// Close gives unsent messages a moment to leave, closes every socket, and waits
// for their goroutines. A [Handler] must not call it.
func (n *Network) Close() {
	n.cancel()
	n.mu.Lock()
	endpoints := n.endpoints
	n.endpoints = nil
	n.mu.Unlock()
	if endpoints == nil {
		return
	}
	for e := range endpoints {
		e.socket.stop()
	}
	if n.zap != nil {
		n.zap.stop()
	}
	n.running.Wait()
	n.sameHost.Close()
	n.dataPorts.close()
	if err := n.zmq.Term(); err != nil {
		n.log.WithError(err).Warn("ZeroMQ did not stop cleanly")
	}
}
