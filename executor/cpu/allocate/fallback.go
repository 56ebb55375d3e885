package allocate

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Source says who gave an answer and, if it was not the primary allocator, why.
type Source string

// The sources. All but the first are [Greedy].
const (
	Primary Source = "primary"
	Failed  Source = "failed"
	Slow    Source = "slow"
	Invalid Source = "invalid"
	Backlog Source = "backlog"
)

// Sources lists them.
var Sources = []Source{Primary, Failed, Slow, Invalid, Backlog}

const (
	// Patience is how long a primary allocator has to answer.
	Patience = 5 * time.Second
	// longBacklog is how many waiting events make the primary not worth asking.
	longBacklog = 5
)

// Answer is a placement that is known to be right.
type Answer struct {
	Placement
	Source Source
	// Fault is what went wrong with the primary, if it was asked.
	Fault error
}

// Ask has an allocator solve a problem, or else [Greedy]. Backlog is how many events are waiting behind this one.
func Ask(ctx context.Context, primary Allocator, p Problem, backlog int) (Answer, error) {
	fallback, err := Greedy{}.Place(ctx, p)
	if _, same := primary.(Greedy); same || err != nil {
		return Answer{fallback, Primary, nil}, err
	}
	if backlog >= longBacklog {
		return Answer{fallback, Backlog, nil}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	placement, err := primary.Place(ctx, p.clone())
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return Answer{fallback, Slow, fmt.Errorf("it did not answer within %s", Patience)}, nil
	case err != nil:
		return Answer{fallback, Failed, err}, nil
	}
	if err := p.Check(placement); err != nil {
		return Answer{fallback, Invalid, err}, nil
	}
	return Answer{placement, Primary, nil}, nil
}
