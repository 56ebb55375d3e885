// Package resend decides whether a request that got no answer is sent again. It
// serves every sender of requests other than calls, which have retries instead.
// It does no I/O: the sender chooses the member, and does the waiting.
//
// Every attempt at a request carries the same idempotency token, so that its
// receivers can carry it out once. Package idempotency has their half of the rule.
package resend

import (
	"math/rand/v2"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	// AckTimeout is how long a request that must get through, such as the news of a departure, waits before it is [Unanswered].
	AckTimeout = 500 * time.Millisecond
	// maxLosses stops a request that crashes each member that it is sent to.
	maxLosses = 4
)

// Outcome is how one attempt at a request ended.
type Outcome int

const (
	// Answered means that the request has its answer, which may be an error.
	Answered Outcome = iota
	// Refused means that the request was not carried out, and that a later attempt may succeed.
	Refused
	// Unanswered means that the member is slow or has stopped on purpose. It may have carried the request out.
	Unanswered
	// Lost means that the member failed while it had the request. It may have carried the request out, or been crashed by it.
	Lost
)

// OutcomeOf returns the outcome of an attempt that ended with err, which may be nil.
func OutcomeOf(err error) Outcome {
	switch pb.FailoverOf(err) {
	case pb.FailoverSafe:
		return Refused
	case pb.FailoverMayRepeat:
		return Lost
	}
	return Answered
}

// Attempts follows the attempts at one request.
type Attempts struct {
	token  *pb.Sending
	losses int
}

// Start must precede the first attempt at a request. It gives the request an idempotency
// token, unless the request is being passed on and already has that of its first sender.
func Start(request *pb.Message) *Attempts {
	if request.Sending == nil {
		request.Sending = &pb.Sending{Request: rand.Uint64()}
	}
	return &Attempts{token: request.Sending}
}

// Again records how an attempt ended, and reports whether to make another. If
// the attempt may have been carried out, it marks the request as a repeat.
func (a *Attempts) Again(outcome Outcome) bool {
	if outcome == Unanswered || outcome == Lost {
		a.token.Repeat = true
	}
	if outcome == Lost {
		a.losses++
	}
	return outcome != Answered && a.losses < maxLosses
}
