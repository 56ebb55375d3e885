// Package activity remembers each function's recent calls, for people to look at. No decision rests on it.
package activity

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/hotpin/hotpin/internal/cluster/callstats"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// step is a little under four reports, so that each sample has the same number of them and a steady rate is drawn level.
	step         = 1900 * time.Millisecond
	samplesKept  = 300
	failuresKept = 20
)

// Book belongs to one goroutine. Its zero value is empty. A function takes room in it only while it has something to show.
type Book struct {
	began     time.Time   // Of the sample that is being gathered.
	times     []time.Time // Of those that are kept.
	taken     int         // How many there have ever been.
	functions map[string]*record
}

// Level is how a function stands at one moment.
type Level struct {
	Queued, Running, Replicas uint32
	OldestJobSeconds          float32
}

type record struct {
	gathered *pb.Tally
	points   []point // Less those that would be all zeros.
	failures []*pb.Failure
}

// point is a sample in a tenth of the room.
type point struct {
	number                  int
	calls, errors, p50, p99 float32
	Level
}

func (b *Book) record(function string) *record {
	if b.functions == nil {
		b.functions = map[string]*record{}
	}
	if b.functions[function] == nil {
		b.functions[function] = &record{gathered: &pb.Tally{}}
	}
	return b.functions[function]
}

// Add counts calls that have ended.
func (b *Book) Add(t *pb.Tally) {
	r := b.record(t.Function)
	callstats.Add(r.gathered, t)
	for _, failure := range t.Failures {
		repeated := func(earlier *pb.Failure) bool { return earlier.Message == failure.Message }
		r.failures = append(slices.DeleteFunc(r.failures, repeated), failure)
	}
	r.failures = last(r.failures, failuresKept)
}

// Forget drops all that is known of a function.
func (b *Book) Forget(function string) { delete(b.functions, function) }

// Sample takes one if it is due. Only then does it ask for the levels.
func (b *Book) Sample(now time.Time, levels func() map[string]Level) {
	if b.began.IsZero() {
		b.began = now
	}
	elapsed := now.Sub(b.began)
	if elapsed < step {
		return
	}
	b.began, b.times, b.taken = now, last(append(b.times, now), samplesKept), b.taken+1
	present := levels()
	for function := range present {
		b.record(function)
	}
	for function, r := range b.functions {
		if len(r.points) > 0 && r.points[0].number <= b.taken-samplesKept {
			r.points = r.points[1:]
		}
		if calls, errors := callstats.Ended(r.gathered); calls > 0 || present[function] != (Level{}) {
			r.points = append(r.points, point{
				number: b.taken,
				calls:  float32(float64(calls) / elapsed.Seconds()),
				errors: float32(float64(errors) / elapsed.Seconds()),
				p50:    float32(callstats.Quantile(r.gathered, 0.5).Seconds()),
				p99:    float32(callstats.Quantile(r.gathered, 0.99).Seconds()),
				Level:  present[function],
			})
			r.gathered.Reset()
		}
		if len(r.points) == 0 && len(r.failures) == 0 {
			b.Forget(function)
		}
	}
}

// Of returns all that is kept of a function.
func (b *Book) Of(function string) *pb.Activity {
	activity := &pb.Activity{Function: function}
	for number := b.taken - len(b.times) + 1; number <= b.taken; number++ {
		activity.Samples = append(activity.Samples, b.sample(function, number))
	}
	if r := b.functions[function]; r != nil {
		activity.Failures = r.failures
	}
	return activity
}

// Latest returns a function's newest sample, which is empty before the first.
func (b *Book) Latest(function string) *pb.Sample {
	if b.taken == 0 {
		return &pb.Sample{}
	}
	return b.sample(function, b.taken)
}

func (b *Book) sample(function string, number int) *pb.Sample {
	var p point
	if r := b.functions[function]; r != nil {
		if i, found := slices.BinarySearchFunc(r.points, number, func(p point, number int) int { return p.number - number }); found {
			p = r.points[i]
		}
	}
	return &pb.Sample{
		Time:             timestamppb.New(b.times[len(b.times)-1-(b.taken-number)]),
		CallsPerSecond:   p.calls,
		ErrorsPerSecond:  p.errors,
		P50Seconds:       p.p50,
		P99Seconds:       p.p99,
		Queued:           p.Queued,
		OldestJobSeconds: p.OldestJobSeconds,
		Running:          p.Running,
		Replicas:         p.Replicas,
	}
}

func last[T any](all []T, n int) []T { return all[max(0, len(all)-n):] }
