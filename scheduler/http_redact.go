package scheduler

import (
	"cmp"
	"errors"
	"net/http"
	"slices"

	pb "github.com/hotpin/hotpin/messages"
)

// harmlessCodes are the errors whose messages hold only hotpin's own words, limits and the names of functions.
// Any other message may quote an exception, source code, a worker's output or the cluster's addresses.
var harmlessCodes = []pb.ErrorCode{pb.ErrNotFound, pb.ErrTooLarge, pb.ErrQueueFull, pb.ErrTimedOut, pb.ErrCancelled, pb.ErrConflict}

// summaries take the place of those other messages.
var summaries = map[pb.ErrorCode]string{
	pb.ErrRaised:      "the function raised an exception",
	pb.ErrCrashed:     "the function crashed",
	pb.ErrLoadFailed:  "the function failed to load",
	pb.ErrInvalid:     "the function cannot read its arguments; check that the body is what it takes, and matches its Content-Type",
	pb.ErrNoCapacity:  "the function has nowhere to run",
	pb.ErrUnavailable: "a part of the cluster is unreachable or stopping; the request may or may not have been carried out",
}

// redact returns what the call-only token may learn of a failure: its code, its step and its exception's type.
func redact(failure *pb.Error) *pb.Error {
	if slices.Contains(harmlessCodes, failure.Code) && failure.Exception == nil {
		return failure
	}
	summary := cmp.Or(summaries[failure.Code], "the call failed")
	if failure.Failover == pb.FailoverSafe {
		summary = "a part of the cluster is unreachable or stopping; the request was not carried out, so a retry is safe"
	}
	redacted := &pb.Error{Code: failure.Code, Step: failure.Step}
	if kind := failure.Exception.GetType(); kind != "" {
		summary += " (" + kind + ")"
		redacted.Exception = &pb.Exception{Type: kind}
	}
	redacted.Message = summary + "; the call-only token is not shown the details"
	return redacted
}

// visibleOutcome returns a call's reply as the request's credential may see it.
func (s *scheduler) visibleOutcome(r *http.Request, reply *pb.Message) *pb.Message {
	if failure := reply.GetResponse().GetError(); failure != nil && s.credentialOf(r) == callToken {
		return pb.Respond(0, redact(failure))
	}
	return reply
}

// writeRefusal answers with an error that is not a call's outcome. If that is
// ErrInvalid, it describes the request itself, so every caller may read it.
func (s *scheduler) writeRefusal(w http.ResponseWriter, r *http.Request, err error) {
	if s.credentialOf(r) == callToken && !errors.Is(err, pb.ErrInvalid) {
		err = redact(pb.AsError(err))
	}
	writeError(w, err)
}
