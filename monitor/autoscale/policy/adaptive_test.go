package policy

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

var adaptive = Adaptive{DefaultPrice}

// afterCalls returns a function that has had calls at even intervals until now, and takes a second to start.
func afterCalls(calls int, interval, run time.Duration, rs ...Replica) Function {
	f := function(rs...)
	f.Learned = &LearnedProfile{}
	f.Learned.Start(time.Second)
	for i := range calls {
		at := now.Add(-time.Duration(calls-1-i) * interval)
		f.Learned.Arrive(at, 1)
		f.Learned.Complete(at, completed(1, run))
	}
	return f
}

func TestAdaptive(t *testing.T) {
	busy := Replica{CallAge: ms}
	queued := func(f Function, calls int) Function {
		f.Queue, f.Running = Queue{Calls: calls, Waiting: true, Offered: len(f.Replicas)}, len(f.Replicas)
		return f
	}
	slots := func(f Function, n int) Function {
		f.Slots = n
		return f
	}
	for _, row := range []struct {
		name   string
		f      Function
		want   int
		reason string
	}{
		{"wants nothing for a function that was never called", afterCalls(0, 0, 0), 0, ""},
		{"tries one replica on calls of unknown length", queued(afterCalls(0, 0, 0), 100), 1, "100 calls waiting, with no replica ready"},
		{"starts one for each long call that waits", queued(afterCalls(1, 0, time.Minute), 8), 8, "at about 1m0s a call"},
		{"starts none for a queue that will clear first", queued(afterCalls(1, 0, ms, busy), 100), 1, ""},
		{"believes a call's age over the mean", queued(afterCalls(1, 0, ms, Replica{CallAge: time.Minute}), 3), 4, "3 calls waiting"},
		{"counts a replica's slots", queued(slots(afterCalls(1, 0, time.Minute), 4), 8), 2, "8 calls waiting"},
		{"keeps headroom over the load", afterCalls(5000, 10*ms, 95*ms), 13, "calls a second, evenly spaced, at 95ms a call"},
		{"needs one replica for that load with concurrency", slots(afterCalls(5000, 10*ms, 95*ms), 50), 1, "headroom"},
	} {
		t.Run(row.name, func(t *testing.T) {
			d := adaptive.Decide(row.f, now)
			assert.Equal(t, row.want, d.Replicas)
			assert.Contains(t, d.Reason, row.reason)
		})
	}
}

func TestASurplusOverMaxReplicasIsPutDownToThat(t *testing.T) {
	f := afterCalls(1, 0, ms, Replica{Idle: ms}, Replica{Idle: ms})
	f.Max = 1
	assert.Equal(t, "down to 1: max_replicas is 1 and it has 2", adaptive.Decide(f, now).Reason)
}

func TestAnExplanationSaysWhatHappensNext(t *testing.T) {
	f := afterCalls(20, 5*time.Minute, ms, Replica{Idle: ms})
	assert.Regexp(t, `^with no more calls, it falls to 0 replicas in .*s, and a replica is started in 4m5\ds, for the call`, adaptive.Explain(f, now).Next)
	assert.Equal(t, []string{"the last call was 10s ago", "pauses usually last 5m0s", "a call takes 1ms", "a replica starts in 1s"},
		f.Learned.Measured(now.Add(10*time.Second)))
}

func TestExplicitOptionsWinAndAStoredProfileDecidesAlike(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		span := func(name string, limit time.Duration) time.Duration {
			return time.Duration(rapid.Int64Range(0, limit.Milliseconds()).Draw(t, name)) * ms
		}
		f := afterCalls(rapid.IntRange(0, 300).Draw(t, "calls"), span("interval", time.Minute), span("run", time.Minute))
		for range rapid.IntRange(0, 6).Draw(t, "replicas") {
			f.Replicas = append(f.Replicas, Replica{Idle: ms + span("idle", 2*time.Minute)})
		}
		f.Min = rapid.IntRange(0, 3).Draw(t, "min")
		f.Max = f.Min + rapid.IntRange(1, 6).Draw(t, "room")
		later := now.Add(span("later", 5*time.Minute))

		d := adaptive.Decide(f, later)
		require.True(t, f.Min <= d.Needed && d.Needed <= d.Replicas && d.Replicas <= f.Max, d)
		require.Equal(t, d.Replicas != len(f.Replicas), d.Reason != "")
		require.True(t, d.Review.IsZero() || d.Review.After(later))
		require.LessOrEqual(t, len(f.Learned.Stored().Pauses), maxPauses)
		f.Learned = Restore(f.Learned.Stored(), later)
		require.Equal(t, d.Replicas, adaptive.Decide(f, later).Replicas)

		f.IdleTimeout = new(time.Minute)
		unexpired := len(slices.DeleteFunc(slices.Clone(f.Replicas), func(r Replica) bool { return r.Idle >= time.Minute }))
		require.Equal(t, min(max(unexpired, f.Min), f.Max), adaptive.Decide(f, later.Add(time.Minute)).Replicas)
	})
}

func TestALeaderWhoseClockWasAheadDoesNotHoldReplicas(t *testing.T) {
	f := afterCalls(300, 10*ms, 50*ms)
	f.Replicas = []Replica{{Idle: time.Hour}}
	behind := now.Add(-24 * time.Hour)
	f.Learned = Restore(f.Learned.Stored(), behind)
	assert.Zero(t, adaptive.Decide(f, behind.Add(3*time.Hour)).Replicas)
}
