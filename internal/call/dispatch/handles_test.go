package dispatch

import (
	"bytes"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

func withHandle() *pb.Value { return bulk.New(pb.Bytes, bytes.NewReader([]byte("x")), 1) }

func (r *rig) isReleased(v *pb.Value) bool { return bulk.Copy(r.t.Context(), io.Discard, v) != nil }

func TestADagReleasesTheResultsThatItDoesNotPassOn(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serve(1, 1)
		interim, last := withHandle(), withHandle()
		r.submit(&pb.Call{Function: "dag"})
		r.end(r.next(), nil, interim)
		assert.False(t, r.isReleased(interim), "the next step has yet to read it")
		r.end(r.next(), nil, last)
		assert.True(t, r.isReleased(interim))
		assert.False(t, r.isReleased(last))
	})
}

func TestTheResultsOfACancelledCallAreReleased(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serve(1, 1)
		interim, item, last := withHandle(), withHandle(), withHandle()
		r.submit(&pb.Call{Function: "dag", Stream: true})
		r.end(r.next(), nil, interim)
		step := r.next()
		r.Cancel(&r.caller, r.lastID)
		r.Handle(&r.link, &pb.Message{Id: step.Id, Values: []*pb.Value{item}, Body: &pb.Message_Chunk{Chunk: &pb.Chunk{}}})
		r.end(step, nil, last)
		assert.Equal(t, []bool{true, true, true}, []bool{r.isReleased(interim), r.isReleased(item), r.isReleased(last)})
	})
}

func TestACallThatIsCutOffIsSafeToResendOnlyIfNoAttemptStarted(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serve(1, 1)
		r.submit(&pb.Call{Function: "f", Attempt: 1}) // Its client has counted that attempt.
		r.end(r.next(), pb.CutOff(io.EOF, pb.FailoverSafe))
		assert.Equal(t, pb.FailoverSafe, r.outcome().Failover)

		r.call()
		r.end(r.next(), pb.Errorf(pb.ErrCrashed, "it was killed"))
		r.end(r.next(), pb.CutOff(io.EOF, pb.FailoverSafe))
		assert.Equal(t, pb.FailoverMayRepeat, r.outcome().Failover)
	})
}

func TestAResultNamesTheAttemptThatGaveIt(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serve(1, 1)
		r.call()
		r.end(r.next(), pb.Errorf(pb.ErrCrashed, "it was killed"))
		r.end(r.next(), nil, withHandle())
		assert.EqualValues(t, 1, r.answersAfter(0)[0].GetResponse().Attempt)
	})
}
