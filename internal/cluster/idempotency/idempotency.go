// Package idempotency makes a request take effect once, however often it arrives.
//
// A sender that gets no answer sends its request again (see package resend). Every
// attempt carries the same token, and those after the first are marked as repeats.
// They can arrive in any order, because a member that was given up as lost may
// only have been frozen, and passes its attempt on when it thaws.
//
// A receiver carries an attempt out only if it has no record of its token. The
// two receivers differ only in which tokens they record:
//
//   - The leader records them all in a [Cache], with the responses. A new leader starts with none.
//   - The store records only those that [MustPersist] names, so the usual request costs no extra write.
//
// So a repeat can find no record although its request has taken effect. See [MayBeDone].
package idempotency

import pb "github.com/hotpin/hotpin/messages"

// IsSet reports whether a request has a token. One that has none is carried out each time that it arrives.
func IsSet(token *pb.Sending) bool { return token.GetRequest() != 0 }

// MustPersist reports whether the store must have a record of an attempt before its sender hears of success.
// That holds for a repeat, because the first attempt may still arrive, and at a leader that has not seen the repeat.
func MustPersist(token *pb.Sending) bool { return IsSet(token) && token.Repeat }

// MayBeDone reports whether an attempt may find its work done by an earlier one that left no record. If the
// receiver finds the state that the request asks for, it must take that for the request's own work, and succeed.
func MayBeDone(token *pb.Sending) bool { return token.GetRepeat() }
