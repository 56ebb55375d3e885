package dispatch

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestALineStaysInOrderOfArrivalWhicheverCallsLeaveAndReturn(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var l line
		calls := make([]*call, 8)
		for i := range calls {
			calls[i] = &call{id: uint64(i), arrived: time.Unix(int64(i), 0)}
		}
		var want []uint64
		for _, id := range rapid.SliceOf(rapid.Uint64Range(0, 7)).Draw(t, "calls that join or leave") {
			if i, found := slices.BinarySearch(want, id); found {
				l.remove(calls[id])
				want = slices.Delete(want, i, i+1)
			} else {
				l.add(calls[id])
				want = slices.Insert(want, i, id)
			}
			got := []uint64{}
			for _, c := range l.all {
				got = append(got, c.id)
			}
			require.Equal(t, want, got)
			require.Len(t, want, l.len)
		}
	})
}
