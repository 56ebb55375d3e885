package transport

import (
	"context"
	"errors"
	"sync/atomic"

	pb "github.com/hotpin/hotpin/messages"
)

// Remote is a service that any of several addresses provides. It keeps one
// connection, and makes another when that is needed and lost.
type Remote struct {
	network   *Network
	service   string
	addresses atomic.Pointer[[]string]
	peer      atomic.Pointer[Peer]
	dialing   chan struct{} // A lock that a context can give up on.
}

// Remote returns a service that is not yet connected. Its name is for errors.
func (n *Network) Remote(service string, addresses ...string) *Remote {
	r := &Remote{network: n, service: service, dialing: make(chan struct{}, 1)}
	r.SetAddresses(addresses)
	return r
}

// SetAddresses says where the next connection may go, in order of preference.
func (r *Remote) SetAddresses(addresses []string) { r.addresses.Store(&addresses) }

// Peer returns a live connection.
func (r *Remote) Peer(ctx context.Context) (*Peer, error) {
	if p := r.peer.Load(); p != nil && !p.Lost() {
		return p, nil
	}
	select {
	case r.dialing <- struct{}{}:
		defer func() { <-r.dialing }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if p := r.peer.Load(); p != nil && !p.Lost() {
		return p, nil
	}
	var failures []error
	for _, address := range *r.addresses.Load() {
		p, err := r.network.Dial(ctx, address, Handler{})
		if err == nil {
			r.peer.Store(p)
			return p, nil
		}
		failures = append(failures, err)
	}
	if failures == nil {
		return nil, pb.Errorf(pb.ErrUnavailable, "no %s member is up; try again when `hotpin status` lists one", r.service)
	}
	return nil, errors.Join(failures...)
}

// Request is [Peer.Request] on a live connection.
func (r *Remote) Request(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	p, err := r.Peer(ctx)
	if err != nil {
		return nil, err
	}
	return p.Request(ctx, m)
}
