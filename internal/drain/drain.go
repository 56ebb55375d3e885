// Package drain is the way a process stops: it is asked to finish its work, and
// is cut short if that takes too long.
package drain

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

// Drain is one process's stop. It is safe from any goroutine.
type Drain struct {
	timeout        time.Duration
	begun, halfway chan struct{}
	begin, pass    func()
	cut            context.CancelCauseFunc
}

// New returns a drain that has not begun, and a context that ends when it is cut short.
func New(parent context.Context, timeout time.Duration) (context.Context, *Drain) {
	ctx, cut := context.WithCancelCause(parent)
	d := &Drain{timeout: timeout, begun: make(chan struct{}), halfway: make(chan struct{}), cut: cut}
	d.begin, d.pass = sync.OnceFunc(func() { close(d.begun) }), sync.OnceFunc(func() { close(d.halfway) })
	return ctx, d
}

// OnSignals is [New] for a drain that the first SIGINT or SIGTERM begins, and a second cuts short.
// SIGTERM after SIGTERM does not, since the kernel sends one or more to a member whose supervisor dies.
func OnSignals(parent context.Context, timeout time.Duration) (context.Context, *Drain) {
	ctx, d := New(parent, timeout)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		first := <-signals
		d.Begin()
		for second := range signals {
			if first == syscall.SIGINT || second == syscall.SIGINT {
				break
			}
		}
		d.BeginWithin(0)
	}()
	return ctx, d
}

// Begin starts the drain, with its usual timeout.
func (d *Drain) Begin() { d.BeginWithin(d.timeout) }

// BeginWithin starts the drain. If it has begun already, the earlier deadline holds.
func (d *Drain) BeginWithin(timeout time.Duration) {
	d.begin()
	time.AfterFunc(timeout/2, d.pass)
	time.AfterFunc(timeout, func() { d.cut(errors.New("interrupted")) })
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
