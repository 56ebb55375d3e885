package credit

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func newLedger() (*Ledger[string], map[string]int) {
	windows := map[string]int{}
	return NewLedger(func(to string, window int) { windows[to] = window }), windows
}

func TestACreditStaysWithItsSender(t *testing.T) {
	l, windows := newLedger()
	l.Ask("a")
	clear(windows)
	for range 3 {
		assert.True(t, l.Admit("a"))
		assert.False(t, l.Admit("a"))
		l.Release("a")
	}
	assert.Empty(t, windows, "no notice was needed")
	assert.False(t, l.Admit("stranger"))
}

func TestSendersTakeTurnsOnOneSlot(t *testing.T) {
	l, windows := newLedger()
	senders := []string{"a", "b", "c"}
	for _, s := range senders {
		l.Ask(s)
	}
	for turn := range 9 {
		holder := senders[turn%3]
		want := map[string]int{"a": 0, "b": 0, "c": 0}
		want[holder] = 1
		assert.Equal(t, want, windows)
		assert.True(t, l.Admit(holder))
		l.Release(holder)
		l.Ask(holder)
	}
}

func TestANewGrantIsKeptUntilItIsUsedOrPassed(t *testing.T) {
	l, windows := newLedger()
	l.Ask("far")
	l.Ask("near")
	assert.Equal(t, map[string]int{"far": 1, "near": 0}, windows)
	l.Pass("far")
	assert.Equal(t, map[string]int{"far": 0, "near": 1}, windows)
}

func TestManySlotsAreSharedAndAStallLeavesOnlyTheRunningCall(t *testing.T) {
	l, windows := newLedger()
	l.Resize(64)
	l.Ask("a")
	l.Ask("b")
	assert.Equal(t, map[string]int{"a": 32, "b": 32}, windows)
	l.Pass("a")
	assert.True(t, l.Admit("b"))
	l.Resize(1)
	l.Ask("a")
	assert.Equal(t, map[string]int{"a": 0, "b": 1}, windows)
	assert.False(t, l.Admit("b"))
}
