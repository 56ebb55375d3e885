package bolt

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/hotpin/hotpin/storage/engine"
)

// salvageBatch is how many bytes are copied in one commit.
const salvageBatch = 16 << 20

// Salvage copies all that can be read of a damaged file into a new one, and
// describes what could not be read. It leaves the damaged file as it is.
func Salvage(ctx context.Context, damaged, fresh string) (lost []string, err error) {
	to, err := Open(fresh)
	if err != nil {
		return nil, err
	}
	err = readPages(damaged, func(p *pages) error {
		var failure error
		batch, size := engine.Values{}, 0
		flush := func() {
			if failure = cmp.Or(failure, ctx.Err()); failure == nil {
				failure = to.Commit(ctx, engine.Change{Writes: batch})
			}
			batch, size = engine.Values{}, 0
		}
		err := p.eachValue(func(key, value []byte) {
			if guard(func() error { batch[string(key)] = bytes.Clone(value); return nil }) != nil {
				p.faults = append(p.faults, fmt.Errorf("%w: the disk cannot read the key %.100q", engine.ErrDamaged, key))
			}
			if size += len(key) + len(value); size >= salvageBatch {
				flush()
			}
		})
		flush()
		for _, fault := range p.faults {
			lost = append(lost, fmt.Sprintf("the backup lacks a part of %s, as %v", damaged, fault))
		}
		return cmp.Or(err, failure)
	})
	if err = errors.Join(err, to.Close()); err != nil {
		return nil, fmt.Errorf("copy what can be read of the store %s: %w", damaged, err)
	}
	return lost, nil
}
