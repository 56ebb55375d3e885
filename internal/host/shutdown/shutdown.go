// Package shutdown stops a process gracefully. The process is asked to finish its work, and the work is cancelled if that takes too long.
package shutdown

import (
	"context"
	"errors"
	"math"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
)

const (
	// SignalSpread is how far apart the processes of a cluster may act on signals that were sent to them together.
	SignalSpread = 250 * time.Millisecond
	// cancelGrace is how long past its timeout another process may take to cancel its work and record that.
	cancelGrace = 4 * time.Second
)

// Drain is the graceful stop of one process. It is asked for, begins, reaches half of its
// timeout, and then cancels the work. It is safe for concurrent use.
type Drain struct {
	timeout                              time.Duration
	asked, begun, halfway                chan struct{}
	closeAsked, closeBegun, closeHalfway func()
	cancelWork                           context.CancelCauseFunc
	wait                                 atomic.Pointer[func(context.Context)]
}

// New returns a drain that has not begun, and a context for the work, which ends when the drain times out.
func New(parent context.Context, timeout time.Duration) (context.Context, *Drain) {
	ctx, cancelWork := context.WithCancelCause(parent)
	d := &Drain{timeout: timeout, asked: make(chan struct{}), begun: make(chan struct{}), halfway: make(chan struct{}), cancelWork: cancelWork}
	d.closeAsked, d.closeBegun, d.closeHalfway = closer(d.asked), closer(d.begun), closer(d.halfway)
	return ctx, d
}

func closer(c chan struct{}) func() { return sync.OnceFunc(func() { close(c) }) }

// OnSignals is like [New], but the first SIGINT or SIGTERM begins the drain, and a second signal cancels the work.
// SIGTERM after SIGTERM does not count, since the kernel may send several to a member whose supervisor dies.
func OnSignals(parent context.Context, timeout time.Duration) (context.Context, *Drain) {
	ctx, d := New(parent, timeout)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		first := <-signals
		go d.signalled(ctx)
		for second := range signals {
			if first == syscall.SIGINT || second == syscall.SIGINT {
				break
			}
		}
		d.BeginWithin(0)
	}()
	return ctx, d
}

// WaitFirst delays a drain that a signal asks for until wait returns, so that processes that are
// signalled together stop in order. wait must return when its context ends.
func (d *Drain) WaitFirst(wait func(context.Context)) { d.wait.Store(&wait) }

func (d *Drain) signalled(ctx context.Context) {
	d.closeAsked()
	if wait := d.wait.Load(); wait != nil {
		ctx, cancel := awake.WithTimeout(ctx, min(d.timeout, math.MaxInt64-cancelGrace)+cancelGrace, nil)
		defer cancel()
		(*wait)(ctx)
	}
	d.Begin()
}

// Begin starts the drain, with its usual timeout.
func (d *Drain) Begin() { d.BeginWithin(d.timeout) }

// BeginWithin starts the drain. If it has begun already, the earlier deadline holds.
func (d *Drain) BeginWithin(timeout time.Duration) {
	d.closeAsked()
	d.closeBegun()
	awake.AfterFunc(timeout/2, d.closeHalfway)
	awake.AfterFunc(timeout, func() { d.cancelWork(errors.New("interrupted")) })
}

// Asked is closed when the process is asked to stop, which may be before the drain begins.
func (d *Drain) Asked() <-chan struct{} { return d.asked }

// UntilAsked returns a context that ends when the process is asked to stop.
func (d *Drain) UntilAsked(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	go func() {
		defer cancel()
		select {
		case <-d.asked:
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

// Begun is closed when the drain begins.
func (d *Drain) Begun() <-chan struct{} { return d.begun }

// HasBegun reports whether Begun is closed.
func (d *Drain) HasBegun() bool {
	select {
	case <-d.begun:
		return true
	default:
		return false
	}
}

// Halfway is closed when half of the time has gone.
func (d *Drain) Halfway() <-chan struct{} { return d.halfway }
