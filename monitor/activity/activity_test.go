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

// timedBook hears from a scheduler twice a second.
type timedBook struct {
	Book
	now    time.Time
	levels map[string]Level
}

func (b *timedBook) pass(d time.Duration, eachReport ...*pb.Error) {
	for end := b.now.Add(d); b.now.Before(end); {
		b.now = b.now.Add(time.Second / 2)
		for _, outcome := range eachReport {
			t := &pb.Tally{Function: "f"}
			callstats.Count(t, outcome)
			callstats.Time(t, 90*time.Millisecond)
			b.Add(t)
		}
		b.Sample(b.now, func() map[string]Level { return b.levels })
	}
}

func TestASteadyLoadIsDrawnLevelAndThenAgesOut(t *testing.T) {
	b := &timedBook{now: time.Unix(1000, 0)}
	b.pass(4500 * time.Millisecond)
	b.levels = map[string]Level{"f": {Queued: 5, Replicas: 2}}
	b.pass(6*time.Second, nil, nil, nil)
	b.levels = nil
	b.pass(2 * time.Second)

	var got []string
	for _, s := range b.Of("f").Samples {
		got = append(got, fmt.Sprintf("%d: %g/s, %.2f s, %d on %d", s.Time.Seconds, s.CallsPerSecond, s.P50Seconds, s.Queued, s.Replicas))
	}
	assert.Equal(t, []string{
		"1002: 0/s, 0.00 s, 0 on 0", "1004: 0/s, 0.00 s, 0 on 0",
		"1006: 6/s, 0.09 s, 5 on 2", "1008: 6/s, 0.09 s, 5 on 2", "1010: 6/s, 0.09 s, 5 on 2",
		"1012: 0/s, 0.00 s, 0 on 0",
	}, got)

	b.pass(10 * time.Minute)
	assert.Len(t, b.Of("f").Samples, samplesKept)
	assert.Empty(t, b.functions, "an idle function takes no room")
}

func TestOneErrorOverAndOverDoesNotPushOutAnother(t *testing.T) {
	b := &timedBook{now: time.Unix(1000, 0)}
	b.pass(time.Second, pb.Errorf(pb.ErrRaised, "rare"))
	b.pass(time.Hour, pb.Errorf(pb.ErrTimedOut, "common"), nil)

	failures := b.Of("f").Failures
	require.Len(t, failures, 2)
	assert.Equal(t, []string{"rare", "common"}, []string{failures[0].Message, failures[1].Message})
	assert.InDelta(t, 2, b.Latest("f").ErrorsPerSecond, 0.001)
	assert.Len(t, b.functions["f"].points, samplesKept)
}
