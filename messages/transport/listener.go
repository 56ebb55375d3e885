package transport

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	zmq "github.com/pebbe/zmq4"
	"golang.org/x/sys/unix"

	pb "github.com/hotpin/hotpin/messages"
)

// readsPerRound is how many messages are read between looks at connection events,
// so that a flood from one peer cannot hide another's disconnect.
const readsPerRound = 1024

// listener accepts peers that have the token.
type listener struct {
	endpoint *endpoint
	handler  Handler

	peers map[string]*Peer // By ROUTER identity.
	// Connection events name only a descriptor, so each open one is listed
	// here, with its peer once that has sent something.
	connections map[int][]*Peer
	closed      []*Peer // Their connections have ended, and they are yet to be disconnected.

	heartbeatDue atomic.Bool   // It is true if a heartbeat has passed since silent peers were last looked for.
	finished     chan struct{} // Closed when the socket is no longer served.
}

// Serve takes over a bound TCP socket and serves it until the Network closes.
// Binding is left to the caller, so that a port can outlive the process that serves it.
func (n *Network) Serve(bound *net.TCPListener, mechanism Mechanism, handler Handler) error {
	address := BoundAddress(mechanism, bound)
	if err := address.check(); err != nil {
		return err
	}
	if err := n.startTokenCheck(); err != nil {
		return fmt.Errorf("start the token check: %w", err)
	}
	fd, err := detach(bound)
	if err != nil {
		return fmt.Errorf("serve %s: %w", address, err)
	}
	e, err := n.open(zmq.ROUTER, zmq.EVENT_ACCEPTED|zmq.EVENT_DISCONNECTED, func(z *zmq.Socket) error {
		if err := errors.Join(
			n.credentials.setUpServer(z, mechanism),
			z.SetRouterMandatory(1), // Otherwise a full queue drops messages silently.
			z.SetRouterHandover(true),
			z.SetUseFd(fd),
			// The kernel then finds, in 30 s, a peer whose machine has gone. A peer that is only suspended stays connected.
			z.SetTcpKeepalive(1), z.SetTcpKeepaliveIdle(15), z.SetTcpKeepaliveIntvl(5), z.SetTcpKeepaliveCnt(3),
		); err != nil {
			return err
		}
		return z.Bind("tcp://" + address.HostPort())
	})
	if err != nil {
		_ = unix.Close(fd)
		return fmt.Errorf("serve %s: %w", address, err)
	}
	l := &listener{endpoint: e, handler: handler, peers: map[string]*Peer{}, connections: map[int][]*Peer{}, finished: make(chan struct{})}
	go e.run(l.read, l.finish)
	go beat(n.silenceTimeout, l.finished, func() {
		l.heartbeatDue.Store(true)
		e.socket.wake()
	})
	return nil
}

// detach closes l and returns a descriptor for its socket that Go does not manage.
func detach(l *net.TCPListener) (fd int, err error) {
	conn, err := l.SyscallConn()
	if err != nil {
		return 0, err
	}
	control := conn.Control(func(own uintptr) { fd, err = unix.FcntlInt(own, unix.F_DUPFD_CLOEXEC, 0) })
	return fd, errors.Join(control, err, l.Close())
}

func (l *listener) read() {
	for more := true; more && !l.endpoint.socket.stopped.Load(); {
		if l.endpoint.hasEvents.Swap(false) {
			l.readEvents()
		}
		for i := 0; more && i < readsPerRound; i++ {
			more = l.readMessage()
		}
		if !more && l.heartbeatDue.Swap(false) {
			l.dropSilent()
		}
		for _, p := range l.closed {
			delete(l.peers, string(p.outbox.identity))
			p.disconnect(l.handler)
		}
		l.closed = nil
	}
}

func (l *listener) readEvents() {
	l.endpoint.readEvents(func(event zmq.Event, fd int) {
		if event == zmq.EVENT_ACCEPTED {
			l.connections[fd] = nil
			return
		}
		l.closed = append(l.closed, l.connections[fd]...)
		delete(l.connections, fd)
	})
}

// readMessage handles one ZeroMQ message, and reports whether there was one.
func (l *listener) readMessage() bool {
	var (
		from     *Peer
		received incoming
	)
	err := l.endpoint.socket.use(func(z *zmq.Socket) error {
		identity, err := z.RecvBytes(zmq.DONTWAIT)
		if err != nil {
			return err
		}
		if from = l.peers[string(identity)]; from != nil {
			received.envelope, err = z.RecvBytes(zmq.DONTWAIT)
		} else {
			var properties map[string]string
			received.envelope, properties, err = z.RecvBytesWithMetadata(zmq.DONTWAIT, "__fd")
			fd, _ := strconv.Atoi(properties["__fd"])
			from = l.admit(identity, fd)
		}
		received.payloads = receivePayloads(z)
		return err
	})
	if err != nil {
		return false
	}
	from.deliver(received, l.handler)
	return true
}

func (l *listener) admit(identity []byte, fd int) *Peer {
	// The descriptor may be a reused one. The disconnect of its last owner was
	// announced before it was closed, so reading the events now settles that.
	l.readEvents()
	p := newPeer(l.endpoint, identity)
	p.values.framer.actOnBehalf = func(m *pb.Message, wanted func() bool) bool { return p.actOnBehalf(m, wanted, l.handler) }
	l.peers[string(identity)] = p
	if others, open := l.connections[fd]; open {
		l.connections[fd] = append(others, p)
	} else {
		l.closed = append(l.closed, p)
	}
	return p
}

func (l *listener) finish() time.Duration {
	close(l.finished)
	for _, p := range l.peers {
		p.outbox.flush()
		p.disconnect(l.handler)
	}
	return closeLinger
}
