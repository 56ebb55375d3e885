package state

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"github.com/hotpin/hotpin/storage/engine"
)

const sumSize = crc32.Size

// encoder is a message, or [raw] bytes. It is encoded in place, since it may be too large to copy.
type encoder interface {
	SizeVT() int
	MarshalToVT([]byte) (int, error)
}

type raw []byte

func (r raw) SizeVT() int { return len(r) }

func (r raw) MarshalToVT(to []byte) (int, error) { return copy(to, r), nil }

// seal encodes a value with a checksum, which neither bbolt nor Redis's append-only file keeps.
func seal(key string, value encoder) []byte {
	size := value.SizeVT()
	encoded := make([]byte, size, size+sumSize)
	_, _ = value.MarshalToVT(encoded) // It fails only for want of room.
	return binary.LittleEndian.AppendUint32(encoded, checksum(key, encoded))
}

// unseal returns nil and false for a value that is missing or damaged.
func unseal(key string, sealed []byte) (value []byte, whole bool) {
	size := len(sealed) - sumSize
	if size < 0 || binary.LittleEndian.Uint32(sealed[size:]) != checksum(key, sealed[:size]) {
		return nil, false
	}
	return sealed[:size:size], true
}

func checksum(key string, value []byte) uint32 {
	table := crc32.MakeTable(crc32.Castagnoli)
	return crc32.Update(crc32.Checksum([]byte(key), table), table, value)
}

func errDamaged(key string) error { return fmt.Errorf("%w at %q", engine.ErrDamaged, key) }
