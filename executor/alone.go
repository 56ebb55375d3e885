package executor

import (
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/messages/transport"
)

// firstPatience is how long a replica at first holds other calls back, in order to empty itself.
const firstPatience = time.Second

// isolation is how a replica with concurrency or batches runs a call that must run alone.
//
// Only an empty replica admits such a call, so the call never waits here and stays free to go to
// another replica. A busy replica hands it back and shrinks to one slot, so that it is empty when
// that sender's turn next comes. If its calls take too long to end, it opens again. It does not try
// again while any of those calls is left, so a call that hangs costs it one pause and no more.
type isolation struct {
	emptyingFor *transport.Peer // The sender that it is emptying itself for, or nil.
	giveUp      *awake.Timer
	failures    int    // How many times in a row it has given up. Its patience doubles with each.
	lastSlow    uint64 // The id of the last call that it had when it gave up.
}

// mayJoin reports whether a call can be added to those that the replica has.
func (r *replica) mayJoin(sender *transport.Peer, alone bool) bool {
	switch {
	case len(r.calls) == 0:
		if alone {
			r.failures = 0
		}
		if alone || r.emptyingFor == sender { // Or the sender's call has gone elsewhere.
			r.emptyingFor = nil
		}
		return true
	case r.runsAlone():
		return false
	case alone && r.emptyingFor == nil && r.calls[0].id > r.lastSlow:
		r.startEmptying(sender)
	}
	return !alone
}

func (r *replica) runsAlone() bool { return len(r.calls) > 0 && r.calls[0].request.GetCall().Alone }

func (r *replica) startEmptying(sender *transport.Peer) {
	r.emptyingFor = sender
	r.ledger.Resize(1)
	var timer *awake.Timer
	timer = awake.AfterFunc(firstPatience<<min(r.failures, 16), func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.emptyingFor != nil && r.giveUp == timer {
			r.emptyingFor, r.lastSlow = nil, r.lastCall
			r.failures++
			r.reopen()
		}
	})
	r.giveUp = timer
}

// reopen offers senders as many slots as the replica may fill just now.
func (r *replica) reopen() {
	if r.emptyingFor != nil || r.runsAlone() {
		r.ledger.Resize(1)
	} else {
		r.ledger.Resize(r.function.Options.Slots())
	}
}
