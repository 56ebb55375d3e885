package credit

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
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

// Rapid prints the seed of a failure, which -rapid.seed replays.
func TestWindowsAreHonouredAndNoSenderStarves(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l, windows := newLedger()
		outstanding, senders := map[string]int{}, []string{"a", "b", "c", "d"}
		releaseAll := func(s string) {
			for ; outstanding[s] > 0; outstanding[s]-- {
				l.Release(s)
			}
		}
		withSender := func(action func(string)) func(*rapid.T) {
			return func(t *rapid.T) { action(rapid.SampledFrom(senders).Draw(t, "sender")) }
		}
		t.Repeat(map[string]func(*rapid.T){
			"ask":  withSender(l.Ask),
			"pass": withSender(l.Pass),
			"admit": withSender(func(s string) {
				allowed := outstanding[s] < windows[s]
				if require.Equal(t, allowed, l.Admit(s), "the ledger keeps to the window that it announced"); allowed {
					outstanding[s]++
				}
			}),
			"release":   withSender(releaseAll),
			"forget":    withSender(func(s string) { releaseAll(s); l.Forget(s); delete(windows, s) }),
			"resize":    func(t *rapid.T) { l.Resize(rapid.IntRange(1, 6).Draw(t, "slots")) },
			"drop idle": func(*rapid.T) { l.DropIdle() },
		})

		for _, s := range senders {
			releaseAll(s)
			l.Pass(s)
		}
		served := map[string]bool{}
		for range len(senders) {
			for _, s := range senders {
				l.Ask(s)
			}
			for _, s := range senders {
				if l.Admit(s) {
					served[s] = true
					l.Release(s)
				}
			}
			total := 0
			for _, window := range windows {
				total += window
			}
			require.LessOrEqual(t, total, l.Slots(), "once earlier grants are used up, the windows fit the slots")
		}
		require.Len(t, served, len(senders))
	})
}
