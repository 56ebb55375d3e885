package state

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/records"
)

// durableEngines are [engines] with the settings of a real cluster.
var durableEngines = map[string]func(testing.TB) string{"bbolt": newFile, "Redis": func(t testing.TB) string { return testkit.StartRedis(t).URL() }}

// timings are the least time that each kind of work has taken.
type timings map[string]time.Duration

func (took timings) measure(work string, do func()) {
	began := time.Now()
	do()
	if this := time.Since(began); took[work] == 0 || this < took[work] {
		took[work] = this
	}
}

// BenchmarkGrowth reports how many times longer work takes on ten times as much: 10 is linear.
func BenchmarkGrowth(b *testing.B) {
	for name, location := range durableEngines {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				small, large := open(b, location(b)).timeWork(1000), open(b, location(b)).timeWork(10_000)
				for work := range small {
					ratio := large[work].Seconds() / small[work].Seconds()
					b.ReportMetric(ratio, work+"-ratio")
					assert.Less(b, ratio, 30.0, "%s: %s, and then %s", work, small[work], large[work])
				}
			}
		})
	}
}

// timeWork fills a store with functions, and ten times as many jobs and keys.
func (s fixture) timeWork(functions int) timings {
	ctx, took := s.t.Context(), timings{}
	learned := &pb.PutProfiles{Profiles: map[string]*pb.LearnedProfile{}}
	s.deploy("f", "code")
	took.measure("restore", func() {
		part := &pb.BackupPart{Format: format}
		for i := range 10 * functions {
			name := fmt.Sprintf("n%06d", i)
			part.Entries = append(part.Entries,
				&pb.BackupEntry{Kind: &pb.BackupEntry_Entry{Entry: &pb.Entry{Key: name}}},
				&pb.BackupEntry{Kind: &pb.BackupEntry_Call{Call: &pb.DurableCall{Id: name, Function: "f", State: pb.DurableWaiting}}})
			if i < functions {
				learned.Profiles[name] = &pb.LearnedProfile{}
				part.Entries = append(part.Entries, &pb.BackupEntry{Kind: &pb.BackupEntry_Function{Function: function(name, name, 1)}, Data: []byte(name)})
			}
			if (i+1)%100 == 0 {
				require.NoError(s.t, s.Import(ctx, part, false))
				part.Entries = nil
			}
		}
	})
	for range 3 { // These are so short that one slow sync would decide them.
		took.measure("prune", func() { require.NoError(s.t, s.Bundles.Prune(ctx, nil, 0)) })
		took.measure("learn", func() { require.NoError(s.t, s.PutProfiles(ctx, 0, learned)) })
	}
	took.measure("backup", func() { s.export() })
	took.measure("run", func() {
		for held := s.claim(1, records.PageSize).Jobs; held != nil; {
			held = s.claim(1, records.PageSize, ended(held, pb.Succeed(0))...).Jobs
		}
	})
	return took
}
