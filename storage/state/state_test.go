package state

import (
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/records"
)

type fixture struct {
	*Store
	t testing.TB
}

var quiet, _ = test.NewNullLogger()

func open(t testing.TB, location string) fixture {
	s, err := Open(t.Context(), Location{Store: location}, quiet)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return fixture{s, t}
}

func newFile(t testing.TB) string { return filepath.Join(t.TempDir(), "store.db") }

// newRedis starts a Redis that keeps nothing on disk. The engines' own tests cover what survives a restart.
func newRedis(t testing.TB) string { return testkit.StartRedis(t, "--appendonly", "no").URL() }

// engines give the location of an empty store of each kind.
var engines = map[string]func(testing.TB) string{"bbolt": newFile, "Redis": newRedis}

// skipIfShort skips a test that takes a second or more.
func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow")
	}
}

// onEachEngine runs a test, in parallel with others, on a store that has the function f.
func onEachEngine(t *testing.T, test func(*testing.T, fixture)) {
	t.Parallel()
	for name, location := range engines {
		t.Run(name, func(t *testing.T) {
			s := open(t, location(t))
			s.deploy("f", "code")
			test(t, s)
		})
	}
}

// runTasks does all that is due of what a storage member does in the background.
func (s fixture) runTasks() {
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(s.tasks()))) { // Expiry follows the others, which may end jobs.
		for more := true; more; {
			var err error
			more, err = s.tasks()[name](s.t.Context())
			require.NoError(s.t, err, name)
		}
	}
}

func function(name, code string, deploy uint64) *pb.Function {
	return &pb.Function{Name: name, File: "f.py", Symbol: "f", DeployId: deploy, Bundle: digestOf(code)}
}

func (s fixture) deploy(name, code string) {
	s.putCode(code)
	require.NoError(s.t, s.PutFunctions(s.t.Context(), math.MaxUint64, nil, &pb.PutFunctions{Functions: []*pb.Function{function(name, code, 1)}}))
}

func (s fixture) takeLease(monitor uint64, ask *pb.TakeLease) *pb.Lease {
	ask.Monitor, ask.Ttl = &pb.Member{Incarnation: monitor}, durationpb.New(time.Hour)
	lease, err := s.TakeLease(s.t.Context(), ask)
	require.NoError(s.t, err)
	return lease
}

func TestEachLeaderGetsALaterEpochThatFencesTheLast(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		assert.EqualValues(t, 1, s.takeLease(1, &pb.TakeLease{}).Epoch)
		assert.EqualValues(t, 1, s.takeLease(1, &pb.TakeLease{}).Epoch)
		assert.EqualValues(t, 1, s.takeLease(2, &pb.TakeLease{}).Leader.Incarnation)
		assert.EqualValues(t, 8, s.takeLease(2, &pb.TakeLease{VacatedEpoch: 1, HighestOtherEpoch: 7}).Epoch)
		lease := s.takeLease(3, &pb.TakeLease{VacatedEpoch: 1})
		assert.EqualValues(t, 2, lease.Leader.Incarnation, "one vacancy is filled once")

		remove := &pb.DeleteFunction{Name: "f", DeployId: 1}
		_, err := s.DeleteFunction(t.Context(), 1, nil, remove)
		require.ErrorContains(t, err, "replaced in epoch 8")
		_, err = s.DeleteFunction(t.Context(), 8, nil, remove)
		require.NoError(t, err)
		assert.NotEqual(t, lease.CatalogRevision, s.takeLease(2, &pb.TakeLease{}).CatalogRevision)
	})
}

func TestTheRegistryOnlyMovesForward(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		lease := s.takeLease(1, &pb.TakeLease{HighestOtherEpoch: 4})
		require.NoError(t, s.PutRegistry(t.Context(), lease.Epoch, &pb.Registry{Cluster: "latest", Revision: 2}))
		require.NoError(t, s.PutRegistry(t.Context(), lease.Epoch, &pb.Registry{Cluster: "held up", Revision: 1}))
		require.ErrorContains(t, s.PutRegistry(t.Context(), lease.Epoch-1, &pb.Registry{Cluster: "deposed", Revision: 3}), "has been replaced")
		registry, err := s.Registry(t.Context())
		require.NoError(t, err)
		assert.Equal(t, "latest", registry.Cluster)
	})
}

func TestAWriteMayBeRepeatedButCannotUndoALaterOne(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		put := func(deploy, replaces uint64) error {
			return s.PutFunctions(t.Context(), 0, nil, &pb.PutFunctions{Functions: []*pb.Function{function("f", "code", deploy)}, Replaces: map[string]uint64{"f": replaces}})
		}
		require.NoError(t, put(2, 1))
		require.NoError(t, put(2, 1))
		require.NoError(t, put(3, 2))
		require.ErrorIs(t, put(2, 1), pb.ErrConflict)
		both := []*pb.Function{function("good", "code", 1), function("g", "never put", 1)}
		require.ErrorIs(t, s.PutFunctions(t.Context(), 0, nil, &pb.PutFunctions{Functions: both}), pb.ErrNotFound)
		require.NoError(t, s.PutFunctions(t.Context(), 0, nil, &pb.PutFunctions{Functions: []*pb.Function{function("good", "code", 2)}}), "neither was stored")
	})
}

// A new leader has not seen the repeat, and gives the first attempt a deploy id of its own.
func TestNoAttemptChangesAFunctionAfterARepeatHas(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		put := func(token *pb.Sending, deploy, replaces uint64) error {
			return s.PutFunctions(t.Context(), 0, token, &pb.PutFunctions{Functions: []*pb.Function{function("f", "code", deploy)}, Replaces: map[string]uint64{"f": replaces}})
		}
		remove := func(token *pb.Sending, deploy uint64) error {
			_, err := s.DeleteFunction(t.Context(), 0, token, &pb.DeleteFunction{Name: "f", DeployId: deploy})
			return err
		}
		require.NoError(t, put(&pb.Sending{Request: 1, Repeat: true}, 2, 1))
		require.NoError(t, remove(&pb.Sending{Request: 2, Repeat: true}, 2))
		require.NoError(t, put(&pb.Sending{Request: 3}, 3, 0))
		require.ErrorContains(t, put(&pb.Sending{Request: 1}, 4, 3), "sent more than once")
		require.ErrorContains(t, remove(&pb.Sending{Request: 2}, 3), "sent more than once")

		// A repeat that the leader answers from memory reaches storage as a change of nothing.
		require.NoError(t, s.PutFunctions(t.Context(), 0, &pb.Sending{Request: 3, Repeat: true}, &pb.PutFunctions{}))
		require.ErrorContains(t, put(&pb.Sending{Request: 3, Repeat: true}, 5, 3), "sent more than once")
	})
}

func (s fixture) export() (parts []*pb.BackupPart) {
	for cursor := ""; len(parts) == 0 || cursor != ""; {
		part, next, err := s.Export(s.t.Context(), cursor)
		require.NoError(s.t, err)
		parts, cursor = append(parts, part), next
	}
	return parts
}

// restoredOn returns a new store, on a machine, with a backup of this one.
func (s fixture) restoredOn(m *machine) fixture {
	restored := open(s.t, newFile(s.t)).on(m)
	for _, part := range s.export() {
		restored.importFrom(s, part)
	}
	return restored
}

// importFrom imports a part that another store has exported, with its blobs.
func (s fixture) importFrom(other fixture, part *pb.BackupPart) {
	for _, entry := range part.Entries {
		values, err := other.GetBlobs(s.t.Context(), entry.Blobs)
		require.NoError(s.t, err)
		require.NoError(s.t, s.PutBlobs(s.t.Context(), entry.Blobs, values))
	}
	require.NoError(s.t, s.Import(s.t.Context(), part, false))
}

func (s fixture) keys(prefix string) []string {
	keys, err := s.engine.Keys(s.t.Context(), prefix, records.PastAll(prefix), math.MaxInt32)
	require.NoError(s.t, err)
	return keys
}

// kindsOfKey returns the first parts of the keys that are stored.
func (s fixture) kindsOfKey() (kinds []string) {
	for _, key := range s.keys("") {
		kind, _, _ := strings.Cut(key, "/")
		kinds = append(kinds, kind)
	}
	return slices.Compact(kinds)
}

func TestStateMovesBetweenEnginesWhole(t *testing.T) {
	from := open(t, newFile(t))
	from.deploy("f", "code")
	from.deploy("g", "other code")
	from.submit(&pb.Submit{}, "1")
	from.submitMany("f", records.PageSize+10)
	from.claim(1, 0, ended(from.claim(1, 3).Jobs, pb.Succeed(0, &pb.Value{Data: []byte("result")}))...)

	require.NoError(t, from.Put(t.Context(), nil, &pb.Put{Key: "key"}, []*pb.Value{{Codec: pb.JSON, Data: []byte("1")}}))

	parts := from.export()
	require.Len(t, parts, 5)
	require.Len(t, parts[3].Entries, 1)
	for _, location := range []string{newRedis(t), newFile(t)} {
		to := open(t, location)
		require.NoError(t, to.Import(t.Context(), parts[0], true))
		assert.Empty(t, to.export()[0].Entries, "a dry run writes nothing")
		for _, part := range append(from.export(), parts...) {
			to.importFrom(from, part)
		}
		for i, part := range to.export() {
			assert.True(t, proto.Equal(parts[i], part))
		}
		from = to
	}
	assert.Len(t, from.claim(1, 1000).Jobs, records.PageSize, "the queue is rebuilt")

	parts[0].Entries[0].GetFunction().DeployId++
	require.ErrorIs(t, from.Import(t.Context(), parts[0], false), pb.ErrConflict)
}
