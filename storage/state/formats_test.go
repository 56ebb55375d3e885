package state

import (
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/hotpin/hotpin/internal/cli/backup"
	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
)

// What the fixtures hold is given as text, by the fields' names, so that a change of their numbers shows.
const (
	storedFunction = `name: "f" version: 2 deploy_id: 2 bundle: %q file: "f.py" symbol: "f" options {min_replicas: 1 retries: 3 timeout {seconds: 9}}
		previous {name: "f" version: 1 deploy_id: 1 bundle: %q file: "f.py" symbol: "old"}`
	storedDag      = `name: "dag" version: 1 deploy_id: 3 dag {steps {name: "a" function: "f" inputs {argument: 1} inputs {keyword: "k" json: "2"}} result: "a" arguments: 1}`
	storedProfile  = `last: 1 active: 2 fast: 3 slow: 4 run {value: 5 weight: 6} startup {value: 7 weight: 8} pauses: [9, 10] bursts: [11, 12] burst: 13`
	storedRegistry = `cluster: "c" revision: 4 pools {key: "cpu" value {paused: true requests: 2}}
		nodes {name: "cpu-1" pool: "cpu" size: "small" state: "up" since {seconds: 5} price: 1.5 protected: true}`
	storedFailure = `id: %q function: "dag" state: "failed" attempts: 1 error: "f raised ValueError: bad\ninput" code: "raised" traceback: "line 3"
		submitted {seconds: 1767323045} ended {seconds: 1767323045} expires {seconds: 1767927845} arguments_kept: true`
	storedObject = "hotpin/object/one"
)

// storedCode is large enough for a bucket of its own.
var storedCode = strings.Repeat("new code", 1024)

func fromText[M any, P interface {
	*M
	proto.Message
}](t testing.TB, format string, args ...any) P {
	m := P(new(M))
	require.NoError(t, prototext.Unmarshal(fmt.Appendf(nil, format, args...), m))
	return m
}

func assertSame(t testing.TB, want, got proto.Message) {
	t.Helper()
	assert.True(t, proto.Equal(want, got), "want %v\n got %v", want, got)
}

// unzipped copies a fixture into a new folder.
func unzipped(t *testing.T, name string) string {
	file, err := os.Open(name + ".gz")
	require.NoError(t, err)
	defer file.Close()
	packed, err := gzip.NewReader(file)
	require.NoError(t, err)
	content, err := io.ReadAll(packed)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), filepath.Base(name))
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

func TestFormat1IsReadWhole(t *testing.T) { checkSamples(t, "testdata/format1", func(fixture) {}) }

// Its samples also have two jobs of the DAG: one that failed, and then one that was purged and whose record has not been rewritten.
func TestFormat2IsReadWhole(t *testing.T) {
	checkSamples(t, "testdata/format2", func(s fixture) {
		ids := s.list(&pb.ListJobs{Function: "dag", State: pb.JobFailed})
		require.Len(s.t, ids, 1)
		failed, args, err := s.Jobs.Get(s.t.Context(), ids[0])
		require.NoError(s.t, err)
		assertSame(s.t, fromText[pb.Job](s.t, storedFailure, ids[0]), failed)
		assertSame(s.t, &pb.Value{Codec: pb.JSON, Data: []byte(`"failed"`)}, args[0])
		counts, err := s.Jobs.Count(s.t.Context(), "dag")
		require.NoError(s.t, err)
		assertSame(s.t, fromText[pb.JobCounts](s.t, `functions {function: "dag" failed: 1 cancelled: 1}`), counts)
	})
}

func checkSamples(t *testing.T, folder string, checkAdditions func(fixture)) {
	for name, location := range map[string]func(*testing.T) string{
		"bbolt": func(t *testing.T) string { return unzipped(t, folder+"/store.db") },
		"Redis": func(t *testing.T) string {
			return testkit.StartRedis(t, "--appendonly", "no", "--dir", filepath.Dir(unzipped(t, folder+"/dump.rdb"))).URL()
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine()
			s := openOn(t, location(t), m)
			lease, err := s.TakeLease(t.Context(), &pb.TakeLease{})
			require.NoError(t, err)
			assert.NotEmpty(t, lease.CatalogRevision)
			assertSame(t, fromText[pb.Lease](t, `leader {incarnation: 9} epoch: 7 catalog_revision: %q`, lease.CatalogRevision), lease)
			registry, err := s.Registry(t.Context())
			require.NoError(t, err)
			assertSame(t, fromText[pb.Registry](t, storedRegistry), registry)
			learned, err := s.Profiles(t.Context())
			require.NoError(t, err)
			assertSame(t, fromText[pb.LearnedProfile](t, storedProfile), learned["f"])
			assert.Equal(t, m.wall.Add(time.Minute), s.now(), "it has a skew")
			assert.Equal(t, 1, s.release(1))
			checkAdditions(s)
			s.checkCommon(m)
		})
	}
	t.Run("backup", func(t *testing.T) {
		m := newMachine()
		s := open(t, newFile(t)).on(m)
		_, err := backup.Restore(t.Context(), s, folder+"/backup.hotpin")
		require.NoError(t, err)
		checkAdditions(s)
		s.checkCommon(m)
	})
}

// checkCommon checks what the stores and backups of every format have, once the job that was running has been released.
func (s fixture) checkCommon(m *machine) {
	t, ctx := s.t, s.t.Context()
	functions, err := s.Functions(ctx)
	require.NoError(t, err)
	require.Len(t, functions, 2)
	assertSame(t, fromText[pb.Function](t, storedDag), functions[0])
	present, previous := functions[1].Bundle, functions[1].Previous.GetBundle()
	assertSame(t, fromText[pb.Function](t, storedFunction, present, previous), functions[1])
	require.NoError(t, s.Bundles.Prune(ctx, nil, 0))
	defer func() { // By then a year has passed. The samples' bundles are text, and not ZIP archives.
		assert.Equal(t, map[string]string{unconvertedFile: storedCode}, s.filesOf(present))
		assert.Equal(t, map[string]string{unconvertedFile: "old code"}, s.filesOf(previous))
	}()
	for key, ttl := range map[string]time.Duration{"lasting": 0, "brief": time.Hour, storedObject: 24 * time.Hour} {
		entry, values, err := s.Get(ctx, &pb.Get{Key: key})
		require.NoError(t, err)
		assertSame(t, &pb.Value{Codec: pb.Bytes, Data: []byte(key)}, values[0])
		if assert.Equal(t, ttl == 0, entry.Expires == nil) && ttl > 0 {
			assert.Equal(t, m.wall.Add(ttl), entry.Expires.AsTime())
		}
	}

	// Each call's key is also its argument, so to submit it again finds it, and compares its digest.
	id := func(name string) string { return s.submit(&pb.Submit{}, name) }
	ended := id(`"ended"`)
	assertSame(t, &pb.Value{Codec: pb.JSON, Data: []byte("42")}, s.result(ended).Values[0])
	require.ErrorIs(t, s.result(id(`"cancelled"`)).Err(), pb.ErrCancelled)
	claim := func(scheduler uint64) map[string]uint32 {
		claimed, payloads, err := s.Jobs.Claim(ctx, &pb.ClaimJobs{Scheduler: &pb.Member{Incarnation: scheduler}, Capacity: map[string]uint32{"f": 9}}, nil)
		require.NoError(t, err)
		attempts := map[string]uint32{}
		for i, call := range claimed.Jobs {
			args := &pb.Message{}
			require.NoError(t, pb.Unpack(payloads[i:i+1], args))
			assert.Equal(t, id(string(args.Values[0].Data)), call.Id)
			attempts[string(args.Values[0].Data)] = call.Attempt
		}
		return attempts
	}
	assert.Equal(t, map[string]uint32{`"running"`: 1, `"waiting"`: 0}, claim(2))

	m.pass(year)
	assert.Equal(t, map[string]uint32{`"delayed"`: 0}, claim(3))
	s.runTasks()
	left, err := s.engine.Get(ctx, "job/"+ended, valueKeys+"brief", valueKeys+storedObject)
	require.NoError(t, err)
	assert.Equal(t, [][]byte{nil, nil, nil}, left, "what has expired is found and removed")
}
