package engine_test

import (
	"bytes"
	"errors"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/hotpin/hotpin/internal/testkit"
	"github.com/hotpin/hotpin/storage/bolt"
	"github.com/hotpin/hotpin/storage/engine"
	"github.com/hotpin/hotpin/storage/redis"
)

// subject is an engine under test. Its restart loses all that was not on disk, or on a replica.
type subject struct {
	engine.Engine
	restart func()
}

func openBolt(t testing.TB) *subject { return openBoltIn(t, t.TempDir()) }

func openBoltIn(t testing.TB, dir string) *subject {
	path, s := filepath.Join(dir, "store.db"), &subject{}
	open := func() {
		var err error
		s.Engine, err = bolt.Open(path)
		require.NoError(t, err)
	}
	open()
	s.restart = func() {
		require.NoError(t, s.Close())
		open()
	}
	return s
}

func openRedis(t testing.TB, url string, restart func()) *subject {
	e, err := redis.Open(t.Context(), url)
	require.NoError(t, err)
	return &subject{e, restart}
}

func TestConformance(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) *subject{
		"bbolt": func(t *testing.T) *subject { return openBolt(t) },
		"Redis": func(t *testing.T) *subject {
			server := testkit.StartRedis(t)
			return openRedis(t, server.URL(), func() {
				server.Kill()
				server.Start()
			})
		},
		"Sentinel": func(t *testing.T) *subject {
			url, primary := testkit.StartSentinel(t)
			return openRedis(t, url, func() {
				primary.Kill()
				testkit.StartRedis(t, "--replicaof", "127.0.0.1", primary.Replicas[0].Port) // The next primary needs one too.
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := open(t)
			s.checkBasics(t)
			if name != "Sentinel" { // Sentinel changes only how Redis is reached.
				t.Run("large changes", s.checkLargeChanges)
			}
			t.Run("durability", s.checkDurability)
		})
	}
}

func TestRedisOverTLS(t *testing.T) {
	certificate := testkit.NewCertificate(t)
	t.Setenv("SSL_CERT_FILE", certificate.File)
	openRedis(t, testkit.StartRedisWithTLS(t, certificate), nil).checkBasics(t)
}

func (s *subject) checkBasics(t *testing.T) {
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	assert.Empty(t, s.Risks(t.Context()))
	assert.NotContains(t, s.String(), testkit.Password)
	t.Run("values", s.checkValues)
	t.Run("order", s.checkOrder)
	t.Run("atomicity", s.checkAtomicity)
	t.Run("counters", s.checkCounters)
	t.Run("lease", s.checkLease)
}

func (s *subject) get(t *testing.T, keys ...string) [][]byte {
	values, err := s.Get(t.Context(), keys...)
	require.NoError(t, err)
	return values
}

func (s *subject) checkValues(t *testing.T) {
	for _, value := range [][]byte{[]byte("small"), bytes.Repeat([]byte{0, 0xff}, 1<<20), []byte("small again"), nil} {
		require.NoError(t, s.Commit(t.Context(), engine.Change{Writes: engine.Values{"välue": value}}))
		assert.Equal(t, [][]byte{nil, value}, s.get(t, "absent", "välue"))
	}
	now, err := s.Now(t.Context())
	require.NoError(t, err)
	assert.WithinDuration(t, time.Now(), now, time.Minute)
}

func (s *subject) checkOrder(t *testing.T) {
	one, large := []byte{1}, make([]byte, 1<<16)
	require.NoError(t, s.Commit(t.Context(), engine.Change{Writes: engine.Values{"k/b": large, "k/é": one, "k/B": one, "k/a": one, "k/gone": one, "k0": one, "j": one}}))
	require.NoError(t, s.Commit(t.Context(), engine.Change{Writes: engine.Values{"k/gone": nil}}))
	keys := func(from, to string, limit int) []string {
		found, err := s.Keys(t.Context(), from, to, limit)
		require.NoError(t, err)
		return found
	}
	assert.Equal(t, []string{"k/B", "k/a", "k/b", "k/é"}, keys("k/", "k/\xff", 10))
	assert.Equal(t, []string{"k/B", "k/a"}, keys("k/", "k/\xff", 2))
	assert.Equal(t, []string{"k/a"}, keys("k/a", "k/b", 10))
	assert.Empty(t, keys("l", "m", 10))
}

func (s *subject) checkAtomicity(t *testing.T) {
	const writers, each = 4, 20
	var group errgroup.Group
	for range writers {
		group.Go(func() error {
			for done := 0; done < each; {
				values, err := s.Get(t.Context(), "count")
				if err != nil {
					return err
				}
				n, _ := strconv.Atoi(string(values[0]))
				next := []byte(strconv.Itoa(n + 1))
				if err = s.Commit(t.Context(), engine.Change{Expected: engine.Values{"count": values[0]}, Writes: engine.Values{"count": next, "copy": next}}); err == nil {
					done++
				} else if !errors.Is(err, engine.ErrChanged) {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(t, group.Wait())
	require.ErrorIs(t, s.Commit(t.Context(), engine.Change{Expected: engine.Values{"count": nil}, Writes: engine.Values{"copy": nil}}), engine.ErrChanged)
	total := []byte(strconv.Itoa(writers * each))
	assert.Equal(t, [][]byte{total, total}, s.get(t, "count", "copy"))
}

func (s *subject) checkCounters(t *testing.T) {
	add := func(key string, addend int64) error {
		return s.Commit(t.Context(), engine.Change{Adds: map[string]int64{key: addend}})
	}
	var group errgroup.Group
	for range 20 {
		group.Go(func() error { return add("n/sum", 1<<55+1) }) // Too large for a float to count exactly.
	}
	require.NoError(t, group.Wait())
	require.NoError(t, s.Commit(t.Context(), engine.Change{Writes: engine.Values{"n/text": []byte("text"), "n/gone": []byte("2")}}))
	require.NoError(t, errors.Join(add("n/text", 2), add("n/gone", -2), add("n/below", -1), add("n/never", 0)))
	refused := engine.Change{Expected: engine.Values{"n/text": nil}, Adds: map[string]int64{"n/below": 5}}
	require.ErrorIs(t, s.Commit(t.Context(), refused), engine.ErrChanged)

	keys, err := s.Keys(t.Context(), "n/", "n0", 10)
	require.NoError(t, err)
	assert.Equal(t, []string{"n/below", "n/sum", "n/text"}, keys)
	assert.Equal(t, [][]byte{[]byte("-1"), []byte(strconv.Itoa(20 * (1<<55 + 1))), []byte("3"), nil}, s.get(t, append(keys, "n/gone")...))
}

func (s *subject) checkLargeChanges(t *testing.T) {
	count := func() int {
		keys, err := s.Keys(t.Context(), "many/", "many0", 20000)
		require.NoError(t, err)
		return len(keys)
	}
	values := numbered("many/", 10000, 1)
	values["many/0"] = bytes.Repeat([]byte("large"), 1<<16)
	require.ErrorIs(t, s.Commit(t.Context(), engine.Change{Expected: values, Writes: values}), engine.ErrChanged)
	assert.Zero(t, count())
	require.NoError(t, s.Commit(t.Context(), engine.Change{Writes: values}))
	assert.Equal(t, 10000, count())
	require.NoError(t, s.Commit(t.Context(), engine.Change{Expected: values, Writes: numbered("many/", 10000, 0)}))
	assert.Zero(t, count())
}

func (s *subject) checkLease(t *testing.T) {
	lease := func(holder, evicted string, ttl time.Duration) string {
		has, err := s.Lease(t.Context(), holder, evicted, ttl)
		require.NoError(t, err)
		return has
	}
	assert.Empty(t, lease("a", "", 0))
	assert.Equal(t, "a", lease("a", "", time.Hour))
	assert.Equal(t, "a", lease("b", "c", time.Hour))
	assert.Equal(t, "a", lease("b", "a", 0))
	assert.Equal(t, "b", lease("b", "a", time.Hour))
	assert.Equal(t, "b", lease("b", "", time.Millisecond))
	time.Sleep(20 * time.Millisecond)
	assert.Equal(t, "c", lease("c", "", time.Hour))
}

func (s *subject) checkDurability(t *testing.T) {
	require.NoError(t, s.Commit(t.Context(), engine.Change{Writes: engine.Values{"kept": []byte("yes")}}))
	s.restart()
	require.Eventually(t, func() bool {
		return s.Commit(t.Context(), engine.Change{Writes: engine.Values{"after": {1}}}) == nil
	}, time.Minute, 50*time.Millisecond)
	assert.Equal(t, [][]byte{[]byte("yes")}, s.get(t, "kept"))
}

func TestRedisSaysWhichSettingsPutWritesAtRisk(t *testing.T) {
	lax := openRedis(t, testkit.StartRedis(t, "--appendfsync", "everysec", "--maxmemory-policy", "allkeys-lru").URL(), nil)
	defer lax.Close()
	require.Len(t, lax.Risks(t.Context()), 1)
	assert.Contains(t, lax.Risks(t.Context())[0], "set appendfsync always (it is everysec), maxmemory-policy noeviction (it is allkeys-lru)")

	managed := openRedis(t, testkit.StartRedis(t, "--rename-command", "CONFIG", "").URL(), nil)
	defer managed.Close()
	require.Len(t, managed.Risks(t.Context()), 1)
	assert.Contains(t, managed.Risks(t.Context())[0], "does not show its settings")
}

func TestRedisCutsShortALeaseThatAJumpBackHasMadeLonger(t *testing.T) {
	server := testkit.StartRedis(t)
	s := openRedis(t, server.URL(), nil)
	defer s.Close()
	server.Do("SET", "hotpin:lease", "gone", "EX", 3600)
	require.Eventually(t, func() bool {
		holder, err := s.Lease(t.Context(), "next", "", time.Millisecond)
		return err == nil && holder == "next"
	}, time.Minute, time.Millisecond)
}

func TestARedisClusterIsRefused(t *testing.T) {
	_, err := redis.Open(t.Context(), testkit.StartRedis(t, "--cluster-enabled", "yes", "--cluster-port", testkit.FreePort(t)).URL())
	require.ErrorContains(t, err, "it is a Redis Cluster")
}

func TestAnErrorNeverHasThePassword(t *testing.T) {
	port := testkit.StartRedis(t).Port
	for _, url := range []string{
		"redis://:hunter2@127.0.0.1:" + port,
		"redis://:hunter2%@127.0.0.1:" + port,
		"redis://:hunter2/x@127.0.0.1:" + port,
		"redis://:12/hunter2@127.0.0.1:" + port,
		"redis://:12?hunter2@127.0.0.1:" + port,
		"redis://:12#hunter2@127.0.0.1:" + port,
		"redis://:hunter2@127.0.0.1:" + port + "?colour=red",
	} {
		_, err := redis.Open(t.Context(), url)
		require.Error(t, err, url)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
