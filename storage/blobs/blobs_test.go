package blobs

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
	"github.com/hotpin/hotpin/storage/blobs/s3"
	"github.com/hotpin/hotpin/storage/bolt"
	"github.com/hotpin/hotpin/storage/engine"
	"github.com/hotpin/hotpin/storage/records"
	"github.com/hotpin/hotpin/storage/redis"
)

const large = 2<<20 + 3

func TestMain(m *testing.M) {
	for name, value := range testkit.S3Environment {
		_ = os.Setenv(name, value)
	}
	os.Exit(m.Run())
}

// hurried is an engine whose clock a test can put forward, and that counts its commits.
type hurried struct {
	engine.Engine
	ahead, commits atomic.Int64
}

func (h *hurried) Now(context.Context) (time.Time, error) {
	return time.Now().Add(time.Duration(h.ahead.Load())), nil
}

func (h *hurried) Commit(ctx context.Context, change engine.Change) error {
	h.commits.Add(1)
	return h.Engine.Commit(ctx, change)
}

// member is one storage member's view of a store.
type member struct {
	*Store
	t      *testing.T
	engine *hurried
}

func newMember(t *testing.T, e *hurried, backend Backend) member {
	s := New(records.New(e, func() time.Duration { return records.Uptime() + time.Duration(e.ahead.Load()) }), backend)
	t.Cleanup(s.Close)
	return member{s, t, e}
}

func (m member) another(backend Backend) member { return newMember(m.t, m.engine, backend) }

func onBolt(t *testing.T, backend Backend) member {
	e, err := bolt.Open(filepath.Join(t.TempDir(), "store.db"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = e.Close() })
	return newMember(t, &hurried{Engine: e}, backend)
}

func onRedis(t *testing.T, backend Backend, flags ...string) member {
	e, err := redis.Open(t.Context(), testkit.StartRedis(t, append(flags, "--appendonly", "no")...).URL())
	require.NoError(t, err)
	t.Cleanup(func() { _ = e.Close() })
	return newMember(t, &hurried{Engine: e}, backend)
}

func bucket(t *testing.T, server *testkit.S3, prefix string) Backend {
	b, err := s3.Open(server.URL(prefix))
	require.NoError(t, err)
	return b
}

// onEachStore is the conformance suite: it runs a test on every kind of blob store.
func onEachStore(t *testing.T, test func(*testing.T, member)) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) member{
		"folder": func(t *testing.T) member { return onBolt(t, Folder(filepath.Join(t.TempDir(), "new", "blobs"))) },
		"Redis":  func(t *testing.T) member { return onRedis(t, nil, "--proto-max-bulk-len", "1mb") },
		"S3":     func(t *testing.T) member { return onRedis(t, bucket(t, testkit.StartS3(t, "127.0.0.1"), "a/prefix")) },
	} {
		t.Run(name, func(t *testing.T) { test(t, open(t)) })
	}
}

func random(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(size >> 8)}).Read(data)
	return data
}

func blobsOf(all ...[]byte) (blobs []*pb.Blob, values []*pb.Value) {
	for _, data := range all {
		blobs = append(blobs, &pb.Blob{Sha256: fmt.Sprintf("%x", sha256.Sum256(data)), Size: uint64(len(data))})
		values = append(values, &pb.Value{Codec: pb.Bytes, Data: data})
	}
	return blobs, values
}

func (m member) put(all ...[]byte) []*pb.Blob {
	blobs, values := blobsOf(all...)
	require.NoError(m.t, m.Put(m.t.Context(), blobs, values))
	return blobs
}

func (m member) read(blob *pb.Blob) ([]byte, error) {
	values, err := m.Get(m.t.Context(), []*pb.Blob{blob})
	if err == nil {
		values, err = bulk.Load(m.t.Context(), values)
	}
	if err != nil {
		return nil, err
	}
	return values[0].Data, nil
}

func (m member) missing(blobs []*pb.Blob) []*pb.Blob {
	missing, err := m.Missing(m.t.Context(), blobs)
	require.NoError(m.t, err)
	return missing
}

func (m member) hold(holder string, blobs ...*pb.Blob) error {
	return m.db.Transact(m.t.Context(), func(t *records.Txn) error { return Hold(t, holder, blobs) })
}

// collectAfter lets time pass, and collects all that is then due.
func (m member) collectAfter(wait time.Duration) {
	m.engine.ahead.Add(int64(wait))
	for more := true; more; {
		var err error
		more, err = m.Collect(m.t.Context())
		require.NoError(m.t, err)
	}
}

func (m member) record(blob *pb.Blob) *pb.StoredBlob {
	found, err := m.lookUp(m.t.Context(), []*pb.Blob{blob})
	require.NoError(m.t, err)
	return found[0]
}

func (m member) backend() Backend {
	if m.Backend() == nil {
		return m.parts
	}
	return m.Backend()
}

func (m member) keys(prefix string) []string {
	keys, err := m.engine.Keys(m.t.Context(), prefix, records.PastAll(prefix), math.MaxInt32)
	require.NoError(m.t, err)
	return keys
}

// assertEmpty checks that nothing is left of any blob, nor of some objects.
func (m member) assertEmpty(objects ...string) {
	m.t.Helper()
	assert.Empty(m.t, slices.DeleteFunc(m.keys(""), func(key string) bool { return key == "clock" || key == backendKey }))
	for _, name := range objects {
		assert.ErrorIs(m.t, m.backend().ReadAt(m.t.Context(), name, make([]byte, 1), 0), fs.ErrNotExist)
	}
}

// readerFunc is the data of a value that does something whenever it is read.
type readerFunc func([]byte, int64) (int, error)

func (f readerFunc) ReadAt(buffer []byte, offset int64) (int, error) { return f(buffer, offset) }

func TestBlobsComeBackAsTheyWerePut(t *testing.T) {
	onEachStore(t, func(t *testing.T, m member) {
		all := [][]byte{{}, {1}, random(maxSmallSize), random(maxSmallSize + 1), random(1 << 20), random(9<<20 + 5)}
		blobs, _ := blobsOf(all...)
		assert.Equal(t, blobs, m.missing(blobs))
		_, err := m.Get(t.Context(), blobs)
		require.ErrorIs(t, err, pb.ErrNotFound)

		m.put(append(all, all[3])...)
		other := m.another(m.Backend())
		assert.Empty(t, other.missing(blobs))
		for i, blob := range blobs {
			data, err := other.read(blob)
			require.NoError(t, err)
			assert.True(t, bytes.Equal(all[i], data), "%d bytes", len(all[i]))
		}
	})
}

func TestAFoldersBlobIsHandedOutAsItsFile(t *testing.T) {
	m := onBolt(t, Folder(t.TempDir()))
	blobs := m.put(random(large))
	values, err := m.Get(t.Context(), blobs)
	require.NoError(t, err)
	defer bulk.Release(values)
	assert.Equal(t, m.Backend().(Folder).path(m.record(blobs[0]).Object), bulk.File(values[0]).Name())
	assert.Equal(t, blobs[0].Sha256, values[0].Handle.Sha256)
}

func TestThousandsOfSmallBlobsShareAFewCommits(t *testing.T) {
	m := onBolt(t, Folder(filepath.Join(t.TempDir(), "blobs")))
	var files [][]byte
	for i := range 3000 {
		files = append(files, fmt.Append(nil, i))
	}
	values, err := m.Get(t.Context(), m.put(files...))
	require.NoError(t, err)
	assert.Equal(t, "2999", string(values[2999].Data))
	assert.Less(t, m.engine.commits.Load(), int64(6))
	assert.NoDirExists(t, m.Backend().String())
}

func TestAnUploadThatFailsLeavesNothing(t *testing.T) {
	onEachStore(t, func(t *testing.T, m member) {
		blobs, values := blobsOf(random(10), random(large))
		require.ErrorContains(t, m.Put(t.Context(), []*pb.Blob{{Sha256: "../x"}}, values[:1]), "hexadecimal")
		require.ErrorContains(t, m.Put(t.Context(), blobs, values[:1]), "one for each")
		for _, v := range values {
			v.Data[len(v.Data)-1]++
			require.ErrorContains(t, m.Put(t.Context(), blobs, values), "does not have that blob's size and SHA-256")
			v.Data[len(v.Data)-1]--
		}

		var object atomic.Value
		values[1] = bulk.New(pb.Bytes, readerFunc(func(buffer []byte, offset int64) (int, error) {
			if object.Store(records.LastPart(m.keys(draftKeys)[0])); offset > 1<<20 {
				return 0, errors.New("the sender has gone")
			}
			return len(buffer), nil
		}), large)
		err := m.Put(t.Context(), blobs, values)
		assert.True(t, pb.IsCutOff(err), "%v", err)
		require.EqualError(t, err, "the sender has gone", "the blob store is not blamed")
		m.assertEmpty(object.Load().(string))
	})
}

func TestTheUploadOfAMemberThatSeemsDeadIsCollectedAndNeverAcknowledged(t *testing.T) {
	onEachStore(t, func(t *testing.T, m member) {
		data, object := random(large), ""
		blobs, _ := blobsOf(data)
		m.Close() // It renews nothing from now on, as if it were frozen.
		var once sync.Once
		err := m.Put(t.Context(), blobs, []*pb.Value{bulk.New(pb.Bytes, readerFunc(func(buffer []byte, offset int64) (int, error) {
			once.Do(func() {
				object = records.LastPart(m.keys(draftKeys)[0])
				m.another(m.Backend()).collectAfter(time.Minute)
			})
			return copy(buffer, data[offset:]), nil
		}), large)})
		require.ErrorIs(t, err, errHeldUp)
		m.assertEmpty(object)
	})
}

func TestASlowUploadOrDownloadIsNeverCollected(t *testing.T) {
	onEachStore(t, func(t *testing.T, m member) {
		other, data := m.another(m.Backend()), random(large)
		dawdle := func() {
			for range 10 {
				m.leases.renew()
				other.collectAfter(leaseTTL / 2)
			}
		}
		var once sync.Once
		stored, err := m.PutValues(t.Context(), []*pb.Value{bulk.New(pb.PackedPickle, readerFunc(func(buffer []byte, offset int64) (int, error) {
			once.Do(dawdle)
			return copy(buffer, data[offset:]), nil
		}), large)})
		require.NoError(t, err)

		values, err := m.GetValues(t.Context(), stored)
		require.NoError(t, err)
		assert.Equal(t, pb.PackedPickle, values[0].Codec)
		object := m.record(UsedBy(stored)[0]).Object
		dawdle()
		var got bytes.Buffer
		require.NoError(t, bulk.Copy(t.Context(), &got, values[0]))
		assert.True(t, bytes.Equal(data, got.Bytes()))

		bulk.Release(values)
		dawdle()
		m.assertEmpty(object)
	})
}

func TestOnlyWhatNothingUsesIsCollected(t *testing.T) {
	onEachStore(t, func(t *testing.T, m member) {
		blobs := m.put(random(1), random(large), random(2), random(3))
		object, held, found, unused := m.record(blobs[1]).Object, blobs[:2], blobs[2:3], blobs[3:]
		require.NoError(t, m.hold("a", held...))
		require.NoError(t, m.hold("b", held...))
		m.collectAfter(uploadGrace - time.Minute)
		assert.Empty(t, m.missing(blobs))
		_, err := m.Find(t.Context(), found)
		require.NoError(t, err)
		m.collectAfter(uploadGrace - time.Minute)
		assert.Equal(t, unused, m.missing(blobs))
		require.ErrorIs(t, m.hold("c", unused...), pb.ErrNotFound)

		require.NoError(t, m.hold("a"))
		m.collectAfter(2 * uploadGrace)
		assert.Empty(t, m.missing(held), "another holder has them")
		require.NoError(t, m.hold("b"))
		m.collectAfter(0)
		assert.Empty(t, m.missing(held), "a read may have just begun")
		m.collectAfter(shortGrace + time.Second)
		m.assertEmpty(object)
	})
}

func TestAHoldThatComesDuringACollectionWins(t *testing.T) {
	m := onBolt(t, nil)
	blobs := m.put(random(1))
	m.engine.ahead.Add(int64(2 * uploadGrace))
	var once sync.Once
	_, err := m.db.Clean(t.Context(), func(txn *records.Txn, limit int) int {
		defer once.Do(func() { require.NoError(t, m.hold("late", blobs...)) })
		return collectUnused(txn, limit)
	})
	require.NoError(t, err)
	assert.Empty(t, m.missing(blobs))
}

func TestToPutABlobAgainRepairsItAndCutsNoRead(t *testing.T) {
	onEachStore(t, func(t *testing.T, m member) {
		data := random(large)
		blobs := m.put(data)
		require.NoError(t, m.hold("a", blobs...))
		require.NoError(t, m.backend().Remove(t.Context(), m.record(blobs[0]).Object))
		assert.Equal(t, blobs, m.missing(blobs))
		_, err := m.read(blobs[0])
		require.ErrorContains(t, err, "is missing from storage")

		m.put(data)
		object := m.record(blobs[0]).Object
		require.NoError(t, m.backend().Remove(t.Context(), object))
		require.NoError(t, m.backend().Write(t.Context(), object, large, func(w io.Writer) error {
			_, err := w.Write(make([]byte, large))
			return err
		}))
		_, err = m.read(blobs[0])
		require.ErrorIs(t, err, bulk.ErrDamaged)
		require.NoError(t, m.Verify(t.Context(), blobs))
		assert.Equal(t, blobs, m.missing(blobs))

		m.put(data)
		reading, err := m.Get(t.Context(), blobs)
		require.NoError(t, err)
		m.put(data)
		m.collectAfter(2 * uploadGrace)
		_, err = bulk.Load(t.Context(), reading)
		require.NoError(t, err)
		assert.Empty(t, m.missing(blobs), "its holder still has it")
	})
}

func TestADamagedSmallBlobIsMissingOnceItHasBeenRead(t *testing.T) {
	m := onBolt(t, nil)
	blobs := m.put([]byte("code"))
	require.NoError(t, m.engine.Commit(t.Context(), engine.Change{Writes: engine.Values{smallKeys + blobs[0].Sha256: []byte("flipped")}}))
	_, err := m.read(blobs[0])
	require.ErrorIs(t, err, pb.ErrNotFound)
	assert.Equal(t, blobs, m.missing(blobs))
	assert.Empty(t, m.missing(m.put([]byte("code"))))
}

func TestAHolderWhoseRecordIsDamagedStillReleasesItsBlobs(t *testing.T) {
	m := onBolt(t, nil)
	blobs := m.put(random(1), random(2), random(3))
	require.NoError(t, m.hold("value/a", blobs[:2]...))
	require.NoError(t, m.hold("value/b/value/a", blobs[2]))
	require.NoError(t, m.engine.Commit(t.Context(), engine.Change{Writes: engine.Values{HolderKey("value/a"): []byte("flipped")}}))
	require.NoError(t, m.db.Transact(t.Context(), func(tx *records.Txn) error {
		Release(tx, "value/a")
		return Hold(tx, "value/a", blobs[1:2])
	}))
	m.collectAfter(2 * uploadGrace)
	assert.Equal(t, blobs[:1], m.missing(blobs))
}

func TestMembersThatDisagreeOnTheBackendLoseNothing(t *testing.T) {
	t.Parallel()
	first, second := Folder(filepath.Join(t.TempDir(), "first")), Folder(filepath.Join(t.TempDir(), "second"))
	none := onBolt(t, nil)
	inEngine := none.put(random(large))
	wrong := none.another(second)
	require.NoError(t, wrong.TryBackend(t.Context()))
	right := none.another(first)
	require.NoError(t, right.CheckBackend(t.Context()), "no object is anywhere else yet")
	assert.Empty(t, right.missing(inEngine))
	blobs := right.put(random(large + 1))

	for _, m := range []member{wrong, none} {
		require.ErrorContains(t, m.CheckBackend(t.Context()), string(first))
		_, err := m.read(blobs[0])
		require.ErrorIs(t, err, errElsewhere)
		_, err = m.Missing(t.Context(), blobs)
		require.ErrorIs(t, err, errElsewhere)
	}
	_, err := wrong.PutValues(t.Context(), []*pb.Value{{Codec: pb.Bytes, Data: random(large)}})
	require.ErrorIs(t, err, errElsewhere)

	moved := Folder(filepath.Join(t.TempDir(), "moved"))
	require.NoError(t, os.Rename(string(first), string(moved)))
	_, err = right.PutValues(t.Context(), []*pb.Value{{Codec: pb.Bytes, Data: random(large + 1)}})
	require.ErrorIs(t, err, errElsewhere, "what is written in the place of a disk would be gone once that is mounted again")
	_, err = right.read(blobs[0])
	require.ErrorIs(t, err, errElsewhere, "a disk that is not mounted is no reason to call a blob lost")
	right = none.another(moved)
	require.NoError(t, right.CheckBackend(t.Context()))
	assert.Empty(t, right.missing(blobs))

	object := right.record(blobs[0]).Object
	none.engine.ahead.Add(int64(2 * uploadGrace))
	_, err = wrong.Collect(t.Context())
	require.ErrorIs(t, err, errElsewhere)
	right.collectAfter(0)
	right.assertEmpty(object)
	wrong.put(random(large))
}

func TestAnOutageOfS3LosesNothing(t *testing.T) {
	t.Parallel()
	server := testkit.StartS3(t, "127.0.0.1")
	m := onBolt(t, bucket(t, server, ""))
	blobs := m.put(random(large))
	server.Stop()
	_, err := m.read(blobs[0])
	require.ErrorContains(t, err, "the blob store s3://hotpin at 127.0.0.1")
	assert.Equal(t, pb.ErrUnavailable, pb.AsError(err).Code)
	require.NoError(t, m.another(m.Backend()).CheckBackend(t.Context()), "storage can start meanwhile")
	server.Start()
	assert.Empty(t, m.missing(blobs))
	require.ErrorIs(t, m.another(bucket(t, server, "other")).CheckBackend(t.Context()), errElsewhere)
}

func TestAValueThatCannotFitIsRefusedUnread(t *testing.T) {
	check := func(m member) {
		_, err := m.PutValues(t.Context(), []*pb.Value{bulk.New(pb.Bytes, strings.NewReader(""), 1<<50)})
		require.ErrorIs(t, err, engine.ErrFull)
		require.ErrorContains(t, err, "free some space")
		m.assertEmpty()
	}
	check(onBolt(t, Folder(t.TempDir())))
	check(onRedis(t, nil, "--maxmemory", "100mb"))
}
