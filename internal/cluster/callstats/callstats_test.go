package callstats

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	pb "github.com/hotpin/hotpin/messages"
)

func TestAQuantileOfASumIsWithinABucketOfTheTruth(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		times := rapid.SliceOfN(rapid.Int64Range(int64(11*time.Microsecond), int64(20*time.Hour)), 1, 200).Draw(t, "times")
		parts, sum := []*pb.CallStats{{}, {}, {}}, &pb.CallStats{}
		for i, took := range times {
			Time(parts[i%len(parts)], time.Duration(took))
		}
		for _, part := range parts {
			Add(sum, part)
		}
		slices.Sort(times)
		for _, share := range []float64{0.5, 0.99} {
			truth := times[int(math.Ceil(share*float64(len(times))))-1]
			assert.InEpsilon(t, float64(truth), float64(Quantile(sum, share)), 0.34)
		}
		withinASecond, _ := slices.BinarySearch(times, int64(time.Second)+1)
		assert.EqualValues(t, withinASecond, Within(sum, time.Second))
		assert.EqualValues(t, len(times), Timed(sum))
	})
}

func TestAFloodOfLongErrorsStaysSmall(t *testing.T) {
	stats := &pb.CallStats{}
	Count(stats, nil)
	Count(stats, pb.Errorf(pb.ErrCancelled, "cancelled"))
	for range 100 {
		Count(stats, pb.Errorf(pb.ErrQueueFull, "full"))
	}
	for range 100 {
		Count(stats, pb.Errorf(pb.ErrRaised, "first%slast!", strings.Repeat("é", 1<<16)))
	}
	Add(stats, &pb.CallStats{Failures: stats.Failures, Latencies: make([]uint64, 1000)})

	calls, errors := Ended(stats)
	assert.Equal(t, []uint64{102, 100}, []uint64{calls, errors})
	assert.Len(t, stats.Latencies, len(bounds)+1)
	assert.Len(t, stats.Failures, maxFailures)
	message := stats.Failures[1].Message
	assert.Regexp(t, `^firsté+\n…\né+last!$`, message)
	assert.True(t, utf8.ValidString(message))
	assert.Less(t, len(message), maxFailureBytes+10)
}

func TestARefusalIsACallAndNoError(t *testing.T) {
	stats := &pb.CallStats{}
	Count(stats, pb.Errorf(pb.ErrRejected, "the age is negative"))
	calls, failed := Ended(stats)
	assert.Equal(t, []uint64{1, 0}, []uint64{calls, failed})
	assert.Empty(t, stats.Failures)
}
