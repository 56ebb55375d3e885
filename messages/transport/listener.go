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
)

// readRound is how many messages are read between looks at connection events,
// so that a flood from one peer cannot hide another's disconnect.
const readRound = 1024

// listener accepts peers that have the token.
type listener struct {
	endpoint *endpoint
	handler  Handler

	peers map[string]*Peer // By ROUTER identity.
	// Connection events name only a descriptor, so each open one is listed
	// here, with its peer once that has sent something.
	connections map[int][]*Peer
	leaving     []*Peer

	beaten   atomic.Bool   // A beat has passed since silent peers were last looked for.
	finished chan struct{} // Closed when the socket is no longer served.
}

// Serve takes over a bound TCP socket and serves it until the Network closes.
// Binding is left to the caller, so that a port can outlive the process that serves it.
func (n *Network) Serve(bound *net.TCPListener, mechanism Mechanism, handler Handler) error {
	address := BoundAddress(mechanism, bound)
	if err := address.check(); err != nil {
		return err
	}
	if err := n.guard(); err != nil {
		return fmt.Errorf("start the token check: %w", err)
	}
	fd, err := detach(bound)
	if err != nil {
		return fmt.Errorf("serve %s: %w", address, err)
	}
	e, err := n.open(zmq.ROUTER, zmq.EVENT_ACCEPTED|zmq.EVENT_DISCONNECTED, func(z *zmq.Socket) error {
		if err := errors.Join(
			n.setUpServer(z, mechanism),
			z.SetRouterMandatory(1), // Otherwise a full queue drops messages silently.
			z.SetRouterHandover(true),
			z.SetUseFd(fd),
			// The kernel then finds, in 30 s, a peer whose machine has gone. One that is only suspended stays.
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
	go e.run(l.drain, l.finish)
	go beat(n.silenceLimit, l.finished, func() {
		l.beaten.Store(true)
		e.wake()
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

func (l *listener) drain() {
	for more := true; more && !l.endpoint.stopped.Load(); {
		if l.endpoint.hasEvents.Swap(false) {
			l.readEvents()
		}
		for i := 0; more && i < readRound; i++ {
			more = l.readMessage()
		}
		if !more && l.beaten.Swap(false) {
			l.dropSilent()
		}
		for _, p := range l.leaving {
			delete(l.peers, string(p.identity))
			p.disconnect(l.handler)
		}
		l.leaving = nil
	}
}

func (l *listener) readEvents() {
	l.endpoint.readEvents(func(event zmq.Event, fd int) {
		if event == zmq.EVENT_ACCEPTED {
			l.connections[fd] = nil
			return
		}
		l.leaving = append(l.leaving, l.connections[fd]...)
		delete(l.connections, fd)
	})
}

// readMessage handles one ZeroMQ message, and reports whether there was one.
func (l *listener) readMessage() bool {
	var (
		from     *Peer
		received delivery
	)
	err := l.endpoint.use(func(z *zmq.Socket) error {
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
	l.peers[string(identity)] = p
	if sharers, open := l.connections[fd]; open {
		l.connections[fd] = append(sharers, p)
	} else {
		l.leaving = append(l.leaving, p)
	}
	return p
}

func (l *listener) finish() time.Duration {
	close(l.finished)
	for _, p := range l.peers {
		p.flush()
		p.disconnect(l.handler)
	}
	return closeLinger
}
