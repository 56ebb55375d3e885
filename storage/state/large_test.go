package state

import (
	"bytes"
	"context"
	"crypto/sha256"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/cli/backup"
	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
	"github.com/hotpin/hotpin/storage/records"
)

const largeSize = 2<<20 + 1

func filled(codec pb.Codec, with byte) []*pb.Value {
	return []*pb.Value{{Codec: codec, Data: bytes.Repeat([]byte{with}, largeSize)}}
}

// assertFilled checks that a value comes as a handle to what [filled] made, and releases it.
func (s fixture) assertFilled(with byte, v *pb.Value) {
	s.t.Helper()
	defer bulk.Release([]*pb.Value{v})
	require.NotNil(s.t, v.Handle)
	var data bytes.Buffer
	require.NoError(s.t, bulk.Copy(s.t.Context(), &data, v))
	assert.True(s.t, bytes.Equal(filled(0, with)[0].Data, data.Bytes()))
}

func (s fixture) putFilled(key string, with byte) {
	require.NoError(s.t, s.Put(s.t.Context(), nil, &pb.Put{Key: key}, filled(pb.PackedPickle, with)))
}

func (s fixture) get(key string) *pb.Value {
	_, values, err := s.Get(s.t.Context(), &pb.Get{Key: key})
	require.NoError(s.t, err)
	return values[0]
}

func (s fixture) submitFilled(key string, with byte) (string, error) {
	job, err := s.Jobs.Submit(s.t.Context(), nil, &pb.Submit{Function: "f", Key: key}, filled(pb.JSON, with))
	return job.GetId(), err
}

// claimOne returns the next job of f, if there is one, and the values that came with it.
func (s fixture) claimOne() (*pb.ClaimedJobs, []*pb.Value) {
	claimed, values, err := s.Jobs.Claim(s.t.Context(), &pb.ClaimJobs{Scheduler: &pb.Member{Incarnation: 1}, Capacity: map[string]uint32{"f": 1}}, nil)
	require.NoError(s.t, err)
	return claimed, values
}

func (s fixture) endFilled(attempt *pb.Attempt, with byte) (stored bool) {
	stored, err := s.Jobs.End(s.t.Context(), &pb.EndJob{Scheduler: &pb.Member{Incarnation: 1}, Attempt: attempt}, append([]*pb.Value{pb.Pack(pb.Succeed(0))}, filled(pb.Bytes, with)...))
	require.NoError(s.t, err)
	return stored
}

// largeBlobsAfter lets time pass, and returns how many large blobs are then left.
func (s fixture) largeBlobsAfter(m *machine, wait time.Duration) (count int) {
	for _, step := range []time.Duration{wait, time.Minute} {
		m.pass(step)
		s.runTasks()
	}
	return len(s.keys("blob/")) - len(s.keys("small/"))
}

// fileOf returns the path of the file that holds a key's value.
func (s fixture) fileOf(key string) string {
	v := s.get(key)
	defer bulk.Release([]*pb.Value{v})
	return bulk.File(v).Name()
}

func TestALargeValueIsABlobForAsLongAsAKeyHasIt(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		m := newMachine()
		s = s.on(m)
		s.putFilled("key", 1)
		s.putFilled("key", 2)
		s.putFilled("same", 2)
		s.putFilled(storedObject, 3)
		assert.Equal(t, 2, s.largeBlobsAfter(m, 0))
		require.NoError(t, s.Delete(t.Context(), nil, "same"))
		assert.Equal(t, 1, s.largeBlobsAfter(m, pb.DefaultObjectTTL))
		v := s.get("key")
		assert.Equal(t, pb.PackedPickle, v.Codec)
		s.assertFilled(2, v)

		s.put(&pb.Put{Key: "key"})
		assert.Zero(t, s.largeBlobsAfter(m, 0))
		assert.Empty(t, s.keys("part/"))
	})
}

func TestAJobsLargeArgumentAndResultAreBlobs(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		m := newMachine()
		s = s.on(m)
		id, err := s.submitFilled("k", '1')
		require.NoError(t, err)
		again, err := s.submitFilled("k", '1')
		require.NoError(t, err)
		assert.Equal(t, id, again)
		_, err = s.submitFilled("k", '2')
		require.ErrorIs(t, err, pb.ErrConflict)
		assert.Equal(t, 1, s.largeBlobsAfter(m, 0))

		_, args, err := s.Jobs.Describe(t.Context(), id)
		require.NoError(t, err)
		assert.Equal(t, strings.Repeat("1", 4<<10), string(args[0].Data))
		assert.Equal(t, largeSize, pb.ArgumentsOf(args)[0].Size)
		_, args, err = s.Jobs.Get(t.Context(), id)
		require.NoError(t, err)
		s.assertFilled('1', args[0])

		claimed, values := s.claimOne()
		require.Len(t, values, 2)
		assert.Less(t, values[0].Len(), 100, "the payload only names the blob")
		s.assertFilled('1', values[1])
		require.True(t, s.endFilled(claimed.Jobs[0], 3))
		require.True(t, s.endFilled(claimed.Jobs[0], 4), "a repeat changes nothing")
		assert.Equal(t, 1, s.largeBlobsAfter(m, 0), "the argument has gone")
		s.assertFilled(3, s.result(id).Values[0])
		assert.Zero(t, s.largeBlobsAfter(m, pb.DefaultResultTTL))
	})
}

func TestTheBlobsOfAPurgedOrDamagedJobAreCollected(t *testing.T) {
	s := open(t, newFile(t))
	m := newMachine()
	s = s.on(m)
	s.deploy("f", "code")
	damaged, err := s.submitFilled("damaged", 1)
	require.NoError(t, err)
	s.flipBit("job/" + damaged)
	require.ErrorContains(t, s.result(damaged).Err(), "damaged")
	_, err = s.submitFilled("purged", 2)
	require.NoError(t, err)
	_, err = s.PurgeJobs(t.Context(), nil, "f")
	require.NoError(t, err)
	assert.Equal(t, 1, s.largeBlobsAfter(m, 0), "the damaged job can still be retried")
	assert.Zero(t, s.largeBlobsAfter(m, pb.DefaultFailureTTL))
}

func TestAJobThatReplacesAnExpiredOneReleasesItsBlobs(t *testing.T) {
	s, m := openWithF(t)
	expired, err := s.submitFilled("k", 1)
	require.NoError(t, err)
	claimed, values := s.claimOne()
	bulk.Release(values)
	s.claim(1, 0, outcome{claimed.Jobs[0], pb.Respond(0, pb.Errorf(pb.ErrRaised, "it failed"))})
	m.pass(pb.DefaultFailureTTL + time.Minute)
	require.Equal(t, expired, s.submit(&pb.Submit{Key: "k"}, "1"))
	assert.Zero(t, s.largeBlobsAfter(m, 0))
}

func TestAnEmptyValueWithAHandleIsStoredWithoutOne(t *testing.T) {
	s, _ := openWithF(t)
	_, err := s.Jobs.Submit(t.Context(), nil, &pb.Submit{Function: "f"}, []*pb.Value{bulk.New(pb.Bytes, strings.NewReader(""), 0)})
	require.NoError(t, err)
	_, values := s.claimOne()
	var payload pb.Message
	require.NoError(t, pb.Unpack(values, &payload))
	require.Len(t, payload.Values, 1)
	assert.Nil(t, payload.Values[0].Handle, "the scheduler would put the next job's large argument in its place")
}

func TestAKeyStillStandsForAJobWhoseLargeArgumentIsNotABlob(t *testing.T) {
	s, _ := openWithF(t)
	id := s.submit(&pb.Submit{Key: "k"}, "1")
	payload := pb.Pack(&pb.Message{Values: filled(pb.JSON, '1')}).Data
	require.NoError(t, s.transact(t.Context(), func(t txn) error { // This is how format 1 stored it.
		job, digest := records.Load[pb.DurableCall](t.Txn, "job/"+id), sha256.Sum256(payload)
		job.Digest, job.Size = digest[:], uint64(len(payload))
		t.Put("job/"+id, job)
		t.Put("payload/"+id, records.Raw(payload))
		return nil
	}))
	again, err := s.submitFilled("k", '1')
	require.NoError(t, err)
	assert.Equal(t, id, again)
	_, err = s.submitFilled("k", '2')
	require.ErrorIs(t, err, pb.ErrConflict)
}

func TestALargeResultWaitsForRoomOnTheDisk(t *testing.T) {
	testkit.OnSmallDisk(t, "16m", func(disk testkit.Disk) {
		s := open(t, filepath.Join(disk.Dir, "store.db"))
		s.deploy("f", "code")
		s.putFilled("key", 1)
		id := s.submit(&pb.Submit{}, "1")
		claimed, _ := s.claimOne()
		require.ErrorContains(t, s.tryPut("huge", 17<<20), "nor on the whole disk")
		assert.False(t, s.health().BlobsFull)
		free := disk.Fill()
		assert.False(t, s.endFilled(claimed.Jobs[0], 2))
		assert.Equal(t, pb.JobRunning, s.job(id).State)
		free()
		require.ErrorContains(t, s.tryPut("other", 15<<20), "free some space")
		assert.True(t, s.health().BlobsFull)
		assert.True(t, s.endFilled(claimed.Jobs[0], 2))
		s.assertFilled(2, s.result(id).Values[0])
	})
}

func TestALostBlobHarmsOnlyWhatUsesItAndIsNamed(t *testing.T) {
	s := open(t, newFile(t))
	s.deploy("f", "code")
	lost, err := s.submitFilled("lost", 1)
	require.NoError(t, err)
	whole := s.submit(&pb.Submit{}, "1")
	s.putFilled("missing", 1)
	s.putFilled("flipped", 2)
	s.putFilled("whole", 3)

	folder := s.Blobs.Backend().String()
	require.NoError(t, os.Rename(folder, folder+".away"))
	assert.Equal(t, whole, s.claim(2, 2).Jobs[0].Id)
	assert.Equal(t, pb.DurableWaiting, s.result(lost).GetResponse().GetDurableCall().State, "it waits while the whole folder is away")
	require.NoError(t, os.Rename(folder+".away", folder))

	require.NoError(t, os.Remove(s.fileOf("missing")))
	flipped := s.fileOf("flipped")
	require.NoError(t, os.Remove(flipped))
	require.NoError(t, os.WriteFile(flipped, make([]byte, largeSize), 0o400))
	_, _, err = s.Get(t.Context(), &pb.Get{Key: "missing"})
	require.ErrorContains(t, err, `the stored value "missing" is damaged`)
	checked, err := s.Check(t.Context(), entryKeys)
	require.NoError(t, err)
	assert.Equal(t, []string{describeDamage(entryKeys + "missing")}, checked.Damaged)

	path := filepath.Join(t.TempDir(), "backup")
	contents, err := backup.Write(t.Context(), s, path)
	require.NoError(t, err)
	require.Len(t, contents.LeftOut, 3)
	for i, name := range []string{lost, "flipped", "missing"} {
		assert.Contains(t, contents.LeftOut[i], name)
	}
	restored := open(t, newFile(t))
	_, err = backup.Restore(t.Context(), restored, path)
	require.NoError(t, err)
	restored.assertFilled(3, restored.get("whole"))

	claimed, _ := s.claimOne()
	assert.Empty(t, claimed.Jobs)
	require.ErrorContains(t, s.result(lost).Err(), "arguments were damaged")
}

// changing is a store that changes between the export of a part and the reading of its blobs.
type changing struct {
	fixture
	change func()
}

func (c changing) GetBlobs(ctx context.Context, blobs []*pb.Blob) ([]*pb.Value, error) {
	c.change()
	return c.fixture.GetBlobs(ctx, blobs)
}

func TestABackupOutlastsTheCollectionOfABlobThatItWasAboutToRead(t *testing.T) {
	m, path := newMachine(), filepath.Join(t.TempDir(), "backup")
	s := open(t, newFile(t)).on(m)
	s.putFilled("key", 1)
	contents, err := backup.Write(t.Context(), changing{s, sync.OnceFunc(func() {
		s.putFilled("key", 2)
		require.Equal(t, 1, s.largeBlobsAfter(m, 0))
	})}, path)
	require.NoError(t, err)
	assert.Empty(t, contents.LeftOut)
	restored := open(t, newFile(t))
	_, err = backup.Restore(t.Context(), restored, path)
	require.NoError(t, err)
	restored.assertFilled(2, restored.get("key"))
}

func TestABackupTakesBlobsToAnyKindOfBlobStore(t *testing.T) {
	for name, value := range testkit.S3Environment {
		t.Setenv(name, value)
	}
	m, path := newMachine(), filepath.Join(t.TempDir(), "backup")
	s := open(t, newFile(t)).on(m)
	s.deploy("f", "code")
	s.putFilled("key", 1)
	s.putFilled("same", 1)
	done := s.submit(&pb.Submit{}, "1")
	claimed, _ := s.claimOne()
	s.endFilled(claimed.Jobs[0], 2)
	_, err := s.submitFilled("waiting", 3)
	require.NoError(t, err)

	for _, location := range []Location{{Store: newRedis(t)}, {Store: newFile(t), Blobs: testkit.StartS3(t, "127.0.0.1").URL("prefix")}, {Store: newFile(t)}} {
		_, err := backup.Write(t.Context(), s, path)
		require.NoError(t, err)
		opened, err := Open(t.Context(), location, quiet)
		require.NoError(t, err)
		t.Cleanup(func() { _ = opened.Close() })
		s = fixture{opened, t}.on(m)
		for range 2 {
			_, err = backup.Restore(t.Context(), s, path)
			require.NoError(t, err)
		}
		require.Equal(t, 3, s.largeBlobsAfter(m, 2*time.Hour), "the restored records hold them")
	}
	s.assertFilled(1, s.get("same"))
	s.assertFilled(2, s.result(done).Values[0])
	_, values := s.claimOne()
	s.assertFilled(3, values[1])

	whole, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, whole[:bytes.LastIndex(whole, whole[:10])], 0o600))
	_, err = backup.Restore(t.Context(), s, path)
	require.ErrorContains(t, err, "is not a whole file", "it lacks its last gzip member")
}

func TestAStoreDoesNotOpenWithoutItsBlobs(t *testing.T) {
	path := newFile(t)
	s := open(t, path)
	s.putFilled("key", 1)
	require.NoError(t, s.Close())
	other := filepath.Join(t.TempDir(), "other")
	_, err := Open(t.Context(), Location{Store: path, Blobs: other}, quiet)
	require.ErrorContains(t, err, "the store's blobs were written to "+path+".blobs")

	require.NoError(t, os.Rename(path+".blobs", other))
	moved, err := Open(t.Context(), Location{Store: path, Blobs: other}, quiet)
	require.NoError(t, err)
	defer moved.Close()
	s = fixture{moved, t}
	s.assertFilled(1, s.get("key"))
}
