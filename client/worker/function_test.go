package worker

import (
	"bytes"
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/code/workerproto"
)

// collected returns what a caller that does not stream gets from a generator that sends one buffer again and again.
func collected[T any](t *testing.T, refills ...T) string {
	f := Stream(func(_ context.Context, _ any, send func([]T) error) error {
		buffer := make([]T, 1)
		for _, buffer[0] = range refills {
			if err := send(buffer); err != nil {
				return err
			}
		}
		return nil
	})
	var replies bytes.Buffer
	f.answer([]*call{newReplica(&replies).begin(t.Context(), workerproto.Frame{ID: 1})})
	reply, err := (&workerproto.Reader{From: &replies}).Read()
	require.NoError(t, err)
	require.Equal(t, workerproto.Result, reply.Kind)
	return string(reply.Values[0].Data)
}

func TestAGeneratorMayReuseItsBufferWhenItsItemsAreCollected(t *testing.T) {
	assert.Equal(t, "abc", collected[byte](t, 'a', 'b', 'c'))
	assert.Equal(t, "[[1],[2],[3]]", collected(t, 1, 2, 3))
	assert.Equal(t, "[]", collected[int](t))
}
