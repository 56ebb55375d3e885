package allocate

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Source says whether the primary allocator gave an answer and, if it did not, why.
type Source string

// The sources. For all but the first, [Greedy] gave the answer.
const (
	Primary Source = "primary"
	Failed  Source = "failed"
	Slow    Source = "slow"
	Invalid Source = "invalid"
	Backlog Source = "backlog"
)

// Sources lists every source.
var Sources = []Source{Primary, Failed, Slow, Invalid, Backlog}

const (
	// Timeout is how long the primary allocator has to answer.
	Timeout = 5 * time.Second
	// maxBacklog is how many waiting events make the primary allocator not worth asking.
	maxBacklog = 5
)

// Answer is a placement that has been checked.
type Answer struct {
	Placement Placement
	Source    Source
	// Err is what went wrong with the primary allocator, if it was asked.
	Err error
}

// PlaceWithFallback asks the primary allocator, and falls back on [Greedy]. backlog is how many events are waiting behind this one.
func PlaceWithFallback(ctx context.Context, primary Allocator, p Problem, backlog int) (Answer, error) {
	fallback, err := Greedy{}.Place(ctx, p)
	if _, same := primary.(Greedy); same || err != nil {
		return Answer{fallback, Primary, nil}, err
	}
	if backlog >= maxBacklog {
		return Answer{fallback, Backlog, nil}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	placement, err := primary.Place(ctx, p.clone())
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return Answer{fallback, Slow, fmt.Errorf("it did not answer within %s", Timeout)}, nil
	case err != nil:
		return Answer{fallback, Failed, err}, nil
	}
	if err := p.Check(placement); err != nil {
		return Answer{fallback, Invalid, err}, nil
	}
	return Answer{placement, Primary, nil}, nil
}
