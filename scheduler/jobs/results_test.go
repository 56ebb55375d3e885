package jobs

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/call/dispatch"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

const transferTime = 20 * time.Second

// heldResult is a large result on an executor.
type heldResult struct {
	lost, released atomic.Bool
	badStart       atomic.Bool // It is true if only the end can be read.
}

func (r *heldResult) ReadAt(buffer []byte, offset int64) (int, error) {
	if r.lost.Load() || (r.badStart.Load() && offset == 0) {
		return 0, errors.New("the executor has gone")
	}
	return len(buffer), nil
}

func (r *heldResult) Close() error {
	r.released.Store(true)
	return nil
}

// succeedLarge ends the first job with a large result.
func (w *world) succeedLarge() *heldResult {
	var claim dispatch.Claim
	w.after(0, func() {
		claim = w.running["0"]
		delete(w.running, "0")
	})
	result := &heldResult{}
	claim.Send(pb.Succeed(0, bulk.New(pb.Bytes, result, 1<<30)))
	return result
}

// endJob is storage's part in an upload.
func (w *world) endJob(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	w.mu.Lock()
	down, full := w.down, w.full
	w.mu.Unlock()
	id, answer := m.GetEndJob().Attempt.Id, &pb.GenericResponse_ClaimedJobs{ClaimedJobs: &pb.ClaimedJobs{}}
	if down {
		return nil, errOutage
	} else if full {
		answer.ClaimedJobs.Unstored = []string{id}
		return pb.Answer(0, answer), nil
	}
	select {
	case <-time.After(transferTime):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if _, err := bulk.ReadPart(ctx, m.Values[1], 0); err != nil {
		return nil, pb.CutOff(err, pb.FailoverSafe)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.outcomes[id] = pb.Succeed(0)
	return pb.Answer(0, answer), nil
}

func TestASlowResultHoldsUpNoOtherJob(t *testing.T) {
	withWorld(t, 1, func(t *testing.T, w *world) {
		w.submit(t, 3)
		result := w.succeedLarge()
		w.succeed()
		w.succeed()
		w.after(0, func() { assert.Len(t, w.outcomes, 2) })
		w.stop()
		assert.Len(t, w.outcomes, 3, "a stop waits for it")
		assert.True(t, result.released.Load())
	})
}

func TestALargeResultWaitsForStorageAndForRoom(t *testing.T) {
	withWorld(t, 1, func(t *testing.T, w *world) {
		w.submit(t, 1)
		w.after(0, func() { w.down = true })
		w.succeedLarge()
		w.after(time.Minute, func() { w.down, w.full = false, true })
		w.after(time.Minute, func() { w.full = false })
		assert.Contains(t, w.service.Warnings()[0], "its result of 1.0 GiB waits for room")
		w.after(time.Minute, func() { require.NoError(t, w.outcomes["0"].Err()) })
		assert.Len(t, w.outcomes, 1)
		assert.Empty(t, w.service.Warnings())
	})
}

func TestAResultThatIsLostSpendsARetryUnlessStorageKeptItWaiting(t *testing.T) {
	for _, full := range []bool{false, true} {
		withWorld(t, 1, func(t *testing.T, w *world) {
			w.submit(t, 1)
			w.after(0, func() { w.full = full })
			result := w.succeedLarge()
			w.after(transferTime/2, func() { result.lost.Store(true) })
			w.after(transferTime, func() {
				require.ErrorIs(t, w.outcomes["0"].Err(), pb.ErrCrashed)
				assert.Equal(t, full, pb.Interrupted(w.outcomes["0"].Err()))
			})
		})
	}
}

func TestAResultThatCanNeverBeReadWholeSpendsARetry(t *testing.T) {
	withWorld(t, 1, func(t *testing.T, w *world) {
		w.submit(t, 1)
		result := w.succeedLarge()
		result.badStart.Store(true)
		w.after(3*transferTime, func() { assert.Empty(t, w.outcomes) })
		w.after(maxCutOffs*transferTime, func() {
			require.ErrorIs(t, w.outcomes["0"].Err(), pb.ErrCrashed)
			assert.False(t, pb.Interrupted(w.outcomes["0"].Err()))
		})
		assert.True(t, result.released.Load())
	})
}

func TestTheResultOfACancelledJobIsLetGo(t *testing.T) {
	withWorld(t, 1, func(t *testing.T, w *world) {
		w.submit(t, 1)
		result := w.succeedLarge()
		w.after(0, func() { w.revoked = []string{"0"} })
		w.after(idleSurveyInterval, func() { assert.True(t, result.released.Load()) })
		w.after(transferTime, func() { assert.Empty(t, w.outcomes) })
	})
}
