package state

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/hotpin/hotpin/messages"
)

// BenchmarkManyJobs compares the time that a request takes with a million jobs stored and with
// a hundredth as many, over 1,000 functions in both. A claim is also compared with that in a store of one function.
func BenchmarkManyJobs(b *testing.B) {
	const functions = 1000
	for name, location := range durableEngines {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				lone := open(b, location(b)).timeRequests(1, 1000)
				few := open(b, location(b)).timeRequests(functions, 10_000)
				many := open(b, location(b)).timeRequests(functions, 1_000_000)
				b.Logf("with 10,000 jobs: %v\nwith a million: %v\na claim with one function: %s", few, many, lone["claim"])
				for _, request := range slices.Sorted(maps.Keys(many)) {
					limit := 10.0
					if request == "last-hour" { // It reads a key of every job, since one that was submitted long ago may have just ended.
						limit = 200
					}
					assert.Less(b, many[request].Seconds()/few[request].Seconds(), limit, "%s: %s, and then %s", request, few[request], many[request])
				}
				assert.Less(b, many["claim"].Seconds()/lone["claim"].Seconds(), 3.0, "a claim: %s, and then %s", lone["claim"], many["claim"])
			}
		})
	}
}

// fillWithDay stores the jobs of the last 20 hours. Of each function's, the latest half wait, and one in a hundred of the others has failed.
func (s fixture) fillWithDay(functions, jobs int) {
	part, now := &pb.BackupPart{Format: format}, s.now()
	for i := range jobs {
		name := "f" + fmt.Sprint(i%functions)
		if i%functions == 0 {
			name = "f"
		}
		if i < functions {
			part.Entries = append(part.Entries, &pb.BackupEntry{Kind: &pb.BackupEntry_Function{Function: function(name, "code", 1)}, Data: []byte("code")})
		}
		at := timestamppb.New(now.Add(-time.Hour - 19*time.Hour/time.Duration(jobs)*time.Duration(jobs-i)))
		job := &pb.DurableCall{Id: fmt.Sprintf("%016x%016x", rand.Uint64(), rand.Uint64()), Function: name, State: pb.DurableWaiting, Submitted: at, Changed: at, Due: at}
		if i < jobs/2 {
			job.State, job.Expires = pb.DurableEnded, timestamppb.New(now.Add(time.Hour))
			if i%101 == 0 {
				job.Error = raised.GetResponse().Error
			}
		}
		part.Entries = append(part.Entries, &pb.BackupEntry{Kind: &pb.BackupEntry_Call{Call: job}})
		if (i+1)%10_000 == 0 || i+1 == jobs {
			require.NoError(s.t, s.Import(s.t.Context(), part, false))
			part.Entries = nil
		}
	}
}

// timeRequests fills a store, and returns the least time that each kind of request takes.
func (s fixture) timeRequests(functions, jobs int) timings {
	s.fillWithDay(functions, jobs)
	ctx, took := s.t.Context(), timings{}
	page := func(ask *pb.ListJobs) func() {
		return func() {
			_, err := s.Jobs.List(ctx, ask)
			require.NoError(s.t, err)
		}
	}
	for request, do := range map[string]func(){
		"page":          page(&pb.ListJobs{}),
		"failed-page":   page(&pb.ListJobs{State: pb.JobFailed, Limit: 40}),
		"function-page": page(&pb.ListJobs{Function: "f", Limit: 10}),
		"last-hour":     func() { s.list(&pb.ListJobs{Since: durationpb.New(time.Hour)}) },
		"claim":         func() { s.run(pb.Succeed(0)) },
		"count": func() {
			_, err := s.Jobs.Count(ctx, "")
			require.NoError(s.t, err)
		},
		"survey": func() {
			_, _, err := s.Jobs.Claim(ctx, &pb.ClaimJobs{AllBacklogs: true}, nil)
			require.NoError(s.t, err)
		},
	} {
		for range 5 {
			took.measure(request, do)
		}
	}
	return took
}
