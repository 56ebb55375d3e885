package client

import (
	"context"
	"errors"
	"iter"
	"math/rand/v2"
	"sync"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	// mapCalls is how many calls a Map has in the cluster at once.
	mapCalls = 256
	// mapLead is how far it runs ahead of a slow call, holding the results meanwhile.
	mapLead = 4096
	// fullQueuePause is the mean wait before a refused call is offered again.
	fullQueuePause = 50 * time.Millisecond
)

type outcome struct {
	result Result
	err    error
}

// Map calls a function once for each input, many at a time, and yields the
// outcomes in the order of the inputs. A failed call yields its error and the
// others go on. Calls that a full queue refuses are held back and offered again.
// Inputs are read on another goroutine, and only as they are needed.
func (c *Client) Map(ctx context.Context, function string, inputs iter.Seq[any]) iter.Seq2[Result, error] {
	return func(yield func(Result, error) bool) {
		var running sync.WaitGroup
		defer running.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()

		pending := make(chan chan outcome, mapLead)
		running.Go(func() {
			defer close(pending)
			slots := make(chan struct{}, mapCalls)
			for input := range inputs {
				done := make(chan outcome, 1)
				slots <- struct{}{}
				pending <- done
				if ctx.Err() != nil {
					done <- outcome{err: context.Cause(ctx)}
					return
				}
				running.Go(func() {
					result, err := c.callWhenThereIsRoom(ctx, function, input)
					done <- outcome{result, err}
					<-slots
				})
			}
		})
		for done := range pending {
			if o := <-done; !yield(o.result, o.err) {
				cancel()
				for range pending { //nolint:revive // Emptying it lets the sender see the cancellation.
				}
			}
		}
	}
}

func (c *Client) callWhenThereIsRoom(ctx context.Context, function string, input any) (Result, error) {
	for {
		result, err := c.Call(ctx, function, input)
		if !errors.Is(err, pb.ErrQueueFull) {
			return result, err
		}
		select {
		case <-time.After(rand.N(2 * fullQueuePause)):
		case <-ctx.Done():
			return Result{}, context.Cause(ctx)
		}
	}
}
