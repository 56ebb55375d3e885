package scheduler

import (
	"context"
	"time"
)

// drainLinger is how long a scheduler stays after it has announced its drain. Requests that clients sent before
// they heard can then arrive and be refused. A refusal spends no retry, where a lost connection would.
const drainLinger = 200 * time.Millisecond

// drain sends every client elsewhere and lets the accepted calls end, or aborts them if ctx ends.
// An executor that finds no other scheduler comes back, and is served for as long as any call is open here.
func (s *scheduler) drain(ctx context.Context, stopJobs func(context.Context)) {
	await := func(ended <-chan struct{}) {
		select {
		case <-ended:
		case <-ctx.Done():
		}
	}
	var lingerUntil time.Time
	announce := func(final bool) {
		if s.gate.announceDrain(s.link.Self(), final) {
			lingerUntil = time.Now().Add(drainLinger)
		}
	}
	announce(false)
	await(s.dispatcher.Drain())
	announce(true)
	if ctx.Err() == nil {
		await(s.dispatcher.Close())
	}
	s.dispatcher.Abort()
	stopJobs(ctx)
	s.config.Network.AwaitReads(ctx)
	time.Sleep(time.Until(lingerUntil))
}
