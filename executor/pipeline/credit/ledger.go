// Package credit shares one replica's slots among the senders that want them.
//
// A sender's window is how many unanswered calls it may have on the replica.
// It keeps that window until the ledger changes it, so the usual call needs no
// permission. When there are more senders than slots they take turns, a call each.
package credit

import "slices"

// Ledger holds the accounts of one replica's senders. It does no I/O and is not safe for concurrent use.
type Ledger[Sender comparable] struct {
	notify func(to Sender, window int)
	slots  int
	line   []*account[Sender] // In the order that they asked.
}

type account[Sender comparable] struct {
	sender      Sender
	window      int
	outstanding int
	// reserved is true from a new grant until the sender uses it or passes. The grant cannot
	// be revoked meanwhile, or a sender with a short round trip would starve one with a long one.
	reserved bool
	// active is true if the sender has asked or called since the last DropIdle.
	active bool
}

// NewLedger returns a ledger of one slot. It calls notify with each change of window.
func NewLedger[Sender comparable](notify func(to Sender, window int)) *Ledger[Sender] {
	return &Ledger[Sender]{notify: notify, slots: 1}
}

// Slots is how many calls the replica takes at a time.
func (l *Ledger[Sender]) Slots() int { return l.slots }

// Resize changes the number of slots. Calls that were admitted keep their slots.
func (l *Ledger[Sender]) Resize(slots int) {
	if slots != l.slots {
		l.slots = slots
		l.rebalance()
	}
}

// Ask puts a sender in line. The sender is always notified, even of a window of zero.
func (l *Ledger[Sender]) Ask(sender Sender) {
	a := l.find(sender)
	if a == nil {
		a = &account[Sender]{sender: sender}
		l.line = append(l.line, a)
	}
	a.active = true
	before := a.window
	if l.rebalance(); a.window == before {
		l.notify(sender, a.window)
	}
}

// Pass records that a sender has no use just now for what it was granted.
func (l *Ledger[Sender]) Pass(sender Sender) {
	if a := l.find(sender); a != nil {
		a.reserved = false
		l.rebalance()
	}
}

// Admit takes a slot for a call, if the sender's window allows.
func (l *Ledger[Sender]) Admit(sender Sender) bool {
	a := l.find(sender)
	if a == nil || a.outstanding >= a.window {
		return false
	}
	a.outstanding++
	a.reserved, a.active = false, true
	return true
}

// Release frees the slot of a call that has ended or was taken back.
func (l *Ledger[Sender]) Release(sender Sender) {
	if a := l.find(sender); a != nil {
		a.outstanding--
		l.rebalance()
	}
}

// DropIdle revokes the credit of senders that have not used it since the last DropIdle, if there are other senders.
func (l *Ledger[Sender]) DropIdle() {
	contested := len(l.line) > 1
	l.line = slices.DeleteFunc(l.line, func(a *account[Sender]) bool {
		idle := contested && !a.active && a.window > 0 && a.slotsUsed() == 0
		if a.active = false; idle {
			l.grant(a, 0)
		}
		return idle
	})
	l.rebalance()
}

// IsAwaited reports whether any sender is waiting for credit, or has yet to use what it was granted.
func (l *Ledger[Sender]) IsAwaited() bool {
	return slices.ContainsFunc(l.line, func(a *account[Sender]) bool { return a.window == 0 || a.reserved })
}

// Forget closes the account of a sender that has gone. Its calls must have been released.
func (l *Ledger[Sender]) Forget(sender Sender) {
	l.line = slices.DeleteFunc(l.line, func(a *account[Sender]) bool { return a.sender == sender })
	l.rebalance()
}

// Close empties the ledger without notifying, and returns the senders that were in it.
func (l *Ledger[Sender]) Close() []Sender {
	senders := make([]Sender, len(l.line))
	for i, a := range l.line {
		senders[i] = a.sender
	}
	l.line = nil
	return senders
}

func (l *Ledger[Sender]) find(sender Sender) *account[Sender] {
	for _, a := range l.line {
		if a.sender == sender {
			return a
		}
	}
	return nil
}

// rebalance gives each sender its share of the slots.
func (l *Ledger[Sender]) rebalance() {
	// While senders outnumber slots, a sender that is not using its turn leaves the
	// line. It joins the back by asking again.
	for i := 0; i < len(l.line) && len(l.line) > l.slots; {
		if a := l.line[i]; a.window > 0 && a.slotsUsed() == 0 {
			l.line = slices.Delete(l.line, i, i+1)
			l.grant(a, 0)
		} else {
			i++
		}
	}
	free := l.slots
	for _, a := range l.line {
		free -= a.slotsUsed()
	}
	for i, a := range l.line {
		switch {
		case len(l.line) <= l.slots:
			l.grant(a, (l.slots+i)/len(l.line))
		case a.slotsUsed() > 0:
			l.grant(a, 1)
		case free > 0:
			free--
			l.grant(a, 1)
		}
	}
}

// slotsUsed is how many slots the account keeps from others.
func (a *account[Sender]) slotsUsed() int {
	if a.reserved {
		return 1
	}
	return a.outstanding
}

func (l *Ledger[Sender]) grant(a *account[Sender], window int) {
	if window == a.window {
		return
	}
	a.reserved = a.reserved || a.window == 0
	a.window = window
	l.notify(a.sender, window)
}
