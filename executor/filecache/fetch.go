package filecache

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/code/bundle"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

const (
	// One request asks for at most this many files and, unless it is for one file, this many bytes.
	maxBatchFiles = 256
	maxBatchBytes = 8 << 20
	// stallTimeout is how long a fetch may go without receiving a byte. A fetch has no other time limit.
	stallTimeout = time.Minute
	// retryDelay is the pause before a transfer that was cut off is resumed.
	retryDelay = 200 * time.Millisecond
)

var (
	errDamaged = pb.Errorf(pb.ErrLoadFailed, "the function's bundle is missing from storage or damaged; deploy it again")
	errStalled = pb.Errorf(pb.ErrUnavailable, "nothing has arrived for %s", stallTimeout)
)

// source returns a value for each of some blobs.
type source func(context.Context, []*pb.Blob) ([]*pb.Value, error)

// Manifest returns the encoded manifest of a bundle.
func (c *Cache) Manifest(ctx context.Context, digest string) ([]byte, error) {
	if path, err := c.Path(digest); err == nil {
		if encoded, err := os.ReadFile(path); err == nil && bundle.Digest(encoded) == digest {
			return encoded, nil
		}
	}
	select {
	case result := <-c.manifests.DoChan(digest, func() (any, error) { return c.fetchManifest(context.WithoutCancel(ctx), digest) }):
		return result.Val.([]byte), explain(result.Err)
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (c *Cache) fetchManifest(ctx context.Context, digest string) (encoded []byte, err error) {
	ctx, cancel := awake.WithTimeout(ctx, stallTimeout, errStalled)
	defer cancel()
	response, err := c.config.Storage(ctx, &pb.Message{Body: &pb.Message_GetBundle{GetBundle: &pb.GetBundle{Digest: digest}}})
	if err != nil {
		return nil, err
	}
	values, err := bulk.Load(ctx, response.Values)
	if err != nil {
		return nil, err
	}
	if len(values) == 1 {
		values[0].Use(func(data []byte) { encoded = slices.Clone(data) })
	}
	if bundle.Digest(encoded) != digest {
		return nil, errDamaged
	}
	// A manifest that cannot be written is fetched again the next time.
	_ = c.fill(ctx, []*pb.Blob{{Sha256: digest, Size: uint64(len(encoded))}}, func(context.Context, []*pb.Blob) ([]*pb.Value, error) { return values, nil })
	return encoded, nil
}

// Fetch returns once the cache has some files, which the caller should hold. If the disk has
// too little room, it returns a [NoRoomError] before it has fetched anything.
func (c *Cache) Fetch(ctx context.Context, blobs []*pb.Blob) error {
	if err := c.fill(ctx, blobs, c.getBlobs); err != nil {
		return cmp.Or(context.Cause(ctx), explain(err))
	}
	return nil
}

func (c *Cache) getBlobs(ctx context.Context, blobs []*pb.Blob) ([]*pb.Value, error) {
	response, err := c.config.Storage(ctx, &pb.Message{Body: &pb.Message_GetBlobs{GetBlobs: &pb.GetBlobs{Blobs: blobs}}})
	return response.GetValues(), err
}

// explain turns an error from storage into that of a replica's start. It leaves the errors of this node's disk as they are.
func explain(err error) error {
	switch _, fromStorage := errors.AsType[*pb.Error](err); {
	case errors.Is(err, pb.ErrNotFound) || isDamage(err):
		return errDamaged
	case fromStorage:
		return pb.Errorf(pb.ErrUnavailable, "no replica can start, because its code cannot be fetched from storage: %v", err)
	}
	return err
}

func isDamage(err error) bool { return errors.Is(err, errDamaged) || errors.Is(err, pb.ErrLost) }

// fill gets the files that the cache lacks. It leaves those that another goroutine
// has claimed to that goroutine, and takes over whatever that one gives up.
func (c *Cache) fill(ctx context.Context, blobs []*pb.Blob, from source) error {
	defer c.Hold(blobs)()
	for len(blobs) > 0 {
		own, others, awaited := c.claim(blobs)
		if err := (&transfer{cache: c, from: from}).run(ctx, own); err != nil {
			return err
		}
		if blobs = others; awaited != nil {
			select {
			case <-awaited:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
	return nil
}

// claim is a goroutine's sole right to check and fetch a file.
type claim struct {
	*entry
	blob *pb.Blob
}

// claim claims those of some held files that it can. If there are others, awaited is closed once the last of them is free.
func (c *Cache) claim(blobs []*pb.Blob) (own []claim, others []*pb.Blob, awaited <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var largest uint64
	for _, blob := range blobs {
		e := c.entries[blob.Sha256]
		if e.claimed == nil {
			own, e.claimed = append(own, claim{e, blob}), make(chan struct{})
		} else if others = append(others, blob); blob.Size >= largest {
			largest, awaited = blob.Size, e.claimed
		}
	}
	return own, others, awaited
}

func (c *Cache) unclaim(e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(e.claimed)
	e.claimed = nil
}

// transfer is one goroutine's fetch of the files that it has claimed.
type transfer struct {
	cache    *Cache
	from     source
	missing  []claim // The smallest is first, so that a bundle that shares only small files does not wait for large ones.
	reserved int64
	stall    *awake.Timer
	hasBegun bool // True once a byte has arrived.
}

// run fetches the claimed files that are missing, and ends every claim.
func (t *transfer) run(ctx context.Context, claims []claim) error {
	var size int64
	for _, file := range claims {
		if t.cache.check(file.entry) {
			t.cache.unclaim(file.entry)
			continue
		}
		if t.missing, size = append(t.missing, file), size+int64(file.blob.Size); file.partial != nil {
			size -= file.partial.written
		}
	}
	if t.missing == nil {
		return nil
	}
	defer func() {
		t.cache.unreserve(t.reserved)
		for _, file := range t.missing {
			t.cache.unclaim(file.entry)
		}
	}()
	if err := t.cache.reserve(size); err != nil {
		return err
	}
	t.reserved = size
	slices.SortFunc(t.missing, func(a, b claim) int { return cmp.Compare(a.blob.Size, b.blob.Size) })
	return t.fetchAll(ctx)
}

// fetchAll outlasts a restart of storage, once it has begun. Before then it has nothing to lose, and fails at once.
func (t *transfer) fetchAll(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	t.stall = awake.AfterFunc(stallTimeout, func() { cancel(errStalled) })
	defer t.stall.Stop()
	for len(t.missing) > 0 {
		err := t.fetchBatch(ctx)
		if err == nil {
			continue
		} else if !t.hasBegun || !errors.Is(err, pb.ErrUnavailable) {
			return err
		}
		select {
		case <-time.After(retryDelay):
		case <-ctx.Done():
			return err
		}
	}
	return nil
}

func (t *transfer) fetchBatch(ctx context.Context) (err error) {
	var batch []*pb.Blob
	var size uint64
	for _, file := range t.missing[:min(len(t.missing), maxBatchFiles)] {
		if size += file.blob.Size; batch == nil || size <= maxBatchBytes {
			batch = append(batch, file.blob)
		}
	}
	defer func() {
		if isDamage(err) { // Storage then forgets what is damaged, so the next deploy sends it again.
			t.stall.Stop()
			_, _ = t.cache.config.Storage(ctx, &pb.Message{Body: &pb.Message_FindBlobs{FindBlobs: &pb.FindBlobs{Blobs: batch, Verify: true}}})
		}
	}()
	values, err := t.from(ctx, batch)
	if err != nil {
		return err
	}
	defer bulk.Release(values)
	if !slices.EqualFunc(values, batch, func(v *pb.Value, blob *pb.Blob) bool { return uint64(v.Len()) == blob.Size }) {
		return errDamaged
	}
	for _, value := range values {
		if err := t.receive(ctx, t.missing[0], value); err != nil {
			return err
		}
		t.cache.unclaim(t.missing[0].entry)
		t.missing = t.missing[1:]
	}
	return nil
}

// receive writes the part of a file that has not yet been written.
func (t *transfer) receive(ctx context.Context, file claim, value *pb.Value) (err error) {
	if file.partial == nil {
		if file.partial, err = newDownload(t.cache.dir, file.blob); err != nil {
			return err
		}
	}
	if err := bulk.CopyFrom(ctx, t, value, file.partial.written); err != nil {
		return err
	}
	t.stall.Stop() // Syncing a large file may take long.
	defer t.stall.Reset(stallTimeout)
	stored, err := file.partial.finish()
	t.cache.mu.Lock()
	defer t.cache.mu.Unlock()
	if file.partial = nil; err == nil {
		t.cache.setStored(file.entry, stored)
	}
	return err
}

// Write adds to the file that is being received.
func (t *transfer) Write(data []byte) (int, error) {
	n, err := t.missing[0].partial.Write(data)
	t.cache.unreserve(int64(n))
	t.reserved, t.hasBegun = t.reserved-int64(n), true
	t.stall.Reset(stallTimeout)
	return n, err
}
