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
	address   string
	peer      *Peer
	handler   Handler
	outcome   chan error // Of the handshake.
	connected bool
	lost      bool
}

// Dial connects, and returns once the other end has accepted the token.
func (n *Network) Dial(ctx context.Context, address string, handler Handler) (*Peer, error) {
	return n.dial(ctx, address, handler, n.silenceLimit)
}

func (n *Network) dial(ctx context.Context, address string, handler Handler, silence time.Duration) (p *Peer, err error) {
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
			return n.connect(ctx, a, target, &dialer{address: address, handler: handler}, silence)
		}
		if p, err = connect(); errors.Is(err, errHandshake) {
			// The listener that explains may be the successor of one that died, so it gets its own try.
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

func (n *Network) connect(ctx context.Context, a Address, target netip.AddrPort, d *dialer, silence time.Duration) (*Peer, error) {
	if a.Mechanism == Plain && !target.Addr().IsLoopback() {
		return nil, pb.Errorf(pb.ErrInvalid, "%s leads to %s, which is not on loopback; use curve://", a, target)
	}
	e, err := n.open(zmq.DEALER, dialEvents, func(z *zmq.Socket) error {
		if err := errors.Join(
			n.setUpClient(z, a.Mechanism),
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
	d.peer, d.outcome = newPeer(e, nil), make(chan error, 1)
	d.peer.address = d.address
	go e.run(d.drain, d.finish)

	select {
	case err = <-d.outcome:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		e.stop()
		return nil, err
	}
	go beat(silence, d.peer.done, d.ping)
	return d.peer, nil
}

func (d *dialer) drain() {
	e := d.peer.endpoint
	if e.hasEvents.Swap(false) {
		e.readEvents(d.handleEvent)
	}
	for received, ok := e.receive(); ok; received, ok = e.receive() {
		d.peer.deliver(received, d.handler)
	}
	if d.lost = d.lost || d.peer.silence.Load() > silentBeats; d.lost {
		e.stop()
	}
}

func (d *dialer) handleEvent(event zmq.Event, _ int) {
	switch {
	case d.lost:
	case d.connected:
		d.lost = true
	case event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
		d.connected = true
		d.outcome <- nil
	default:
		d.lost = true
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
	if !d.connected {
		if !d.lost {
			d.outcome <- errClosed
		}
		return 0
	}
	d.peer.flush()
	d.peer.disconnect(d.handler)
	if d.lost {
		return 0
	}
	return closeLinger
}
