package state

import (
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
)

func TestBboltThatResultsHaveFilledRecovers(t *testing.T) {
	testkit.OnSmallDisk(t, "16m", func(disk testkit.Disk) { recoversFromResults(t, filepath.Join(disk.Dir, "store.db")) })
}

func TestRedisThatResultsHaveFilledRecovers(t *testing.T) {
	t.Parallel()
	recoversFromResults(t, testkit.StartRedis(t, "--maxmemory", "8mb", "--appendonly", "no").URL())
}

func recoversFromResults(t *testing.T, location string) {
	const jobs = 40
	m := newMachine()
	s := openOn(t, location, m)
	s.deploy("f", "code")
	for i := range jobs {
		m.pass(time.Second)
		s.submit(&pb.Submit{}, strconv.Itoa(i))
	}
	large := pb.Succeed(0, &pb.Value{Codec: pb.Bytes, Data: make([]byte, 512<<10)})
	var refused []outcome
	for refused == nil {
		outcomes := ended(s.claim(1, 1).Jobs, large)
		require.Len(t, outcomes, 1, "the store has not filled")
		if claimed := s.claim(1, 0, outcomes...); claimed.Unstored != nil {
			assert.Empty(t, claimed.Revoked)
			refused = outcomes
		}
	}
	assert.Equal(t, pb.JobRunning, s.job(refused[0].Id).State)
	assert.True(t, s.health().Summary.Full)

	other := s.claim(1, 1, refused...).Jobs
	require.Len(t, other, 1)
	assert.Len(t, s.claim(1, 0, append(ended(other, cut), refused...)...).Unstored, 1)
	assert.Equal(t, pb.JobWaiting, s.job(other[0].Id).State, "an attempt with no result is recorded all the same")
	_, err := s.PurgeJobs(t.Context(), nil, "f")
	require.NoError(t, err)
	s.runTasks()

	m.pass(pb.DefaultResultTTL)
	s.runTasks()
	assert.Empty(t, s.claim(1, 0, refused...).Unstored)
	assert.Len(t, s.result(refused[0].Id).Values[0].Data, 512<<10)
	assert.Empty(t, s.health().Summary.Problems())
}

func (s fixture) health() Health {
	health, err := s.Health(s.t.Context())
	require.NoError(s.t, err)
	return health
}
