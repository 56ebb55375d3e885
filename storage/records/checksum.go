package records

import (
	"encoding/binary"
	"hash/crc32"
)

// Encoder is a message, or [Raw] bytes. It is encoded in place, since it may be too large to copy.
type Encoder interface {
	SizeVT() int
	MarshalToVT([]byte) (int, error)
}

// Raw is a value that is stored as it is.
type Raw []byte

// SizeVT implements [Encoder].
func (r Raw) SizeVT() int { return len(r) }

// MarshalToVT implements [Encoder].
func (r Raw) MarshalToVT(to []byte) (int, error) { return copy(to, r), nil }

// withChecksum encodes a value and adds a checksum, which neither bbolt nor Redis's append-only file keeps.
func withChecksum(key string, value Encoder) []byte {
	size := value.SizeVT()
	encoded := make([]byte, size, size+crc32.Size)
	_, _ = value.MarshalToVT(encoded) // It fails only for want of room.
	return binary.LittleEndian.AppendUint32(encoded, checksum(key, encoded))
}

// verify returns a stored value without its checksum, or nil and false if it is missing or damaged.
func verify(key string, stored []byte) (value []byte, whole bool) {
	size := len(stored) - crc32.Size
	if size < 0 || binary.LittleEndian.Uint32(stored[size:]) != checksum(key, stored[:size]) {
		return nil, false
	}
	return stored[:size:size], true
}

func checksum(key string, value []byte) uint32 {
	table := crc32.MakeTable(crc32.Castagnoli)
	return crc32.Update(crc32.Checksum([]byte(key), table), table, value)
}
