package blobs

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"io/fs"

	"github.com/hotpin/hotpin/storage/records"
)

const (
	// partSize is under the least that Redis can be set to take at once. It is part of the store's format.
	partSize = 512 << 10
	// partsAtOnce is how many parts one transaction writes.
	partsAtOnce = 4
)

// parts is the [Backend] of a store that has no other. It keeps each object in the engine, as numbered records.
type parts struct{ db *records.DB }

func (parts) String() string { return "the store" }

func partKey(name string, number int64) string {
	return fmt.Sprintf("%s%s/%010d", partKeys, name, number)
}

func (p parts) Write(ctx context.Context, name string, size int64, fill func(io.Writer) error) error {
	// An object that cannot fit must not fill the engine first, since every other change would be refused meanwhile.
	if space, err := p.db.Space(ctx); err == nil && space.Free >= 0 && size > space.Free {
		return p.db.Explain(errNoRoom(size, space.Free))
	}
	var written int64
	buffered := bufio.NewWriterSize(writerFunc(func(data []byte) (int, error) {
		err := p.db.Transact(ctx, func(t *records.Txn) error {
			for at := 0; at < len(data); at += partSize {
				t.Put(partKey(name, (written+int64(at))/partSize), records.Raw(data[at:min(at+partSize, len(data))]))
			}
			return nil
		})
		written += int64(len(data))
		return len(data), err
	}), partsAtOnce*partSize)
	// A bufio.Writer passes a large write straight on, which would then end inside a part.
	err := fill(writerFunc(func(data []byte) (int, error) {
		for at := 0; at < len(data); at += partSize {
			if _, err := buffered.Write(data[at:min(at+partSize, len(data))]); err != nil {
				return at, err
			}
		}
		return len(data), nil
	}))
	if err != nil {
		return err
	}
	return buffered.Flush()
}

func (p parts) ReadAt(ctx context.Context, name string, buffer []byte, offset int64) error {
	var keys []string
	for number := offset / partSize; number*partSize < offset+int64(len(buffer)); number++ {
		keys = append(keys, partKey(name, number))
	}
	return p.db.Transact(ctx, func(t *records.Txn) error {
		rest, skip := buffer, int(offset%partSize)
		for _, part := range t.Peek(keys...) {
			if len(part) < min(partSize, skip+len(rest)) {
				return fs.ErrNotExist
			}
			rest, skip = rest[copy(rest, part[skip:]):], 0
		}
		return nil
	})
}

func (p parts) Remove(ctx context.Context, name string) (err error) {
	for more := true; more; {
		more, err = p.db.Clean(ctx, func(t *records.Txn, limit int) int {
			keys := t.First(partKeys+name+"/", limit)
			t.Remove(keys...)
			return len(keys)
		})
	}
	return err
}

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(data []byte) (int, error) { return w(data) }
