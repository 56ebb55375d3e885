package bulk

import (
	"encoding/binary"

	"github.com/hotpin/hotpin/internal/base/limit"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	numberSize     = 8
	pieceAlignment = 64
)

var errNotPacked = pb.Errorf(pb.ErrInvalid, "a value is marked as a packed pickle, and its sizes do not fit it")

// unpack returns the buffers and the pickle that a [pb.PackedPickle] holds. They share its memory.
func unpack(data []byte) ([]*pb.Value, error) {
	if len(data) < numberSize {
		return nil, errNotPacked
	}
	count, total := binary.LittleEndian.Uint64(data), uint64(len(data))
	if count == 0 || count > limit.Values || numberSize*(1+count) > total {
		return nil, errNotPacked
	}
	pieces, end := make([]*pb.Value, count), numberSize*(1+count)
	for i := range pieces {
		start := (end + pieceAlignment - 1) / pieceAlignment * pieceAlignment
		size := binary.LittleEndian.Uint64(data[numberSize*(1+i):])
		if start > total || size > total-start {
			return nil, errNotPacked
		}
		end = start + size
		pieces[i] = &pb.Value{Codec: pb.Buffer, Data: data[start:end:end]}
	}
	pieces[count-1].Codec = pb.Pickle
	return pieces, nil
}
