package autoscale

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
)

var now = time.Unix(1000, 0)

func TestTheScalerOverridesItsPolicy(t *testing.T) {
	busy := func(n int) []policy.Replica { return slices.Repeat([]policy.Replica{{CallAge: time.Second}}, n) }
	queue := policy.Queue{Calls: 9, Waiting: true, Offered: 1}
	failed := func(times int) func(*Scaler) {
		return func(s *Scaler) {
			for i := range times {
				s.Starts.Failed(pb.Errorf(pb.ErrLoadFailed, "no weights"), now.Add(time.Duration(i-times)*time.Minute))
			}
		}
	}
	diedEarly := func(s *Scaler) { s.Starts.DiedEarly("exited", now) }
	for _, row := range []struct {
		name   string
		before func(*Scaler)
		in     Snapshot
		want   int
	}{
		{"follows the policy up to max_replicas", nil, Snapshot{Replicas: busy(1), Queue: queue}, 4},
		{"counts recycled replicas against max_replicas", nil, Snapshot{Replicas: busy(1), Recycling: 2, Queue: queue}, 2},
		{"removes none to make room for those", nil, Snapshot{Replicas: busy(2), Recycling: 4, Queue: queue}, 2},
		{"tries one replica after a failed load", failed(1), Snapshot{Queue: queue}, 1},
		{"stops trying until somebody calls", failed(maxUnpromptedStarts), Snapshot{}, 0},
		{"adds none while it backs off", diedEarly, Snapshot{Replicas: busy(1), Queue: queue}, 1},
		{"does not back off while callers have no replica", diedEarly, Snapshot{Queue: queue}, 4},
		{"replaces a lost replica", func(s *Scaler) { s.Replacements.Add("gone", now) }, Snapshot{Replicas: busy(1)}, 2},
		{"forgets one that would have gone idle", func(s *Scaler) { s.Replacements.Add("gone", now.Add(-time.Hour)) }, Snapshot{Replicas: busy(1)}, 1},
	} {
		t.Run(row.name, func(t *testing.T) {
			s := NewScaler(policy.Threshold{}, &pb.Function{Options: &pb.Options{MaxReplicas: 4}}, &policy.LearnedProfile{})
			if row.before != nil {
				row.before(s)
			}
			d, _ := s.Decide(row.in, now)
			assert.Equal(t, row.want, d.Replicas)
		})
	}
}

func TestHistoryIsAMeanThatForgets(t *testing.T) {
	var m meter
	period := func(calls int, each time.Duration) {
		m.period.Completed = policy.Calls{Count: calls, RunTime: time.Duration(calls) * each}
		m.restart(1, now)
	}
	period(120, 125*time.Millisecond)
	period(0, 0)
	period(40, 250*time.Millisecond)
	assert.Equal(t, 160, m.historySum.Count)
	assert.Equal(t, 156250*time.Microsecond, m.historySum.Mean())
	for range historyLength {
		period(1, time.Second)
	}
	assert.Equal(t, policy.Calls{Count: historyLength, RunTime: historyLength * time.Second}, m.historySum)
}
