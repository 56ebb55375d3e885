package bulk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/samehost"
)

// Share returns the values with each large one in a file that other processes can map. It copies into
// shared memory only the data that is in no file on this machine. It releases the values that it is given.
func Share(ctx context.Context, values []*pb.Value) ([]*pb.Value, error) {
	defer Release(values)
	shared := slices.Clone(values)
	for i, v := range values {
		var err error
		if shared[i], err = share(ctx, v); err != nil {
			Release(shared[:i])
			return nil, err
		}
	}
	return shared, nil
}

func share(ctx context.Context, v *pb.Value) (*pb.Value, error) {
	switch {
	case !NeedsHandle(v):
		return v, nil
	case v.Handle == nil:
		return InMemory(v.Codec, v.Len(), func(w io.Writer) error { return Copy(ctx, w, v) })
	}
	var shared *pb.Value
	if File(v) != nil {
		shared = Retain([]*pb.Value{v})[0]
	} else if file := samehost.Fetch(ctx, v.Handle); file != nil {
		shared = New(v.Codec, file, int64(v.Len()))
	} else {
		return InMemory(v.Codec, v.Len(), func(w io.Writer) error { return copyChecked(ctx, w, v, nil) })
	}
	if v.Handle.Sha256 != "" {
		if err := copyChecked(ctx, io.Discard, v, File(shared)); err != nil {
			Release([]*pb.Value{shared})
			return nil, err
		}
		shared.Handle.Sha256 = "" // Its readers need not check it again.
	}
	return shared, nil
}

// OnHeap returns the size bytes that fill must write, or an error if this machine has no room for them.
func OnHeap(size int, fill func(io.Writer) error) ([]byte, error) {
	room, err := memory().reserve(size)
	if err != nil {
		return nil, err
	}
	defer room.end()
	data := bytes.NewBuffer(make([]byte, 0, size))
	err = fill(room.writer(data))
	return data.Bytes(), err
}

// InMemory returns a value in shared memory, whose size bytes fill must write. The memory has no
// name, so it takes nothing from /dev/shm, and the kernel frees it with the last process that has it.
func InMemory(codec pb.Codec, size int, fill func(io.Writer) error) (*pb.Value, error) {
	room, err := memory().reserve(size)
	if err != nil {
		return nil, err
	}
	defer room.end()
	fd, err := unix.MemfdCreate("hotpin-value", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, fmt.Errorf("make shared memory for a large value: %w", err)
	}
	file := os.NewFile(uintptr(fd), "shared memory")
	if err = fill(room.writer(file)); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_WRITE|unix.F_SEAL_SHRINK|unix.F_SEAL_GROW)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return New(codec, file, int64(size)), nil
}
