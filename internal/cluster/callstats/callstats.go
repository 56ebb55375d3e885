// Package callstats counts how calls end and how long they take. The statistics can be added, so a
// client's become part of its scheduler's, and each scheduler's part of a monitor's.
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
	// maxFailures is enough to show what is going wrong, and few enough to keep a flood of errors cheap.
	maxFailures     = 3
	maxFailureBytes = 4 << 10
)

// bounds are the upper bounds of the buckets in [pb.CallStats.Latencies].
var bounds = func() (all []time.Duration) {
	for tenth := time.Microsecond; tenth <= 1000*time.Second; tenth *= 10 {
		for _, step := range []time.Duration{10, 12, 15, 20, 25, 30, 40, 50, 60, 80} {
			all = append(all, step*tenth)
		}
	}
	return all
}()

// Count records a call's outcome. The failure is nil for a success.
func Count(t *pb.CallStats, failure *pb.Error) { CountMany(t, failure, 1) }

// CountMany records that some calls had the same outcome.
func CountMany(t *pb.CallStats, failure *pb.Error, calls uint64) {
	outcome(t, failure.GetCode()).Calls += calls
	if failure.GetCode() == pb.ErrQueueFull && len(t.Failures) > 0 { // This error comes in floods, and must not crowd out the others.
		return
	}
	if isError(failure.GetCode()) && len(t.Failures) < maxFailures {
		t.Failures = append(t.Failures, &pb.Failure{Time: timestamppb.Now(), Code: failure.Code.Word(), Message: truncate(failure.Error())})
	}
}

// Time records how long a call took.
func Time(t *pb.CallStats, took time.Duration) { TimeMany(t, took, 1) }

// TimeMany records that some calls each took as long.
func TimeMany(t *pb.CallStats, took time.Duration, calls uint64) {
	bucket, _ := slices.BinarySearch(bounds, took)
	extend(t, bucket+1)
	t.Latencies[bucket] += calls
	t.Seconds += took.Seconds() * float64(calls)
}

// Add adds other's calls to t. Other may be nil.
func Add(t, other *pb.CallStats) {
	for _, o := range other.GetOutcomes() {
		outcome(t, o.Code).Calls += o.Calls
	}
	latencies, failures := other.GetLatencies(), other.GetFailures()
	extend(t, min(len(latencies), len(bounds)+1))
	for bucket := range min(len(latencies), len(t.Latencies)) {
		t.Latencies[bucket] += latencies[bucket]
	}
	t.Failures = append(t.Failures, failures[:min(len(failures), maxFailures-len(t.Failures))]...)
	t.Retries += other.GetRetries()
	t.Seconds += other.GetSeconds()
}

// Ended returns how many calls have ended, and how many of those in an error. It leaves
// out the calls that a full queue refused, since they may be sent again.
func Ended(t *pb.CallStats) (calls, errors uint64) {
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

// Failed reports whether [Ended] counts a call as an error. The failure is nil for a success.
func Failed(failure *pb.Error) bool {
	return failure.GetCode() != pb.ErrQueueFull && isError(failure.GetCode())
}

// Within returns how many calls took at most limit. The count is exact if limit is a bucket's bound.
func Within(t *pb.CallStats, limit time.Duration) (calls uint64) {
	for bucket, count := range t.GetLatencies() {
		if limit == math.MaxInt64 || (bucket < len(bounds) && bounds[bucket] <= limit) {
			calls += count
		}
	}
	return calls
}

// Timed returns how many calls were timed.
func Timed(t *pb.CallStats) uint64 { return Within(t, math.MaxInt64) }

// Quantile estimates the time that a share of the calls took at most. It is zero if there were none.
func Quantile(t *pb.CallStats, share float64) time.Duration {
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

// isError is false for a cancel, since the caller asked for that, and for a refusal, since the function did its work.
func isError(code pb.ErrorCode) bool {
	return code != 0 && code != pb.ErrCancelled && code != pb.ErrRejected
}

func outcome(t *pb.CallStats, code pb.ErrorCode) *pb.Outcome {
	for _, o := range t.Outcomes {
		if o.Code == code {
			return o
		}
	}
	t.Outcomes = append(t.Outcomes, &pb.Outcome{Code: code})
	return t.Outcomes[len(t.Outcomes)-1]
}

func extend(t *pb.CallStats, buckets int) {
	if missing := buckets - len(t.Latencies); missing > 0 {
		t.Latencies = append(t.Latencies, make([]uint64, missing)...)
	}
}

// truncate shortens a long error. It keeps both ends, since an error begins with what failed and a traceback ends with where.
func truncate(text string) string {
	if len(text) > maxFailureBytes {
		text = text[:maxFailureBytes/2] + "\n…\n" + text[len(text)-maxFailureBytes/2:]
	}
	return strings.ToValidUTF8(text, "")
}
