// Package activity remembers each function's recent calls, for people to look at. No decision depends on it.
package activity

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/hotpin/hotpin/internal/cluster/callstats"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// sampleInterval is a little under four reports. Each sample then has the same number of reports, and a steady rate is drawn level.
	sampleInterval = 1900 * time.Millisecond
	maxSamples     = 300
	maxFailures    = 20
)

// Recorder samples the activity of all functions. It belongs to one goroutine, and its zero value is empty.
// A function takes memory in it only while that function has something to show.
type Recorder struct {
	began     time.Time   // When the sample that is being gathered began.
	times     []time.Time // When each of the kept samples was taken.
	taken     int         // How many samples have ever been taken.
	functions map[string]*series
}

// Level is a function's load at one moment.
type Level struct {
	Queued, Running, Replicas uint32
	OldestJobSeconds          float32
}

type series struct {
	gathered *pb.CallStats
	points   []point // Samples that would be all zeros are left out.
	failures []*pb.Failure
}

// point holds a sample in a tenth of the memory that a [pb.Sample] takes.
type point struct {
	number                  int
	calls, errors, p50, p99 float32
	level                   Level
}

func (r *Recorder) seriesOf(function string) *series {
	if r.functions == nil {
		r.functions = map[string]*series{}
	}
	if r.functions[function] == nil {
		r.functions[function] = &series{gathered: &pb.CallStats{}}
	}
	return r.functions[function]
}

// Add counts calls that have ended.
func (r *Recorder) Add(t *pb.CallStats) {
	s := r.seriesOf(t.Function)
	callstats.Add(s.gathered, t)
	for _, failure := range t.Failures {
		repeated := func(earlier *pb.Failure) bool { return earlier.Message == failure.Message }
		s.failures = append(slices.DeleteFunc(s.failures, repeated), failure)
	}
	s.failures = last(s.failures, maxFailures)
}

// Forget drops all that is known of a function.
func (r *Recorder) Forget(function string) { delete(r.functions, function) }

// Sample takes a sample if one is due. Only then does it call levels.
func (r *Recorder) Sample(now time.Time, levels func() map[string]Level) {
	if r.began.IsZero() {
		r.began = now
	}
	elapsed := now.Sub(r.began)
	if elapsed < sampleInterval {
		return
	}
	r.began, r.times, r.taken = now, last(append(r.times, now), maxSamples), r.taken+1
	present := levels()
	for function := range present {
		r.seriesOf(function)
	}
	for function, s := range r.functions {
		if len(s.points) > 0 && s.points[0].number <= r.taken-maxSamples {
			s.points = s.points[1:]
		}
		if calls, errors := callstats.Ended(s.gathered); calls > 0 || present[function] != (Level{}) {
			s.points = append(s.points, point{
				number: r.taken,
				calls:  float32(float64(calls) / elapsed.Seconds()),
				errors: float32(float64(errors) / elapsed.Seconds()),
				p50:    float32(callstats.Quantile(s.gathered, 0.5).Seconds()),
				p99:    float32(callstats.Quantile(s.gathered, 0.99).Seconds()),
				level:  present[function],
			})
			s.gathered.Reset()
		}
		if len(s.points) == 0 && len(s.failures) == 0 {
			r.Forget(function)
		}
	}
}

// Of returns all that is kept of a function.
func (r *Recorder) Of(function string) *pb.Activity {
	activity := &pb.Activity{Function: function}
	for number := r.taken - len(r.times) + 1; number <= r.taken; number++ {
		activity.Samples = append(activity.Samples, r.sample(function, number))
	}
	if s := r.functions[function]; s != nil {
		activity.Failures = s.failures
	}
	return activity
}

// Latest returns a function's newest sample, which is empty until a sample has been taken.
func (r *Recorder) Latest(function string) *pb.Sample {
	if r.taken == 0 {
		return &pb.Sample{}
	}
	return r.sample(function, r.taken)
}

func (r *Recorder) sample(function string, number int) *pb.Sample {
	var p point
	if s := r.functions[function]; s != nil {
		if i, found := slices.BinarySearchFunc(s.points, number, func(p point, number int) int { return p.number - number }); found {
			p = s.points[i]
		}
	}
	return &pb.Sample{
		Time:             timestamppb.New(r.times[len(r.times)-1-(r.taken-number)]),
		CallsPerSecond:   p.calls,
		ErrorsPerSecond:  p.errors,
		P50Seconds:       p.p50,
		P99Seconds:       p.p99,
		Queued:           p.level.Queued,
		OldestJobSeconds: p.level.OldestJobSeconds,
		Running:          p.level.Running,
		Replicas:         p.level.Replicas,
	}
}

func last[T any](all []T, n int) []T { return all[max(0, len(all)-n):] }
