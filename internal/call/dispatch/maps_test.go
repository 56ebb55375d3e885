package dispatch

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
)

func TestAMapsQueuedCallsGoBackOnceItsResultsAreOverItsBytes(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		submit := func(id uint64, attempt uint32) {
			r.submit(&pb.Call{Function: "f", MapId: id, MapBytes: 100, Attempt: attempt})
		}
		result := &pb.Value{Codec: pb.Bytes, Handle: &pb.Handle{Size: 60}}
		r.serve(1, 1)
		for range 4 {
			submit(1, 0)
		}
		submit(1, 1)
		submit(2, 0)
		r.end(r.next(), nil, result)
		assert.Nil(t, r.outcome())
		r.end(r.next(), nil, result)
		answers := r.answersAfter(0)
		require.Len(t, answers, 3)
		assert.True(t, pb.AsError(answers[1].Err()).MapPaused)
		assert.True(t, pb.AsError(answers[2].Err()).MapPaused)

		submit(1, 0)
		for _, which := range []string{"one that may have run", "another map's", "one that is sent again"} {
			r.end(r.next(), nil, result)
			assert.Nil(t, r.outcome(), which)
		}
		assert.Empty(t, r.router.maps)
	})
}
