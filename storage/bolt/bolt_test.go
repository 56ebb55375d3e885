package bolt

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	pb "github.com/hotpin/hotpin/messages"
)

func open(t *testing.T, path string) *Store {
	s, err := Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func TestWhatIsStoredIsThereAfterReopening(t *testing.T) {
	path := filepath.Join(t.TempDir(), "store")
	s, f := open(t, path), &pb.Function{Name: "f", Bundle: "b", Options: &pb.Options{Retries: proto.Uint32(0)}}
	require.ErrorIs(t, s.PutFunction(f), pb.ErrNotFound, "a function needs its bundle")
	require.NoError(t, s.PutBundle("b", []byte("zip"), time.Now()))
	require.NoError(t, s.PutFunction(f))
	require.NoError(t, s.Close())

	s = open(t, path)
	functions, err := s.Functions()
	require.NoError(t, err)
	assert.True(t, proto.Equal(&pb.FunctionList{Functions: []*pb.Function{f}}, &pb.FunctionList{Functions: functions}))
	archive, err := s.Bundle("b")
	require.NoError(t, err)
	assert.Equal(t, "zip", string(archive))
}

func TestAnotherFormatIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "store")
	s := open(t, path)
	require.NoError(t, s.db.Update(func(tx *bbolt.Tx) error { return tx.Bucket(metaBucket).Put(formatKey, []byte("2")) }))
	require.NoError(t, s.Close())
	_, err := Open(path)
	require.ErrorContains(t, err, `it has format "2", and this hotpin reads format 1`)
}

func TestOnlyOldUnusedBundlesArePruned(t *testing.T) {
	s, now := open(t, filepath.Join(t.TempDir(), "store")), time.Now()
	for _, digest := range []string{"used", "deploying", "renewed", "unused"} {
		require.NoError(t, s.PutBundle(digest, []byte(digest), now.Add(-time.Hour)))
	}
	require.NoError(t, s.PutBundle("renewed", []byte("renewed"), now))
	require.NoError(t, s.PutFunction(&pb.Function{Name: "f", Bundle: "used"}))
	require.NoError(t, s.PruneBundles([]string{"deploying"}, now.Add(-time.Minute)))
	for digest, kept := range map[string]bool{"used": true, "deploying": true, "renewed": true, "unused": false} {
		_, err := s.Bundle(digest)
		assert.Equal(t, kept, err == nil, digest)
	}
}
