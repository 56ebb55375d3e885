package bulk

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
)

func TestTransfersUnderWayShareTheRoomAndAreCountedOnce(t *testing.T) {
	room := int64(110)
	l := &ledger{measure: func() int64 { return room }, spare: 10}
	first, err := l.reserve(60)
	require.NoError(t, err)
	_, err = l.reserve(41)
	require.ErrorIs(t, err, pb.ErrTooLarge)
	require.ErrorContains(t, err, "41 B does not fit in the 40 B")

	_, _ = first.writer(io.Discard).Write(make([]byte, 50))
	room -= 50
	second, err := l.reserve(40)
	require.NoError(t, err, "what has been written is no longer reserved too")
	_, err = l.reserve(11)
	require.Error(t, err)

	first.end()
	second.end()
	_, err = l.reserve(50)
	assert.NoError(t, err, "a transfer that fails gives its room back")
}

func TestSmallValuesCannotTakeMoreThanTheSpareMemory(t *testing.T) {
	l := &ledger{measure: func() int64 { return 1 }, spare: 10}
	for i := range 20 {
		_, err := l.reserve(1)
		assert.Equal(t, i >= 10, err != nil, "value %d", i)
	}
}

func TestUnknownRoomRefusesNothing(t *testing.T) {
	_, err := (&ledger{measure: func() int64 { return 0 }}).reserve(1 << 40)
	assert.NoError(t, err)
}
