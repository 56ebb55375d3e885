package transport

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/hotpin/hotpin/internal/base/awake"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/resend"
)

const (
	// RedialInterval is the pause between attempts to reach a member.
	RedialInterval = 50 * time.Millisecond
	// fallbackDelay is how long an address has to answer before the next is dialled as well.
	fallbackDelay = 250 * time.Millisecond
	// failoverTimeout is how long a member may be silent before a Remote turns to another, if there is another.
	failoverTimeout = 3 * time.Second
)

// Remote keeps a connection to any one member of a tier, and turns to another
// when that one is lost, falls silent, or says that it is leaving.
type Remote struct {
	network *Network
	tier    pb.Tier
	// lastResort is true if a draining scheduler may be used. When every scheduler has refused the greeting, each is greeted again as a last resort.
	lastResort bool
	// notice, if set, gets a scheduler's Welcome, and what the scheduler sends unasked.
	notice func(from *Peer, m *pb.Message)
	load   Loader // See [Handler.Load].

	addresses atomic.Pointer[[]string]
	current   atomic.Pointer[Peer]
	timeout   atomic.Int64 // The reconnect timeout, as a time.Duration.

	dialing     singleflight.Group
	outageStart awake.Time // It is zero unless the last attempt to connect failed. Only connect touches it.
}

// Remote returns a tier that is not yet connected. Once a connection has gone, requests wait up to reconnectTimeout for the next.
func (n *Network) Remote(tier pb.Tier, reconnectTimeout time.Duration, addresses ...string) *Remote {
	r := &Remote{network: n, tier: tier}
	r.addresses.Store(&addresses)
	r.SetReconnectTimeout(reconnectTimeout)
	return r
}

// SetReconnectTimeout replaces the reconnect timeout, also for the requests that are waiting.
func (r *Remote) SetReconnectTimeout(timeout time.Duration) { r.timeout.Store(int64(timeout)) }

// Addresses returns where the members are. The caller must not change them.
func (r *Remote) Addresses() []string { return *r.addresses.Load() }

// SetAddresses says where the members are, in order of preference, and ends a connection to anywhere else.
func (r *Remote) SetAddresses(addresses []string) {
	r.addresses.Store(&addresses)
	if p := r.current.Load(); p != nil && !slices.Contains(addresses, p.address) {
		p.Close()
	} else if p != nil && p.lastResort {
		p.leaving.Store(true) // A member that is not draining may have joined.
	}
}

// Current returns the latest connection, which may be lost or leaving, or nil if there has been none.
func (r *Remote) Current() *Peer { return r.current.Load() }

// Peer returns a connection that takes requests.
func (r *Remote) Peer(ctx context.Context) (*Peer, error) {
	if p := r.current.Load(); p != nil && !p.LostOrLeaving() {
		return p, nil
	}
	select {
	case result := <-r.dialing.DoChan("", func() (any, error) { return r.connect() }):
		return result.Val.(*Peer), result.Err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// Request is [Peer.Request] for a request that is safe to repeat: if its member goes, it is sent to another.
func (r *Remote) Request(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	var earlier error
	for attempts := resend.Start(m); ; {
		p, err := r.Peer(ctx)
		if err != nil {
			return nil, errors.Join(earlier, err)
		}
		response, err := p.Request(ctx, m)
		outcome := outcomeAt(p, err)
		if outcome == resend.Answered {
			return response, err
		} else if !attempts.Again(outcome) {
			return nil, err
		}
		earlier = err
	}
}

// outcomeAt returns the outcome of an attempt that a member ended with err. Even a refusal may hide
// an attempt that was carried out, since the member may have passed the request on before it gave up.
func outcomeAt(p *Peer, err error) resend.Outcome {
	switch {
	case pb.IsCutOff(err):
		return resend.Lost
	case pb.FailoverOf(err) == pb.NoFailover || !p.LostOrLeaving(): // A member that stays would only get the next attempt too.
		return resend.Answered
	case p.leaving.Load():
		return resend.Unanswered
	}
	return resend.Lost
}

func (r *Remote) connect() (*Peer, error) {
	last := r.current.Load()
	if last != nil && !last.LostOrLeaving() {
		return last, nil
	}
	r.outageStart = cmp.Or(r.outageStart, awake.Now())
	for {
		frozen := awake.Frozen()
		p, err := r.dialAny(last, false)
		if r.lastResort && errors.Is(err, pb.ErrUnavailable) {
			p, err = r.dialAny(last, true)
		}
		if err != nil && awake.Frozen() != frozen { // The process was frozen, and ZeroMQ counts that time against a handshake.
			continue
		}
		if err == nil {
			r.outageStart = awake.Time{}
			r.current.Store(p)
			return p, nil
		}
		// If there has never been a connection, the address is probably wrong, so there is no restart to wait for.
		if last == nil || !errors.Is(err, pb.ErrUnavailable) || awake.Since(r.outageStart) >= time.Duration(r.timeout.Load()) {
			return nil, err
		}
		select {
		case <-time.After(RedialInterval):
		case <-r.network.ctx.Done():
			return nil, err
		}
	}
}

// dialAny returns the first connection to succeed. The address of the last connection is tried last.
func (r *Remote) dialAny(last *Peer, lastResort bool) (*Peer, error) {
	addresses := *r.addresses.Load()
	if len(addresses) == 0 {
		return nil, pb.Errorf(pb.ErrUnavailable, "no %s member is up; try again when `hotpin status` lists one", r.tier.Word())
	}
	if last != nil {
		next := slices.Index(addresses, last.address) + 1
		addresses = slices.Concat(addresses[next:], addresses[:next])
	}
	ctx, cancel := context.WithCancel(r.network.ctx)
	defer cancel()
	type outcome struct {
		peer *Peer
		err  error
	}
	outcomes := make(chan outcome)
	var failures []error
	for started := 0; len(failures) < len(addresses); {
		var overdue <-chan time.Time
		if started < len(addresses) {
			go func(address string) {
				p, err := r.dial(ctx, address, lastResort)
				select {
				case outcomes <- outcome{p, err}:
				case <-ctx.Done():
					if p != nil {
						p.Close()
					}
				}
			}(addresses[started])
			started, overdue = started+1, time.After(fallbackDelay)
		}
		select {
		case o := <-outcomes:
			if o.err == nil {
				if len(addresses) > 1 {
					go r.watch(o.peer)
				}
				return o.peer, nil
			}
			failures = append(failures, o.err)
		case <-overdue:
		case <-ctx.Done():
			return nil, errClosed
		}
	}
	return nil, errors.Join(failures...)
}

func (r *Remote) dial(ctx context.Context, address string, lastResort bool) (*Peer, error) {
	p, err := r.network.Dial(ctx, address, Handler{Load: r.load, Message: func(from *Peer, m *pb.Message) {
		if departure := m.GetDeparture(); departure != nil && departure.Member.GetTier() != pb.Executor { // A scheduler also passes on executors' departures.
			from.leaving.Store(true)
		} else if r.notice != nil {
			r.notice(from, m)
		}
	}})
	if err == nil && r.tier == pb.Scheduler {
		p.lastResort = lastResort
		if err = r.greet(ctx, p); err != nil {
			p.Close()
			return nil, err
		}
	}
	return p, err
}

// watch ends a connection whose member has fallen silent. It listens on a second
// connection, since on the first a heartbeat may be waiting behind a large payload.
func (r *Remote) watch(p *Peer) {
	if idle, err := r.network.dial(r.network.ctx, p.address, Handler{}, failoverTimeout); err == nil {
		defer idle.Close()
		select {
		case <-idle.Done():
		case <-p.Done():
		}
	}
	select {
	case <-time.After(closeLinger / 4): // A member that has just exited may have left answers to read.
		p.Close()
	case <-p.Done():
	}
}
