// Package callstats counts how calls end. Tallies add up, so a client's become part
// of its scheduler's, and the schedulers' part of a monitor's.
package callstats

import (
	"math"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	// failuresKept shows what is going wrong, and keeps a flood of errors cheap.
	failuresKept = 3
	// longestFailure is in bytes.
	longestFailure = 4 << 10
)

// bounds are those of [pb.Tally.Latencies].
var bounds = func() (all []time.Duration) {
	for tenth := time.Microsecond; tenth <= 1000*time.Second; tenth *= 10 {
		for _, step := range []time.Duration{10, 12, 15, 20, 25, 30, 40, 50, 60, 80} {
			all = append(all, step*tenth)
		}
	}
	return all
}()

// Count notes a call's outcome, which is nil for success.
func Count(t *pb.Tally, failure *pb.Error) {
	outcome(t, failure.GetCode()).Calls++
	if failure.GetCode() == pb.ErrQueueFull && len(t.Failures) > 0 { // It comes in floods, and must leave room for the others.
		return
	}
	if isError(failure.GetCode()) && len(t.Failures) < failuresKept {
		t.Failures = append(t.Failures, &pb.Failure{Time: timestamppb.Now(), Code: failure.Code.Word(), Message: abridge(failure.Error())})
	}
}

// Time notes how long a call took.
func Time(t *pb.Tally, took time.Duration) {
	bucket, _ := slices.BinarySearch(bounds, took)
	extend(t, bucket+1)
	t.Latencies[bucket]++
	t.Seconds += took.Seconds()
}

// Add makes t count other's calls too. Other may be nil.
func Add(t, other *pb.Tally) {
	for _, o := range other.GetOutcomes() {
		outcome(t, o.Code).Calls += o.Calls
	}
	latencies, failures := other.GetLatencies(), other.GetFailures()
	extend(t, min(len(latencies), len(bounds)+1))
	for bucket := range min(len(latencies), len(t.Latencies)) {
		t.Latencies[bucket] += latencies[bucket]
	}
	t.Failures = append(t.Failures, failures[:min(len(failures), failuresKept-len(t.Failures))]...)
	t.Retries += other.GetRetries()
	t.Seconds += other.GetSeconds()
}

// Ended returns how many calls have, and how many of them in an error. A call that a full queue refused may yet be offered again.
func Ended(t *pb.Tally) (calls, errors uint64) {
	for _, o := range t.GetOutcomes() {
		if o.Code == pb.ErrQueueFull {
			continue
		}
		if calls += o.Calls; isError(o.Code) {
			errors += o.Calls
		}
	}
	return calls, errors
}

// Within returns how many calls took at most limit, which is exact if that is a bound.
func Within(t *pb.Tally, limit time.Duration) (calls uint64) {
	for bucket, count := range t.GetLatencies() {
		if limit == math.MaxInt64 || (bucket < len(bounds) && bounds[bucket] <= limit) {
			calls += count
		}
	}
	return calls
}

// Timed returns how many calls were timed.
func Timed(t *pb.Tally) uint64 { return Within(t, math.MaxInt64) }

// Quantile estimates the time that a share of the calls took at most. It is zero if there were none.
func Quantile(t *pb.Tally, share float64) time.Duration {
	rank, lower := share*float64(Timed(t)), time.Duration(0)
	for bucket, count := range t.GetLatencies() {
		upper := bounds[min(bucket, len(bounds)-1)]
		if count > 0 && rank <= float64(count) {
			return lower + time.Duration(float64(upper-lower)*rank/float64(count))
		}
		rank, lower = rank-float64(count), upper
	}
	return 0
}

// isError is false for a cancel, which is its caller's wish.
func isError(code pb.ErrorCode) bool { return code != 0 && code != pb.ErrCancelled }

func outcome(t *pb.Tally, code pb.ErrorCode) *pb.Outcome {
	for _, o := range t.Outcomes {
		if o.Code == code {
			return o
		}
	}
	t.Outcomes = append(t.Outcomes, &pb.Outcome{Code: code})
	return t.Outcomes[len(t.Outcomes)-1]
}

func extend(t *pb.Tally, buckets int) {
	if missing := buckets - len(t.Latencies); missing > 0 {
		t.Latencies = append(t.Latencies, make([]uint64, missing)...)
	}
}

// abridge keeps both ends, since an error begins with what failed and a traceback ends with where.
func abridge(text string) string {
	if len(text) > longestFailure {
		text = text[:longestFailure/2] + "\n…\n" + text[len(text)-longestFailure/2:]
	}
	return strings.ToValidUTF8(text, "")
}
