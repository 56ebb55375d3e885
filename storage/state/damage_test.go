package state

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/engine"
)

// overwrite replaces the value under a key.
func (s fixture) overwrite(key string, value []byte) {
	require.NoError(s.t, s.engine.Commit(s.t.Context(), engine.Change{Writes: engine.Values{key: value}}))
}

// check returns all that a check of the whole store finds damaged.
func (s fixture) check() (damaged []string) {
	for cursor, first := "", true; first || cursor != ""; first = false {
		checked, err := s.Check(s.t.Context(), cursor)
		require.NoError(s.t, err)
		damaged, cursor = append(damaged, checked.Damaged...), checked.Cursor
	}
	return slices.Compact(slices.Sorted(slices.Values(damaged)))
}

// fillWithJobs gives f a job in each state, and returns their ids and the attempt that is running.
func (s fixture) fillWithJobs(m *machine) (ids []string, running []*pb.Attempt) {
	submit := func(delay time.Duration) {
		m.pass(time.Second)
		ids = append(ids, s.submit(&pb.Submit{Delay: durationpb.New(delay)}, strings.Repeat("1", len(ids)+1)))
	}
	submit(0)
	s.run(pb.Succeed(0, &pb.Value{Codec: pb.JSON, Data: []byte("42")}))
	submit(0)
	s.run(raised)
	submit(0)
	running = s.claim(1, 1).Jobs
	submit(0)
	_, err := s.PurgeJobs(s.t.Context(), nil, "f")
	require.NoError(s.t, err)
	submit(0)
	submit(0)
	submit(time.Minute)
	return ids, running
}

func TestADamagedRecordHarmsOnlyItself(t *testing.T) {
	t.Parallel()
	m, server := newMachine(), testkit.StartRedis(t, "--appendonly", "no")
	fill := func(t *testing.T) (s fixture, ids []string, running []*pb.Attempt) {
		server.Do("FLUSHALL")
		s = openOn(t, server.URL(), m)
		s.deploy("f", "code")
		s.deploy("g", "other code")
		s.put(&pb.Put{Key: "key", Ttl: durationpb.New(time.Hour)})
		s.takeLease(1, &pb.TakeLease{})
		require.NoError(t, s.PutProfiles(t.Context(), 1, &pb.PutProfiles{Profiles: map[string]*pb.LearnedProfile{"f": {}}}))
		ids, running = s.fillWithJobs(m)
		return s, ids, running
	}
	first, _, _ := fill(t)
	for i, sample := range first.keys("") {
		kind, _, _ := strings.Cut(sample, "/")
		if kind == formatKey || kind == "list" { // The first refuses the store, and no value of the second is read.
			continue
		}
		t.Run(kind, func(t *testing.T) {
			s, ids, running := fill(t)
			key := s.keys("")[i]
			s.overwrite(key, []byte("damaged"))
			isJobs := slices.Contains([]string{"job", "payload", "response"}, kind)
			isVictim := func(id string) bool { return isJobs && strings.HasSuffix(key, id) }

			needsAPerson := isJobs || slices.Contains([]string{"function", "blob", "small", "entry", "value"}, kind)
			damage := s.check()
			assert.Equal(t, needsAPerson, len(damage) > 0, "%s: %q", key, damage)
			restored := s.restoredOn(m)
			assert.Subset(t, restored.list(&pb.ListJobs{}), slices.DeleteFunc(slices.Clone(ids), isVictim), "the rest is backed up")
			assert.True(t, s.takeLease(1, &pb.TakeLease{}).Live)

			s.deploy("f", "code")
			m.pass(time.Minute)
			s.claim(1, 0, ended(running, pb.Succeed(0))...)
			s.claim(1, 0, ended(s.claim(1, 9).Jobs, pb.Succeed(0))...)
			s.runTasks()
			s.runTasks()
			want := []string{pb.JobSucceeded, pb.JobFailed, pb.JobSucceeded, pb.JobCancelled, pb.JobSucceeded, pb.JobSucceeded, pb.JobSucceeded}
			for n, id := range ids {
				if !isVictim(id) || (kind == "payload" && n < 3 && want[n] == pb.JobSucceeded) { // Those had no more need of their arguments.
					assert.Equal(t, want[n], s.job(id).State, "job %d, with %s damaged", n, key)
					continue
				}
				damage = s.check()
				require.Len(t, damage, 1, "it is reported until somebody deals with it")
				assert.Contains(t, damage[0], id)
				_, err := s.Jobs.Cancel(t.Context(), nil, &pb.CancelSubmitted{Id: id})
				require.NoError(t, err)
				assert.Empty(t, s.check())
			}
			counts := s.counts()
			for n, state := range pb.JobStates {
				assert.Len(t, s.list(&pb.ListJobs{Function: "f", State: state}), int(counts[n]), "%s, with %s damaged", state, key)
			}
			assert.Len(t, s.list(&pb.ListJobs{}), len(ids))
		})
	}
}

func TestAJobWhoseRecordIsDamagedOrGoneCanBeRetried(t *testing.T) {
	for name, value := range map[string][]byte{"damaged": []byte("damaged"), "gone": nil} {
		t.Run(name, func(t *testing.T) {
			onEachEngine(t, func(t *testing.T, s fixture) {
				victim, next := s.submit(&pb.Submit{}, "1"), s.submit(&pb.Submit{}, "2")
				s.overwrite("job/"+victim, value)
				assert.Equal(t, next, s.run(pb.Succeed(0)).Id)
				s.runTasks()
				require.ErrorContains(t, s.result(victim).Err(), "the job's record was damaged in the store before it ended")
				assert.EqualValues(t, 1, s.health().Summary.Damaged)

				_, err := s.Jobs.Retry(t.Context(), nil, &pb.RetryJobs{Function: "f"})
				require.NoError(t, err)
				assert.Equal(t, victim, s.run(pb.Succeed(0)).Id)
				assert.Empty(t, s.check())
				assert.Equal(t, []uint32{0, 0, 2, 0, 0}, s.counts())
			})
		})
	}
}
