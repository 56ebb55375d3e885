package transport

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	zmq "github.com/pebbe/zmq4"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	connectTimeout   = 2 * time.Second
	handshakeTimeout = 5 * time.Second

	dialEvents = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL |
		zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_CONNECT_RETRIED | zmq.EVENT_DISCONNECTED
)

// dialer is the reader of an outgoing connection.
type dialer struct {
	address  string
	peer     *Peer
	endpoint *endpoint
	handler  Handler
	outcome  chan error // It gets the result of the handshake.
	state    dialState
}

// dialState goes from connecting to failed, or to connected and then lost.
type dialState int

const (
	connecting dialState = iota
	failed
	connected
	lost
)

// Dial connects, and returns once the other end has accepted the token.
func (n *Network) Dial(ctx context.Context, address string, handler Handler) (*Peer, error) {
	return n.dial(ctx, address, handler, n.silenceTimeout)
}

func (n *Network) dial(ctx context.Context, address string, handler Handler, timeout time.Duration) (p *Peer, err error) {
	a, err := ParseAddress(address)
	if err != nil {
		return nil, err
	}
	// ZeroMQ would look the name up on its I/O thread, and hold up every other connection meanwhile.
	lookup, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	ips, err := net.DefaultResolver.LookupNetIP(lookup, "ip", a.Host)
	if err != nil {
		return nil, pb.Errorf(pb.ErrUnavailable, "cannot find %s: %v", a, err)
	}
	for _, ip := range ips {
		target := netip.AddrPortFrom(ip.Unmap(), a.Port)
		connect := func() (*Peer, error) {
			return n.connect(ctx, a, target, &dialer{address: address, handler: handler}, timeout)
		}
		if p, err = connect(); errors.Is(err, errHandshake) {
			// A listener may have died in the handshake and been replaced since. So the token counts as wrong only if a second handshake fails too.
			if err = explainHandshake(ctx, a, target.String()); errors.Is(err, pb.ErrUnauthorized) {
				if second, failure := connect(); !errors.Is(failure, errHandshake) {
					p, err = second, failure
				}
			}
		}
		if !errors.Is(err, pb.ErrUnavailable) {
			break
		}
	}
	return p, err
}

func (n *Network) connect(ctx context.Context, a Address, target netip.AddrPort, d *dialer, timeout time.Duration) (*Peer, error) {
	if a.Mechanism == Plain && !target.Addr().IsLoopback() {
		return nil, pb.Errorf(pb.ErrInvalid, "%s leads to %s, which is not on loopback; use curve://", a, target)
	}
	e, err := n.open(zmq.DEALER, dialEvents, func(z *zmq.Socket) error {
		if err := errors.Join(
			n.credentials.setUpClient(z, a.Mechanism),
			z.SetIpv6(target.Addr().Is6()),
			z.SetConnectTimeout(connectTimeout),
			z.SetHandshakeIvl(handshakeTimeout),
			// Turning reconnection off would discard unread messages at a
			// disconnect, so it is put off until the socket is long closed.
			z.SetReconnectIvl(time.Hour),
		); err != nil {
			return err
		}
		return z.Connect("tcp://" + target.String())
	})
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", a, err)
	}
	d.endpoint, d.peer, d.outcome = e, newPeer(e, nil), make(chan error, 1)
	d.peer.address = d.address
	d.peer.values.accepted.Store(true) // Every member accepts handles.
	go e.run(d.read, d.finish)

	select {
	case err = <-d.outcome:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		e.socket.stop()
		return nil, err
	}
	d.peer.Send(&pb.Message{Body: &pb.Message_AcceptHandles{AcceptHandles: &pb.AcceptHandles{}}})
	go beat(timeout, d.peer.done, d.ping)
	return d.peer, nil
}

func (d *dialer) read() {
	e := d.endpoint
	if e.hasEvents.Swap(false) {
		e.readEvents(d.handleEvent)
	}
	for received, ok := e.socket.receive(); ok; received, ok = e.socket.receive() {
		d.peer.deliver(received, d.handler)
	}
	if d.state == connected && d.peer.silentBeats.Load() > maxSilentBeats {
		d.state = lost
	}
	if d.state == lost || d.state == failed {
		e.socket.stop()
	}
}

func (d *dialer) handleEvent(event zmq.Event, _ int) {
	switch {
	case d.state == connected:
		d.state = lost
	case d.state != connecting:
	case event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
		d.state = connected
		d.outcome <- nil
	default:
		d.state = failed
		d.outcome <- d.refusal(event)
	}
}

func (d *dialer) refusal(event zmq.Event) error {
	switch event {
	case zmq.EVENT_HANDSHAKE_FAILED_AUTH:
		return errWrongToken(d.address)
	case zmq.EVENT_CONNECT_RETRIED:
		return pb.Errorf(pb.ErrUnavailable, "nothing answers at %s", d.address)
	default:
		return errHandshake
	}
}

func (d *dialer) finish() time.Duration {
	switch d.state {
	case connecting:
		d.outcome <- errClosed
		return 0
	case failed:
		return 0
	}
	d.peer.outbox.flush()
	d.peer.disconnect(d.handler)
	if d.state == lost {
		return 0
	}
	return closeLinger
}
