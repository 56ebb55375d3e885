package bolt

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"syscall"

	"go.etcd.io/bbolt"
	berrors "go.etcd.io/bbolt/errors"

	"github.com/hotpin/hotpin/storage/engine"
)

var (
	errNoRoom = fmt.Errorf("%w (%w)", engine.ErrFull, syscall.ENOSPC)
	// errUnchanged rolls back a transaction that has nothing to write.
	errUnchanged = errors.New("nothing was changed")
)

// commit is a change that waits for its outcome.
type commit struct {
	change  engine.Change
	outcome chan error
}

// Commit implements [engine.Engine]. The commits that arrive during one flush to
// disk share the next. bbolt's own Batch would fail them all if one did not fit.
func (e *Engine) Commit(_ context.Context, change engine.Change) error {
	c := &commit{change, make(chan error, 1)}
	e.queueMu.Lock()
	e.queue = append(e.queue, c)
	e.queueMu.Unlock()
	select {
	case err := <-c.outcome:
		return err
	case e.writer <- struct{}{}:
		e.queueMu.Lock()
		batch := e.queue
		e.queue = nil
		e.queueMu.Unlock()
		e.write(batch)
		<-e.writer
		return <-c.outcome
	}
}

// write gives each commit its outcome. If their transaction fails, each gets one of its own.
func (e *Engine) write(batch []*commit) {
	if len(batch) == 0 {
		return
	}
	before := e.lastTransaction()
	refusals, err := e.transact(batch)
	if err != nil && e.lastTransaction() == before { // Otherwise only the last flush failed, and the changes are made.
		if len(batch) > 1 {
			for alone := range slices.Chunk(batch, 1) {
				e.write(alone)
			}
			return
		}
		if errors.Is(err, berrors.ErrMaxSizeReached) || errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
			err = errNoRoom
		}
	}
	for i, c := range batch {
		outcome := cmp.Or(err, refusals[i])
		if errors.Is(outcome, engine.ErrFull) {
			space, _ := e.Space(context.Background())
			e.shortage.Note(max(c.change.Size(), space.Free)) // It needed more than its size, if the free pages are scattered.
		}
		c.outcome <- outcome
	}
}

func (e *Engine) lastTransaction() (id int) {
	_ = e.db.View(func(tx *bbolt.Tx) error { // It fails only for a closed file.
		id = tx.ID()
		return nil
	})
	return id
}

// transact makes the changes in one transaction, except those that it refuses.
func (e *Engine) transact(batch []*commit) (refusals []error, err error) {
	refusals = make([]error, len(batch))
	err = e.db.Update(onRoot(func(root *bbolt.Bucket) error {
		usage, err := e.measure(root.Tx())
		if err != nil {
			return err
		}
		quota, unchanged := usage.quota(), true
		e.db.MaxSize = 0 // No limit.
		for i, c := range batch {
			switch size := c.change.Size(); {
			case !holds(root, c.change.Expected):
				refusals[i] = engine.ErrChanged
			case len(c.change.Writes)+len(c.change.Adds) == 0:
			case !c.change.Urgent && usage.used+size > quota:
				refusals[i] = errNoRoom
			default:
				if !c.change.Urgent { // It may find no run of free pages, but must leave half the reserve in one piece.
					e.db.MaxSize = int(quota+withReserve(quota)) / 2
				}
				usage.used, unchanged = usage.used+size, false
				if err := apply(root, c.change); err != nil {
					return err
				}
			}
		}
		if unchanged {
			return errUnchanged
		}
		return nil
	}))
	if errors.Is(err, errUnchanged) {
		return refusals, nil
	} else if err == nil {
		e.replenish()
	}
	return refusals, err
}

func holds(root *bbolt.Bucket, expected engine.Values) bool {
	for key, value := range expected {
		if !bytes.Equal(get(root, []byte(key)), value) {
			return false
		}
	}
	return true
}

func apply(root *bbolt.Bucket, change engine.Change) error {
	for _, key := range slices.Sorted(maps.Keys(change.Writes)) {
		if err := put(root, []byte(key), change.Writes[key]); err != nil {
			return err
		}
	}
	for key, delta := range change.Adds {
		if err := add(root, []byte(key), delta); err != nil {
			return err
		}
	}
	return nil
}

func put(root *bbolt.Bucket, key, value []byte) error {
	remove := root.Delete
	if root.Bucket(key) != nil {
		remove = root.DeleteBucket
	}
	if err := remove(key); err != nil || len(value) == 0 {
		return err
	}
	if len(value) < largeValue {
		return root.Put(key, value)
	}
	own, err := root.CreateBucket(key)
	if err != nil {
		return err
	}
	return own.Put(valueKey, value)
}

func add(root *bbolt.Bucket, key []byte, delta int64) error {
	if stored := get(root, key); stored != nil {
		count, err := strconv.ParseInt(string(stored), 10, 64)
		if err != nil {
			count = 1
		}
		delta += count
	}
	if delta == 0 {
		return put(root, key, nil)
	}
	return put(root, key, strconv.AppendInt(nil, delta, 10))
}
