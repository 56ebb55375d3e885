package httpapi

import (
	"cmp"
	"errors"
	"net/http"
	"slices"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/scheduler/keyring"
)

// publicCodes are the errors whose messages hold only hotpin's own words, limits and the names of functions.
// Any other message may quote an exception, source code, a worker's output or the cluster's addresses.
var publicCodes = []pb.ErrorCode{pb.ErrNotFound, pb.ErrTooLarge, pb.ErrQueueFull, pb.ErrTimedOut, pb.ErrCancelled, pb.ErrConflict}

// summaries replace the messages of errors whose codes are not in publicCodes.
var summaries = map[pb.ErrorCode]string{
	pb.ErrRaised:      "the function raised an exception",
	pb.ErrCrashed:     "the function crashed",
	pb.ErrLoadFailed:  "the function failed to load",
	pb.ErrInvalid:     "the function cannot take these arguments; check that the body is what it takes, and matches its Content-Type",
	pb.ErrNoCapacity:  "the function has nowhere to run",
	pb.ErrUnavailable: "a part of the cluster is unreachable or stopping; the request may or may not have been carried out",
}

// redact returns what the call-only token or an access key may learn of a failure: its code, its step and its exception's type.
// The text of a refusal is meant for them.
func redact(failure *pb.Error) *pb.Error {
	if failure.Code == pb.ErrRejected {
		return &pb.Error{Code: failure.Code, Message: failure.Message, Step: failure.Step}
	}
	if failure == keyring.ErrUnknown || slices.Contains(publicCodes, failure.Code) && failure.Exception == nil {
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
	redacted.Message = summary + "; this credential is not shown the details"
	return redacted
}

// visibleOutcome returns a call's reply as the request's credential may see it.
func (a *api) visibleOutcome(r *http.Request, reply *pb.Message) *pb.Message {
	if failure := reply.GetResponse().GetError(); failure != nil && a.credentialOf(r)&outsiders != 0 {
		return pb.Respond(0, redact(failure))
	}
	return reply
}

// writeRefusal answers with an error that is not a call's outcome, redacted for outsiders.
// ErrInvalid is never redacted here, because it describes only the request.
func (a *api) writeRefusal(w http.ResponseWriter, r *http.Request, err error) {
	if a.credentialOf(r)&outsiders != 0 && !errors.Is(err, pb.ErrInvalid) {
		err = redact(pb.AsError(err))
	}
	writeError(w, err)
}
