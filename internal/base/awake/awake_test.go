package awake

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestATimeoutLeavesOutAFreeze(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		latest.Store(&checkpoint{at: time.Now()}) // With no ticks, the process looks frozen.
		t.Cleanup(func() { latest.Store(nil) })
		began, late := Now(), errors.New("late")
		ctx, cancel := WithTimeout(t.Context(), time.Minute, late)
		defer cancel()

		time.Sleep(time.Minute)
		synctest.Wait()
		require.NoError(t, ctx.Err())
		assert.Equal(t, tick, Since(began))

		for ctx.Err() == nil {
			time.Sleep(tick)
			read(0)
			synctest.Wait()
		}
		assert.Equal(t, late, context.Cause(ctx))
		assert.Equal(t, time.Minute, Since(began))
		assert.Equal(t, time.Minute-tick, Frozen())
	})
}

func TestAWatchedProcessThatRunsIsNeverFrozen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		defer Watch()()
		began := Now()
		time.Sleep(time.Hour)
		assert.Equal(t, time.Hour, Since(began))
	})
}

func TestAPauseEndsOnTheLastBeatWithinIt(t *testing.T) {
	const ms = time.Millisecond
	for name, row := range map[string]struct{ now, pause, want time.Duration }{
		"from a beat":           {now: 1000 * ms, pause: 500 * ms, want: 500 * ms},
		"after some work":       {now: 1003 * ms, pause: 500 * ms, want: 497 * ms},
		"over several beats":    {now: 1300 * ms, pause: 3000 * ms, want: 2700 * ms},
		"a short one on a beat": {now: 1450 * ms, pause: 100 * ms, want: 50 * ms},
		"between two beats":     {now: 1000 * ms, pause: 100 * ms, want: 100 * ms},
	} {
		assert.Equal(t, row.want, align(row.pause, row.now), name)
	}
}
