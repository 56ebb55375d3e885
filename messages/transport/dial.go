package transport

import (
	"context"
	"errors"
	"fmt"
	"time"

	zmq "github.com/pebbe/zmq4"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	handshakeTimeout = 5 * time.Second
	// silenceLimit ends a connection whose other end is frozen or cut off. It is
	// generous, because a ping waits behind the frame being sent; the monitor
	// notices a silent member much sooner.
	silenceLimit = 15 * time.Second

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

// Dial makes one attempt to connect, and returns once the other end has accepted the token.
func (n *Network) Dial(ctx context.Context, address string, handler Handler) (*Peer, error) {
	target, err := ParseAddress(address)
	if err != nil {
		return nil, err
	}
	e, err := n.open(zmq.DEALER, dialEvents, func(z *zmq.Socket) error {
		if err := errors.Join(
			z.SetIpv6(target.Addr().Is6()),
			z.SetPlainUsername(plainUser),
			z.SetPlainPassword(n.token),
			z.SetHandshakeIvl(handshakeTimeout),
			z.SetHeartbeatIvl(silenceLimit/3),
			z.SetHeartbeatTimeout(silenceLimit),
			z.SetHeartbeatTtl(silenceLimit),
			// Turning reconnection off would discard unread messages at a
			// disconnect, so it is put off until the socket is long closed.
			z.SetReconnectIvl(time.Hour),
		); err != nil {
			return err
		}
		return z.Connect(scheme + target.String())
	})
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", address, err)
	}
	d := &dialer{address: address, peer: newPeer(e, nil), handler: handler, outcome: make(chan error, 1)}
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
	return d.peer, nil
}

func (d *dialer) drain() {
	e := d.peer.endpoint
	if e.hasEvents.Swap(false) {
		e.readEvents(d.handleEvent)
	}
	for frames := e.receive(); frames != nil; frames = e.receive() {
		d.peer.deliver(frames, d.handler)
	}
	if d.lost {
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
		return pb.Errorf(pb.ErrUnauthorized, "%s refused the token; use the one in that cluster's cluster.json", d.address)
	case zmq.EVENT_CONNECT_RETRIED:
		return pb.Errorf(pb.ErrUnavailable, "nothing is listening at %s", d.address)
	default:
		return pb.Errorf(pb.ErrUnavailable, "%s did not complete a ZeroMQ handshake", d.address)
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
