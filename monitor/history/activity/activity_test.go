package activity

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/cluster/callstats"
	pb "github.com/hotpin/hotpin/messages"
)

// fixture gives a recorder a scheduler's report twice a second.
type fixture struct {
	recorder Recorder
	now      time.Time
	levels   map[string]Level
}

func (f *fixture) pass(d time.Duration, eachReport ...*pb.Error) {
	for end := f.now.Add(d); f.now.Before(end); {
		f.now = f.now.Add(time.Second / 2)
		for _, outcome := range eachReport {
			t := &pb.CallStats{Function: "f"}
			callstats.Count(t, outcome)
			callstats.Time(t, 90*time.Millisecond)
			f.recorder.Add(t)
		}
		f.recorder.Sample(f.now, func() map[string]Level { return f.levels })
	}
}

func TestASteadyLoadIsDrawnLevelAndThenAgesOut(t *testing.T) {
	f := &fixture{now: time.Unix(1000, 0)}
	f.pass(4500 * time.Millisecond)
	f.levels = map[string]Level{"f": {Queued: 5, Replicas: 2}}
	f.pass(6*time.Second, nil, nil, nil)
	f.levels = nil
	f.pass(2 * time.Second)

	var got []string
	for _, s := range f.recorder.Of("f").Samples {
		got = append(got, fmt.Sprintf("%d: %g/s, %.2f s, %d on %d", s.Time.Seconds, s.CallsPerSecond, s.P50Seconds, s.Queued, s.Replicas))
	}
	assert.Equal(t, []string{
		"1002: 0/s, 0.00 s, 0 on 0", "1004: 0/s, 0.00 s, 0 on 0",
		"1006: 6/s, 0.09 s, 5 on 2", "1008: 6/s, 0.09 s, 5 on 2", "1010: 6/s, 0.09 s, 5 on 2",
		"1012: 0/s, 0.00 s, 0 on 0",
	}, got)

	f.pass(10 * time.Minute)
	assert.Len(t, f.recorder.Of("f").Samples, maxSamples)
	assert.Empty(t, f.recorder.functions, "an idle function takes no room")
}

func TestOneErrorOverAndOverDoesNotPushOutAnother(t *testing.T) {
	f := &fixture{now: time.Unix(1000, 0)}
	f.pass(time.Second, pb.Errorf(pb.ErrRaised, "rare"))
	f.pass(time.Hour, pb.Errorf(pb.ErrTimedOut, "common"), nil)

	failures := f.recorder.Of("f").Failures
	require.Len(t, failures, 2)
	assert.Equal(t, []string{"rare", "common"}, []string{failures[0].Message, failures[1].Message})
	assert.InDelta(t, 2, f.recorder.Latest("f").ErrorsPerSecond, 0.001)
	assert.Len(t, f.recorder.functions["f"].points, maxSamples)
}
