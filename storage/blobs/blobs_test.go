package blobs

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
	"github.com/hotpin/hotpin/storage/bolt"
	"github.com/hotpin/hotpin/storage/records"
)

func TestBlobsComeBackAsTheyWerePut(t *testing.T) {
	for _, backend := range []Backend{nil, Folder(t.TempDir())} {
		e, err := bolt.Open(filepath.Join(t.TempDir(), "store.db"))
		require.NoError(t, err)
		s := New(records.New(e, records.Uptime), backend)
		var blobs []*pb.Blob
		var values []*pb.Value
		for _, size := range []int{0, 1, maxSmallSize + 1, 5<<20 + 3} {
			data := make([]byte, size)
			_, _ = rand.NewChaCha8([32]byte{}).Read(data)
			blobs, values = append(blobs, &pb.Blob{Sha256: fmt.Sprintf("%x", sha256.Sum256(data)), Size: uint64(size)}), append(values, &pb.Value{Data: data})
		}
		require.NoError(t, s.Put(t.Context(), blobs, values))
		missing, err := s.Find(t.Context(), blobs)
		require.NoError(t, err)
		assert.Empty(t, missing)
		got, err := s.Get(t.Context(), blobs)
		require.NoError(t, err)
		got, err = bulk.Load(t.Context(), got)
		require.NoError(t, err)
		for i := range got {
			assert.True(t, bytes.Equal(values[i].Data, got[i].Data))
		}
		s.Close()
		require.NoError(t, e.Close())
	}
}
