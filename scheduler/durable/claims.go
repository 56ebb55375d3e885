package durable

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/hotpin/hotpin/internal/dispatch"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// idlePoll finds the calls that other schedulers took in and cannot run, or left behind.
	idlePoll = time.Second
	// busyPoll is for a backlog, whose size the monitor acts on, and for outcomes that storage has yet to take.
	busyPoll = 100 * time.Millisecond
	// flushTimeout is how long a scheduler that stops tries to store its last outcomes.
	flushTimeout = 3 * time.Second
)

// claim is an attempt that storage has given this scheduler. It is the caller that the dispatcher answers.
type claim struct {
	*pb.Attempt
	calls    *Calls
	response *pb.Message // Nil until it has ended.
}

func (c *claim) Send(response *pb.Message) {
	c.calls.mu.Lock()
	defer c.calls.mu.Unlock()
	c.response = response
	c.calls.Wake()
}

// Start claims and runs calls. Stop is for when the dispatcher has drained, and stores what outcomes it can.
func (c *Calls) Start() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	stopping := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() { c.run(ctx, stopping) })
	return func() {
		defer cancel()
		defer time.AfterFunc(flushTimeout, cancel).Stop()
		close(stopping)
		running.Wait()
		for c.holdsClaims() {
			if _, err := c.exchange(ctx); err != nil {
				c.log.WithError(err).Warn("the last outcomes of durable calls were not stored, so those calls spend a retry")
				return
			}
		}
	}
}

func (c *Calls) holdsClaims() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.claims) > 0
}

func (c *Calls) run(ctx context.Context, stopping <-chan struct{}) {
	for pause, failing := idlePoll, false; ; {
		select {
		case <-time.After(pause):
		case <-c.wake:
		case <-stopping:
			return
		}
		var err error
		if pause, err = c.exchange(ctx); err != nil && !failing {
			c.log.WithError(err).Warn("durable calls wait for storage")
		}
		failing = err != nil
	}
}

// exchange gives storage the outcomes so far, starts the calls that it gives back, and returns how soon to ask again.
func (c *Calls) exchange(ctx context.Context) (time.Duration, error) {
	request := c.newRequest()
	response, err := c.link.Storage.Request(ctx, request)
	claimed := response.GetResponse().GetClaimed()
	backlogs := map[string]dispatch.Backlog{}
	for name, jobs := range claimed.GetBacklog() {
		backlogs[name] = dispatch.Backlog{Jobs: jobs, Age: time.Duration(claimed.AgeMicros[name]) * time.Microsecond}
	}
	c.dispatcher.SetStored(backlogs)
	if err != nil {
		return busyPoll, err
	}
	revoked, given := c.settle(request.GetClaim().Ended, claimed)
	for _, claim := range revoked {
		c.dispatcher.Cancel(claim, 0)
	}
	for i, claim := range given {
		var args pb.Message
		if err := pb.Unpack(response.Values[i:i+1], &args); err != nil {
			claim.Send(pb.Respond(0, err))
		} else {
			call := cmp.Or(args.GetCall(), &pb.Call{}) // The payload has one if the call has settings.
			call.Function, call.Attempt, call.Traceparent = claim.Function, claim.Attempt.Attempt, claim.Traceparent
			args.Body = &pb.Message_Call{Call: call}
			c.dispatcher.SubmitJob(claim, &args, claim.Excused)
		}
	}
	pause := idlePoll
	if len(claimed.Backlog) > 0 {
		pause = busyPoll
	}
	if claimed.NextDue != nil {
		pause = min(pause, claimed.NextDue.AsDuration())
	}
	return pause, nil
}

func (c *Calls) newRequest() *pb.Message {
	ask := &pb.Claim{Scheduler: c.link.Self(), Room: c.dispatcher.Room()}
	var responses []*pb.Message
	size := 0
	c.mu.Lock()
	for id, claim := range c.claims {
		if claim.response != nil && size < pb.BatchSize {
			ask.Ended, responses = append(ask.Ended, claim.Attempt), append(responses, claim.response)
			size += pb.PayloadSize(claim.response.Values)
			continue
		}
		if claim.response != nil {
			c.Wake()
		}
		ask.Held = append(ask.Held, id)
	}
	c.mu.Unlock()

	request := &pb.Message{Body: &pb.Message_Claim{Claim: ask}}
	for _, response := range responses {
		request.Values = append(request.Values, pb.Pack(response))
	}
	return request
}

// settle brings the claims into line with storage's answer. A call may be both revoked and given again.
func (c *Calls) settle(stored []*pb.Attempt, claimed *pb.Claimed) (revoked, given []*claim) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ended := map[string]bool{}
	for _, attempt := range stored {
		ended[attempt.Id] = true
		delete(c.claims, attempt.Id)
	}
	for waiter, id := range c.waiters {
		if ended[id] {
			nudge(waiter)
		}
	}
	for _, id := range claimed.Revoked {
		revoked = append(revoked, c.claims[id])
		delete(c.claims, id)
	}
	for _, attempt := range claimed.Calls {
		c.claims[attempt.Id] = &claim{Attempt: attempt, calls: c}
		given = append(given, c.claims[attempt.Id])
	}
	return revoked, given
}
