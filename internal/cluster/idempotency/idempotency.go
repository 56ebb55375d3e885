// Package idempotency makes a request take effect once, however often it arrives.
//
// A sender that gets no answer sends its request again (see package resend). Every
// attempt carries the same token, and those after the first are marked as repeats.
// They can arrive in any order, because a member that was given up as lost may
// only have been frozen, and passes its attempt on when it thaws.
//
// A receiver keeps a [Record] of each token, and asks [Record.Classify] about
// each attempt. The two receivers differ only in which records they keep:
//
//   - The leader keeps them all in a [Cache], with the responses. A new leader starts with none.
//   - The store keeps only those that [MustPersist] names, so the usual request costs no extra write.
//
// So a repeat can find no record although its request has taken effect. See [MayBeDone].
package idempotency

import pb "github.com/hotpin/hotpin/messages"

// Class is what an attempt at a request means to its receiver.
type Class int

const (
	// New is an attempt at a request that the receiver has no record of. Only this class is carried out.
	New Class = iota
	// Duplicate is a repeat of a request that the receiver has already accepted.
	Duplicate
	// Superseded is a first attempt that arrives after its own repeat. Its sender may have gone on to later changes, which it would undo.
	Superseded
	// Collision is a second first attempt with one token. Its sender has given two requests the same number.
	Collision
)

// Record says which attempts with one token a receiver has accepted. The zero value says none.
type Record struct{ First, Repeat bool }

// Classify returns the class of an attempt whose token has this record.
func (r Record) Classify(token *pb.Sending) Class {
	switch {
	case r == Record{}:
		return New
	case token.Repeat:
		return Duplicate
	case r.First:
		return Collision
	}
	return Superseded
}

// IsSet reports whether a request has a token. One that has none is carried out each time that it arrives.
func IsSet(token *pb.Sending) bool { return token.GetRequest() != 0 }

// MustPersist reports whether the store must have a record of an attempt before its sender hears of success.
// That holds for a repeat, because the first attempt may still arrive, and at a leader that has not seen the repeat.
func MustPersist(token *pb.Sending) bool { return IsSet(token) && token.Repeat }

// MayBeDone reports whether a [New] attempt may find its work done by an earlier one that left no record. If the
// receiver finds the state that the request asks for, it must take that for the request's own work, and succeed.
func MayBeDone(token *pb.Sending) bool { return token.GetRepeat() }
