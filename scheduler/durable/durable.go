// Package durable is a scheduler's part in durable calls. Storage has the queue.
// A scheduler claims only as many calls as its replicas could start, so that its
// death spends the retries of few, and the rest go to whichever has room first.
package durable

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/hotpin/hotpin/internal/dispatch"
	"github.com/hotpin/hotpin/internal/member"
	pb "github.com/hotpin/hotpin/messages"
)

// A wait for a result asks storage at intervals that double, in case another scheduler runs the call.
const (
	firstLook   = 20 * time.Millisecond
	slowestLook = 500 * time.Millisecond
)

// Calls takes clients' requests about durable calls, and runs those that it claims.
type Calls struct {
	link       *member.Link
	dispatcher *dispatch.Dispatcher
	draining   <-chan struct{}
	log        logrus.FieldLogger
	wake       chan struct{}

	mu      sync.Mutex // The dispatcher's lock may be held around it.
	claims  map[string]*claim
	waiters map[chan struct{}]string // Each is told when this scheduler has stored an outcome of that call.
}

// New returns a Calls that claims nothing until Start. Waits for results end when draining is closed.
func New(link *member.Link, dispatcher *dispatch.Dispatcher, draining <-chan struct{}, log logrus.FieldLogger) *Calls {
	return &Calls{
		link:       link,
		dispatcher: dispatcher,
		draining:   draining,
		log:        log,
		wake:       make(chan struct{}, 1),
		claims:     map[string]*claim{},
		waiters:    map[chan struct{}]string{},
	}
}

// Wake says that there may be calls to claim, or room for more.
func (c *Calls) Wake() { nudge(c.wake) }

func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Submit answers a Submit.
func (c *Calls) Submit(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	if submit := m.GetSubmit(); submit.Key == "" {
		submit.Key = rand.Text() // So that sending it to a second storage member makes no second call.
	}
	defer c.Wake()
	response, err := c.link.Storage.Request(ctx, m)
	if errors.Is(err, pb.ErrUnavailable) {
		return nil, fmt.Errorf("storage did not confirm the call; submit it again, with the same key if it must not run twice: %w", err)
	}
	return response, err
}

// Cancel answers a CancelSubmitted.
func (c *Calls) Cancel(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	defer c.Wake()
	return c.link.Storage.Request(ctx, m)
}

// Result answers a GetResult. Once it has seen the call, it waits out an outage of storage too.
func (c *Calls) Result(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	ask, stored := m.GetGetResult(), make(chan struct{}, 1)
	c.mu.Lock()
	c.waiters[stored] = ask.Id
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.waiters, stored)
	}()

	var last *pb.Message
	deadline := time.Now().Add(min(ask.Wait.AsDuration(), pb.MaxResultWait))
	for pause := firstLook; ; pause = min(2*pause, slowestLook) {
		response, err := c.link.Storage.Request(ctx, m)
		switch call := response.GetResponse().GetDurableCall(); {
		case call != nil && call.State != pb.DurableEnded:
			last = response
		case call != nil || last == nil || !errors.Is(err, pb.ErrUnavailable):
			return response, err
		}
		if !time.Now().Before(deadline) {
			return last, nil
		}
		select {
		case <-time.After(min(pause, time.Until(deadline))):
		case <-stored:
		case <-c.draining:
			return last, nil
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}
