package history

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCursorsSurviveDroppedEntries(t *testing.T) {
	j := journal[string]{budget: 5, sizeOf: func(s string) int { return len(s) }}
	j.add("aa")
	_, first := j.after(0)
	j.add("bb")
	_, second := j.after(first)
	j.add("cccc")
	j.add("d")
	for cursor, want := range map[uint64][]string{0: {"cccc", "d"}, second: {"cccc", "d"}, second + 1: {"d"}, math.MaxUint64: {}} {
		entries, end := j.after(cursor)
		assert.Equal(t, want, entries)
		assert.EqualValues(t, 4, end)
	}
}
