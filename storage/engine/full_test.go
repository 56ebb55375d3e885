package engine_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/hotpin/hotpin/internal/testkit"
	"github.com/hotpin/hotpin/storage/engine"
)

func (s *subject) space(t *testing.T) engine.Space {
	space, err := s.Space(t.Context())
	require.NoError(t, err)
	return space
}

// fill stores values of one size until the store is full, and returns their keys. The
// keys are scattered, as the ids of jobs are, so a change to many of them touches many pages.
func (s *subject) fill(t *testing.T, size int) (keys []string) {
	for {
		var added []string
		change := engine.Change{Writes: engine.Values{}}
		for range max(1, 32<<10/size) {
			key := fmt.Sprintf("fill/%.8x", sha256.Sum256(fmt.Append(nil, len(keys)+len(added))))
			added, change.Writes[key] = append(added, key), make([]byte, size)
		}
		if err := s.Commit(t.Context(), change); err != nil {
			require.ErrorIs(t, err, engine.ErrFull)
			require.Nil(t, s.get(t, added[0])[0], "a change that was refused was made")
			return keys
		}
		keys = append(keys, added...)
	}
}

// expire deletes keys as the store does, with some small writes beside the deletes.
func (s *subject) expire(t *testing.T, keys []string) {
	for batch := range slices.Chunk(keys, 1000) {
		change := engine.Change{Urgent: true, Writes: engine.Values{"last": []byte(batch[0])}, Adds: map[string]int64{"expired": int64(len(batch))}}
		for _, key := range batch {
			change.Writes[key] = nil
		}
		require.NoError(t, s.Commit(t.Context(), change))
	}
}

// checkRecovery fills the store with values of each size in turn, and empties it again.
func (s *subject) checkRecovery(t *testing.T, whileFull func()) {
	empty := s.space(t)
	assert.False(t, empty.Full)
	for _, size := range []int{200, 3000, 300 << 10} {
		keys := s.fill(t, size)
		full := s.space(t)
		assert.True(t, full.Full, "%d bytes each: %+v", size, full)
		assert.Greater(t, full.Used, empty.Used+empty.Free/2)
		assert.Less(t, full.Free, empty.Free/4)

		whileFull()
		holder, err := s.Lease(t.Context(), "a", "", time.Hour)
		require.NoError(t, err)
		assert.Equal(t, "a", holder)
		listed, err := s.Keys(t.Context(), "fill/", "fill0", len(keys)+1)
		require.NoError(t, err)
		assert.Len(t, listed, len(keys))

		s.expire(t, keys)
		emptied := s.space(t)
		assert.False(t, emptied.Full)
		assert.Greater(t, emptied.Free, empty.Free*2/3)
	}
}

func TestBboltRecoversFromFillingItsDisk(t *testing.T) {
	testkit.OnSmallDisk(t, "8m", func(disk testkit.Disk) {
		s := openBoltIn(t, disk.Dir)
		defer func() { assert.NoError(t, s.Close()) }()
		s.checkRecovery(t, func() {
			if _, err := os.Stat(filepath.Join(disk.Dir, "filler")); err != nil {
				require.NoError(t, os.WriteFile(filepath.Join(disk.Dir, "log"), make([]byte, 400<<10), 0o600), "the store leaves some room to others")
				disk.Fill()
			}
			s.restart()
		})
	})
}

func TestBboltRecoversWhenAnotherProgramFillsItsDisk(t *testing.T) {
	testkit.OnSmallDisk(t, "32m", func(disk testkit.Disk) {
		s := openBoltIn(t, disk.Dir)
		defer func() { assert.NoError(t, s.Close()) }()
		for _, stored := range []int{1000, 5000} { // The reserve has to grow for the second round.
			require.NoError(t, s.Commit(t.Context(), engine.Change{Writes: numbered("old/", stored, 500)}))
			free := disk.Fill()
			s.restart()
			keys := s.fill(t, 1000)
			assert.True(t, s.space(t).Full)

			for key := range numbered("old/", stored, 0) {
				keys = append(keys, key)
			}
			s.expire(t, keys)
			require.NoError(t, s.Commit(t.Context(), engine.Change{Writes: numbered("old/", stored/2, 500)}), "the disk is still full")
			free()
		}
	})
}

func TestABboltCommitThatDoesNotFitFailsAlone(t *testing.T) {
	testkit.OnSmallDisk(t, "8m", func(disk testkit.Disk) {
		s := openBoltIn(t, disk.Dir)
		defer func() { assert.NoError(t, s.Close()) }()
		// With every fourth value left, there is room for two large ones, but for only one in one piece.
		var gone []string
		for i, key := range s.fill(t, 64<<10) {
			if i%4 > 0 {
				gone = append(gone, key)
			}
		}
		s.expire(t, gone)
		require.NoError(t, s.Commit(t.Context(), engine.Change{Writes: numbered("first", 1, 1400<<10)}))
		large := engine.Change{Writes: numbered("second", 1, 800<<10)}
		require.Greater(t, s.space(t).Free, large.Size())

		var group errgroup.Group
		for range 100 {
			group.Go(func() error {
				if err := s.Commit(t.Context(), large); !errors.Is(err, engine.ErrFull) {
					return fmt.Errorf("the large change ended with %w", err)
				}
				return nil
			})
			group.Go(func() error { return s.Commit(t.Context(), engine.Change{Adds: map[string]int64{"made": 1}}) })
		}
		require.NoError(t, group.Wait())
		assert.Equal(t, "100", string(s.get(t, "made")[0]))

		require.ErrorIs(t, s.Commit(t.Context(), engine.Change{Urgent: true, Writes: numbered("huge", 1, 8<<20)}), engine.ErrFull)
		assert.Nil(t, s.get(t, "huge0")[0])
		s.expire(t, []string{"first0"})
		require.NoError(t, s.Commit(t.Context(), large))
	})
}

func TestRedisRecoversFromMaxmemory(t *testing.T) {
	t.Parallel()
	server := testkit.StartRedis(t, "--appendonly", "no")
	s := openRedis(t, server.URL(), nil)
	defer s.Close()
	assert.Negative(t, s.space(t).Free)
	server.Do("CONFIG", "SET", "maxmemory", "8mb")
	s.checkRecovery(t, func() {})

	require.NoError(t, s.Commit(t.Context(), engine.Change{Writes: numbered("kept/", 2, 1)}))
	server.Do("CONFIG", "SET", "maxmemory", "1")
	server.Do("DEL", "hotpin:keys", "hotpin:lease")
	for _, size := range []int{0, 1, 1 << 20} {
		require.ErrorIs(t, s.Commit(t.Context(), engine.Change{Writes: numbered("kept/", 1, size)}), engine.ErrFull)
	}
	s.expire(t, []string{"kept/1"})
	keys, err := s.Keys(t.Context(), "kept/", "kept0", 10)
	require.NoError(t, err, "a lost index is rebuilt")
	assert.Equal(t, []string{"kept/0"}, keys)
	_, err = s.Lease(t.Context(), "b", "", time.Hour)
	require.NoError(t, err)
}
