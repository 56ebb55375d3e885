package state

import (
	"bytes"
	"hash/crc32"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
	"github.com/hotpin/hotpin/storage/engine"
)

func (s fixture) tryPut(key string, size int) error {
	return s.Put(s.t.Context(), nil, &pb.Put{Key: key}, []*pb.Value{{Codec: pb.Bytes, Data: make([]byte, size)}})
}

// value returns what is stored under a key.
func (s fixture) value(key string) string {
	_, values, err := s.Get(s.t.Context(), &pb.Get{Key: key})
	require.NoError(s.t, err)
	values, err = bulk.Load(s.t.Context(), values)
	require.NoError(s.t, err)
	return string(values[0].Data)
}

func TestAFullDiskUnderBboltRefusesWritesUntilThereIsRoom(t *testing.T) {
	testkit.OnSmallDisk(t, "4m", func(disk testkit.Disk) {
		path := filepath.Join(disk.Dir, "store.db")
		free := disk.Fill()
		_, err := Open(t.Context(), Location{Store: path}, quiet)
		require.ErrorContains(t, err, "no space left")
		free()

		s := open(t, path)
		s.put(&pb.Put{Key: "before"})
		free = disk.Fill()
		require.NoError(t, s.Close())
		s = open(t, path)
		require.ErrorContains(t, s.tryPut("large", 1<<20), "free some space")
		assert.Equal(t, "before", s.value("before"))
		free()
		require.NoError(t, s.tryPut("large", 1<<20))

		require.NoError(t, s.Close())
		s = open(t, path)
		assert.Equal(t, "before", s.value("before"))
		assert.Len(t, s.value("large"), 1<<20)
	})
}

func TestAFullDiskUnderRedisLosesNothingThatWasAcknowledged(t *testing.T) {
	testkit.OnSmallDisk(t, "4m", func(disk testkit.Disk) {
		server := testkit.StartRedis(t, "--dir", disk.Dir)
		s := open(t, server.URL())
		s.put(&pb.Put{Key: "before"})
		free := disk.Fill()
		require.ErrorContains(t, s.tryPut("large", 1<<20), "Redis hung up")
		free()
		server.Kill() // It has exited, as it does rather than acknowledge what it could not write.
		server.Start()
		require.Eventually(t, func() bool { return s.tryPut("large", 1<<20) == nil }, time.Minute, 10*time.Millisecond)
		assert.Equal(t, "before", s.value("before"))
	})
}

// closedFile returns a store with one value in it, and that store's bytes.
func closedFile(t *testing.T, changes engine.Values) (path string, content []byte) {
	path = newFile(t)
	s := open(t, path)
	require.NoError(t, s.tryPut("large", 64<<10))
	require.NoError(t, s.engine.Commit(t.Context(), engine.Change{Writes: changes}))
	require.NoError(t, s.Close())
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return path, content
}

func TestAFileThatCannotBeUsedIsRefusedUntouched(t *testing.T) {
	_, good := closedFile(t, nil)
	_, newer := closedFile(t, engine.Values{formatKey: []byte("3")})
	db, err := bbolt.Open(newFile(t), 0o600, nil)
	require.NoError(t, err)
	foreign, err := os.ReadFile(db.Path())
	require.NoError(t, err)
	require.NoError(t, db.Close())
	headers := good[: 2*os.Getpagesize() : 2*os.Getpagesize()]

	for name, c := range map[string]struct {
		content []byte
		want    string
	}{
		"newer":         {newer, `has format "3"`},
		"empty":         {[]byte{}, "the file is empty"},
		"text":          {bytes.Repeat([]byte("text\n"), 9999), "invalid database"},
		"foreign bbolt": {foreign, "another program's"},
		"headers only":  {headers, "it is damaged"},
		"cut short":     {good[:48<<10], "it is damaged"},
		"bad pages":     {append(headers, bytes.Repeat([]byte{0xa5}, len(good))...), "it is damaged"},
	} {
		t.Run(name, func(t *testing.T) {
			path := newFile(t)
			require.NoError(t, os.WriteFile(path, c.content, 0o600))
			_, err := Open(t.Context(), Location{Store: path}, quiet)
			require.ErrorContains(t, err, c.want)
			after, err := os.ReadFile(path)
			require.NoError(t, err)
			assert.True(t, bytes.Equal(c.content, after), "it was written to")
		})
	}
}

func TestNoLostPageGoesUnnoticed(t *testing.T) {
	_, good := closedFile(t, nil)
	noticed := 0
	for page := range 32 {
		path, content := newFile(t), bytes.Clone(good)
		copy(content[page*os.Getpagesize():], bytes.Repeat([]byte{0xa5}, os.Getpagesize()))
		require.NoError(t, os.WriteFile(path, content, 0o600))
		s, err := Open(t.Context(), Location{Store: path}, quiet)
		if err != nil {
			require.ErrorContains(t, err, "restore a backup")
			noticed++
			continue
		}
		_, values, err := s.Get(t.Context(), &pb.Get{Key: "large"})
		switch {
		case page < 2:
			assert.Len(t, s.Risks(t.Context()), 1, "a header")
		case err != nil:
			require.ErrorContains(t, err, " is damaged")
			noticed++
		default:
			assert.True(t, bytes.Equal(make([]byte, 64<<10), values[0].Data), "page %d was not in use", page)
		}
		require.NoError(t, s.Close())
	}
	assert.Greater(t, noticed, 64<<10/os.Getpagesize())
}

func TestAFileThatIsCutWhileOpenGivesErrors(t *testing.T) {
	path, _ := closedFile(t, nil)
	s := open(t, path)
	require.NoError(t, os.Truncate(path, 2*int64(os.Getpagesize())))
	_, _, err := s.Get(t.Context(), &pb.Get{Key: "large"})
	require.ErrorContains(t, err, "it is damaged")
	require.ErrorIs(t, s.engine.Commit(t.Context(), engine.Change{Writes: engine.Values{"key": {1}}}), engine.ErrDamaged)
}

func (s fixture) flipBit(key string) {
	values, err := s.engine.Get(s.t.Context(), key)
	require.NoError(s.t, err)
	flipped := bytes.Clone(values[0])
	flipped[len(flipped)-crc32.Size-1] ^= 1
	require.NoError(s.t, s.engine.Commit(s.t.Context(), engine.Change{Writes: engine.Values{key: flipped}}))
}

func TestAFlippedBitIsNeverServed(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		s.put(&pb.Put{Key: "key"})
		s.flipBit(valueKeys + "key")
		_, _, err := s.Get(t.Context(), &pb.Get{Key: "key"})
		require.ErrorContains(t, err, `the stored value "key" is damaged`)
		s.put(&pb.Put{Key: "key"})
		assert.Equal(t, "key", s.value("key"))

		s.flipBit("small/" + digestOf("code"))
		_, err = s.Bundles.Manifest(t.Context(), digestOf("code"))
		require.ErrorContains(t, err, "damaged; deploy again")
		s.deploy("f", "code")
		assert.Equal(t, map[string]string{"f.py": "code"}, s.filesOf(digestOf("code")))

		damaged := s.submit(&pb.Submit{}, "1")
		s.submit(&pb.Submit{}, "2")
		s.flipBit("payload/" + damaged)
		assert.Len(t, s.claim(1, 5).Jobs, 1, "it holds up no other call")
		require.ErrorContains(t, s.result(damaged).Err(), "arguments were damaged")

		s.flipBit(functionKeys + "f")
		functions, err := s.Functions(t.Context())
		require.NoError(t, err)
		assert.Empty(t, functions)
	})
}

func TestRedisAtItsLimits(t *testing.T) {
	server := testkit.StartRedis(t, "--proto-max-bulk-len", "1mb")
	s := open(t, server.URL())
	s.deploy("f", "code")

	require.NoError(t, s.tryPut("fits", 1<<20-100))
	require.ErrorIs(t, s.tryPut("between", 1<<20-1), pb.ErrTooLarge, "it is too small for a blob")
	id := s.submit(&pb.Submit{}, "1")
	s.claim(1, 0, ended(s.claim(1, 1).Jobs, pb.Succeed(0, &pb.Value{Data: make([]byte, 1<<20)}))...)
	require.ErrorContains(t, s.result(id).Err(), "raise Redis's proto-max-bulk-len")

	server.Do("DEL", "hotpin:keys")
	s.put(&pb.Put{Key: "later"})
	page, err := s.ListKeys(t.Context(), &pb.ListKeys{})
	require.NoError(t, err)
	assert.Equal(t, []string{"fits", "later"}, page.Keys, "a lost index is rebuilt")

	server.Do("CONFIG", "SET", "maxmemory", "1")
	require.ErrorContains(t, s.tryPut("key", 1), "OOM")
	server.Do("CONFIG", "SET", "maxmemory", "0")
	server.Do("REPLICAOF", "127.0.0.1", testkit.StartRedis(t, "--requirepass", "another").Port)
	require.ErrorContains(t, s.tryPut("key", 1), "READONLY")
	server.Do("REPLICAOF", "NO", "ONE")
	require.NoError(t, s.tryPut("key", 1))
}
