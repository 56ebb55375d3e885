package bulk

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
)

func fileWith(t *testing.T, data []byte) *os.File {
	path := filepath.Join(t.TempDir(), "value")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	file, err := os.Open(path)
	require.NoError(t, err)
	return file
}

func TestASourceIsClosedWithItsLastReference(t *testing.T) {
	file := fileWith(t, []byte("data"))
	first := []*pb.Value{New(pb.Bytes, file, 4)}
	second := Retain(first)
	Release(first)
	Release(first)
	require.ErrorIs(t, Copy(t.Context(), io.Discard, first[0]), pb.ErrUnavailable)

	loaded, err := Load(t.Context(), second)
	require.NoError(t, err)
	assert.Equal(t, "data", string(loaded[0].Data))
	assert.ErrorIs(t, file.Close(), os.ErrClosed)
}

func TestDamagedDataIsNeverDeliveredWhole(t *testing.T) {
	data := bytes.Repeat([]byte("x"), PartSize+1)
	sum := sha256.Sum256(data)
	sources := map[string]func([]byte) io.ReaderAt{
		"a file":   func(data []byte) io.ReaderAt { return fileWith(t, data) },
		"a reader": func(data []byte) io.ReaderAt { return bytes.NewReader(data) },
	}
	for name, source := range sources {
		checked := func(data []byte) *pb.Value {
			v := New(pb.Bytes, source(data), int64(len(data)))
			v.Handle.Sha256 = hex.EncodeToString(sum[:])
			return v
		}
		var whole, partial bytes.Buffer
		require.NoError(t, Copy(t.Context(), &whole, checked(data)), name)
		assert.True(t, bytes.Equal(data, whole.Bytes()), name)

		damaged := append([]byte("y"), data[1:]...)
		require.ErrorIs(t, Copy(t.Context(), &partial, checked(damaged)), ErrDamaged, name)
		assert.Less(t, partial.Len(), len(data), name)
		_, err := Share(t.Context(), []*pb.Value{checked(damaged)})
		require.ErrorIs(t, err, ErrDamaged, name)

		_, err = ReadPart(t.Context(), New(pb.Bytes, source(data[:5]), 6), 0)
		require.ErrorIs(t, err, ErrDamaged, "%s that is too short", name)
	}
}

func TestSharedMemoryCannotBeChanged(t *testing.T) {
	shared, err := Share(t.Context(), []*pb.Value{{Codec: pb.Bytes, Data: make([]byte, MinSize)}})
	require.NoError(t, err)
	defer Release(shared)
	_, err = File(shared[0]).WriteAt([]byte{1}, 0)
	assert.ErrorIs(t, err, os.ErrPermission)
}

func TestAValueLargerThanTheMachineIsRefusedUnread(t *testing.T) {
	_, err := Load(t.Context(), []*pb.Value{New(pb.Bytes, bytes.NewReader(nil), 1<<46)})
	assert.ErrorIs(t, err, pb.ErrTooLarge)
}

func FuzzUnpack(f *testing.F) {
	f.Add(append(binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, 1), 3), make([]byte, 51)...))
	f.Add(binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, 1), 1<<64-1))
	f.Fuzz(func(t *testing.T, data []byte) {
		if pieces, err := unpack(data); err == nil {
			assert.True(t, pb.IsOneValue(pieces))
			assert.Less(t, pb.PayloadSize(pieces), len(data))
		}
	})
}
