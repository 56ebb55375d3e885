package journal

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCursorsSurviveDroppedEntries(t *testing.T) {
	j := New(5, func(s string) int { return len(s) })
	j.Add("aa")
	_, first := j.After(0)
	j.Add("bb")
	_, second := j.After(first)
	j.Add("cccc")
	j.Add("d")
	for cursor, want := range map[uint64][]string{0: {"cccc", "d"}, second: {"cccc", "d"}, second + 1: {"d"}, math.MaxUint64: {}} {
		entries, end := j.After(cursor)
		assert.Equal(t, want, entries)
		assert.EqualValues(t, 4, end)
	}
}
